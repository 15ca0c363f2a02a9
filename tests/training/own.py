"""A model, a data set and a run as a user writes them. Also what the tests' child processes run."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.nn import MLP, GCNConv, global_max_pool
from training import runs

from pyg_spectral import cli
from pyg_spectral.nn import GSCConv
from pyg_spectral.training import fit, loop
from pyg_spectral.transforms import KNNGraph

ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3]))}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gsc = GCNConv(-1, 16), GSCConv(16)
        self.head, self.unused = MLP([16, 16, 2], dropout=0.1), torch.nn.Linear(1, 1)

    def forward(self, pos, edge_index, batch):
        x = self.gsc(self.conv(pos, edge_index).relu(), edge_index, pos, batch)
        return self.head(global_max_pool(x, batch))


class Rods(InMemoryDataset):
    """Clouds that are long, or not. The transforms draw from all three global generators."""

    def __init__(self, seed, size=24):
        random = [
            T.FixedPoints(24, replace=True),
            T.RandomRotate(180, axis=2),
            T.RandomJitter(0.01),
        ]
        super().__init__(transform=T.Compose([T.Center(), *random, KNNGraph(4)]))
        clouds = torch.rand(size, 30, 3, generator=torch.Generator().manual_seed(seed))
        clouds[1::2, :, 2] *= 4
        samples = [Data(pos=pos, y=torch.tensor([i % 2])) for i, pos in enumerate(clouds)]
        self.data, self.slices = self.collate(samples)


def train(out, model=None, **changes):
    torch.manual_seed(0)
    settings = {"epochs": 6, "batch_size": 8, "lr": 0.02, "checkpoint_minutes": 0} | changes
    return fit(model or Net(), Rods(0), Rods(1), task="classification", out=out, **settings)


def until_line(out, lines, last):
    """Trains until it is killed at a line of the loop or of saving. Counts those lines."""

    def trace(frame, event, _):
        code = frame.f_code
        watched = "loop.py", "fitting.py", "run_folder.py"
        if code.co_name in ("_flat", "<genexpr>") or not (
            code.co_filename.endswith(watched) or code.co_name == "atomic_path"
        ):
            return None
        lines.value += 1
        if lines.value == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    lines.value = 0
    torch.set_num_threads(1)
    sys.settrace(trace)
    train(out, keep="best")


def expect_refusal(out):
    with pytest.raises(ValueError, match="Another process is training"):
        runs.run("shapes", out)


if __name__ == "__main__":  # The command line, killed at its fourth step.
    take_step = loop.Run.take_step
    loop.Run.take_step = lambda run, *arguments: (
        take_step(run, *arguments) if run.state.step < 3 else os.kill(os.getpid(), signal.SIGKILL)
    )
    cli.main(sys.argv[1:])
