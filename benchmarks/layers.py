"""Our layers against PyG's, each in the same host network and trained for the same time.

``python -m benchmarks.layers --shapes DIR --lidar DIR --videos MANIFEST``
"""

import argparse
import logging
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch_geometric.nn import MLP, ChebConv, EdgeConv, PointNetConv, global_mean_pool

from benchmarks.measure import row, table
from pyg_spectral.cli.environment import prepared
from pyg_spectral.inference.settings import Model
from pyg_spectral.models import register_model
from pyg_spectral.models.video import canonical_videos, downsample
from pyg_spectral.nn import (
    GSCConv,
    Linear,
    P4DConv,
    PatchEmbedding,
    SCRChebConv,
    SCREigenConv,
    STAttentionConv,
)
from pyg_spectral.ops import knn_graph
from pyg_spectral.ops.batching import batch_to_ptr
from pyg_spectral.ops.segment import segment_max
from pyg_spectral.training import load_recipe, train
from pyg_spectral.training.loop import Run
from pyg_spectral.training.wrapping import for_training

WIDTH, DEPTH, NEIGHBORS = 48, 3, 8

# Each is built from the number of coordinates.
LAYERS: dict[str, Callable[[int], nn.Module | None]] = {
    "No layer": lambda _: None,
    "EdgeConv": lambda _: EdgeConv(MLP([2 * WIDTH, WIDTH], plain_last=False)),
    "PointNetConv": lambda dims: PointNetConv(MLP([WIDTH + dims, WIDTH], plain_last=False)),
    "ChebConv": lambda _: ChebConv(WIDTH, WIDTH, K=3),
    "GSCConv": lambda _: GSCConv(WIDTH),
    "STAttentionConv": lambda dims: STAttentionConv(WIDTH, pos_channels=dims),
    "SCRChebConv": lambda _: SCRChebConv(WIDTH),
    "SCRChebConv, learned_filter": lambda _: SCRChebConv(WIDTH, learned_filter=True),
    "SCREigenConv": lambda _: SCREigenConv(WIDTH),
    "SCREigenConv, learned_filter": lambda _: SCREigenConv(WIDTH, learned_filter=True),
    "SCR, spectral=False": lambda _: SCRChebConv(WIDTH, spectral=False),
}


class Blocks(nn.Module):
    """Residual blocks of one graph layer and an MLP, on the graph of nearest neighbours."""

    def __init__(self, layer: str, dimensions: int) -> None:
        super().__init__()
        self.position = MLP([dimensions, WIDTH, WIDTH], act="silu", norm=None)
        self.layers = nn.ModuleList(LAYERS[layer](dimensions) for _ in range(DEPTH))  # type: ignore[misc]
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(DEPTH + 1))
        self.mlps = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(WIDTH), Linear(WIDTH, 2 * WIDTH), nn.ReLU(), Linear(2 * WIDTH, WIDTH)
            )
            for _ in range(DEPTH)
        )

    def _call(self, pos: Tensor, batch: Tensor) -> Callable[[Any, Tensor], Tensor]:
        first: Any = self.layers[0]
        links_all = first is None or isinstance(first, STAttentionConv)
        edges = None if links_all else knn_graph(pos, NEIGHBORS, batch)
        if hasattr(first, "geometry"):
            shared = first.geometry(pos, edges, batch)
            return lambda layer, x: layer(x, edges, pos, batch, geometry=shared)
        if isinstance(first, PointNetConv):
            return lambda layer, x: layer(x, pos, edges)
        return lambda layer, x: layer(x, edges)

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        x, call = x + self.position(pos), self._call(pos, batch)
        for layer, norm, mlp in zip(self.layers, self.norms, self.mlps, strict=False):
            x = x if layer is None else x + call(layer, norm(x))
            x = x + mlp(x)
        return self.norms[-1](x)


def _pooled(x: Tensor, batch: Tensor) -> Tensor:
    return torch.cat([segment_max(x, batch_to_ptr(batch, x)), global_mean_pool(x, batch)], dim=1)


@register_model
class ShapeHost(nn.Module):
    def __init__(self, num_classes: int, layer: str) -> None:
        super().__init__()
        self.patches = PatchEmbedding(WIDTH, 0, num_patches=32, patch_size=16, hidden_channels=8)
        self.blocks, self.head = Blocks(layer, 3), Linear(2 * WIDTH, num_classes)

    def forward(self, pos: Tensor, batch: Tensor) -> Tensor:
        tokens, centres = self.patches(None, pos, batch)
        batch = torch.arange(len(tokens), device=pos.device).repeat_interleave(tokens.size(1))
        return self.head(
            _pooled(self.blocks(tokens.flatten(0, 1), centres.flatten(0, 1), batch), batch)
        )


@register_model(task="segmentation")
class LidarHost(nn.Module):
    def __init__(self, num_classes: int, in_channels: int, layer: str) -> None:
        super().__init__()
        self.embed = Linear(in_channels, WIDTH)
        self.blocks, self.head = Blocks(layer, 3), Linear(WIDTH, num_classes)

    def forward(self, x: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(x), pos, batch))


@register_model
class VideoHost(nn.Module):
    """Time is the fourth coordinate, with two frames as long as a ball's radius."""

    def __init__(
        self, num_classes: int, in_channels: int, layer: str, radius: float, max_neighbors: int
    ) -> None:
        super().__init__()
        self.conv = P4DConv(in_channels, WIDTH, radius, max_neighbors)
        self.blocks, self.head = Blocks(layer, 4), Linear(2 * WIDTH, num_classes)

    def forward(self, x: Tensor, pos: Tensor, time: Tensor, batch: Tensor) -> Tensor:
        videos, _ = canonical_videos(x, pos, time, batch, self.conv.in_channels)
        anchors = downsample(self.conv, videos, lambda ptr, _: ptr.diff().clamp(max=3))
        batch = anchors.batch()
        frame = anchors.frame() - anchors.video_ptr[batch]
        pos = torch.cat([anchors.pos, frame[:, None] * self.conv.radius / 2], dim=1)
        return self.head(_pooled(self.blocks(anchors.x, pos, batch), batch))


# A host, the recipe whose data and optimiser it borrows, changes to that, and the score.
TASKS = {
    "shapes": (
        {"name": "ShapeHost"},
        ["sm3d-modelnet40-small", "preprocess.num_points=256", "preprocess.drop_strays=false"],
        "accuracy",
    ),
    "lidar": (
        {"name": "LidarHost"},
        [
            "sm3d-scenes-small",
            "preprocess.num_points=512",
            "preprocess.tile_points=512",
            "preprocess.features=[intensity,return_number,number_of_returns]",
            "train.batch_size=4",
        ],
        "miou",
    ),
    "videos": (
        {"name": "VideoHost", "radius": "auto", "max_neighbors": 12},
        ["sts-mixer-radar"],
        "accuracy",
    ),
}
_SHARED = [
    "train.precision=float32",
    "train.lr=6e-3",
    "train.epochs=1",
    "train.steps_per_epoch=1000",
]


def _train(task: str, layer: str, data: Path, seconds: float, *settings: str) -> tuple[dict, int]:
    """The results, and the steps that fitted into this much processor time."""
    steps = 1

    def follow_the_clock(run: Run) -> None:
        nonlocal steps
        with for_training(run.model, run.settings.runtime) as model:
            run.take_step(model, run.batches[0])  # It loads the kernels.
            start = process_time()
            while (share := (process_time() - start) / seconds) < 1:
                run.state.step = int(share * run.epoch_steps)  # This sets the learning rate.
                run.take_step(model, run.batches[steps])
                steps += 1
        run.state.step = run.epoch_steps
        run.end_epoch()

    host, (name, *changes), _ = TASKS[task]
    recipe = load_recipe(name, [*changes, *_SHARED, *settings])
    recipe = recipe.model_copy(update={"model": Model(**host, layer=layer)})
    with TemporaryDirectory() as out, patch.object(Run, "finish", follow_the_clock):
        return train(recipe, out, data), steps


def compare(task: str, data: Path, args: argparse.Namespace) -> None:
    table(f"Layer, on {task}", "Steps", TASKS[task][2], "Lowest", "Highest")
    split = "validation" if args.held_out else "test"
    settings = ["data.validation=0.25", "data.test=false"] if args.held_out else []
    for layer in args.layers:
        runs = [_train(task, layer, data, args.seconds, *settings, f"seed={s}") for s in args.seeds]
        scores = [results[split][TASKS[task][2]] for results, _ in runs]
        shown = (f"{pick(scores):.1%}" for pick in (mean, min, max))
        row(layer, round(mean(steps for _, steps in runs)), *shown)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.layers")
    for task in TASKS:
        parser.add_argument(f"--{task}", type=Path)
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--seconds", type=float, default=15, help="of training, for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--held-out", action="store_true", help="score held-out training data")
    args = parser.parse_args()
    with prepared():
        logging.getLogger("pyg_spectral").setLevel(logging.WARNING)
        for task in TASKS:
            if data := getattr(args, task):
                compare(task, data, args)


if __name__ == "__main__":
    main()
