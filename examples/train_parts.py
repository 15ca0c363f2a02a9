"""Labels the parts of objects with a model of your own: PyG's layers, GSC and `fit`."""

import argparse
from pathlib import Path

import torch
import torch_geometric.transforms as PyG
from torch import Tensor, nn
from torch_geometric.nn import MLP, PointNetConv, global_max_pool

import pyg_spectral
from pyg_spectral import transforms as T
from pyg_spectral.datasets import open_dataset
from pyg_spectral.nn import GSCConv
from pyg_spectral.training import fit


@pyg_spectral.register_model(task="segmentation")  # So that `load` can build it again.
class PartNet(nn.Module):
    def __init__(self, num_classes: int, channels: int = 48) -> None:
        super().__init__()
        self.local = PointNetConv(MLP([3 + 3, channels, channels]), add_self_loops=False)
        self.detail = GSCConv(channels)
        self.whole = MLP([channels, 2 * channels, 2 * channels])
        self.head = MLP([3 * channels, 2 * channels, num_classes])

    # `fit` passes the batch's attributes by these names.
    def forward(self, pos: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        x = self.local(pos, pos, edge_index)
        x = x + self.detail(x, edge_index, pos, batch)
        context = global_max_pool(self.whole(x), batch)
        return self.head(torch.cat([x, context[batch]], dim=1))


def main(data: str, out: Path, steps: int) -> float:
    train_set = open_dataset(data, "train", "segmentation")
    test_set = open_dataset(data, "test", "segmentation")
    prepare, link = [T.TurnUpright(train_set.up), T.Normalize()], T.KNNGraph(6)
    turn = PyG.RandomRotate(180, axis=1)  # PyG's transforms are seeded too.
    train_set.transform = PyG.Compose([T.PointViews(192), *prepare, turn, link])
    test_set.transform = PyG.Compose([T.RandomPoints(192, seed=0), *prepare, link])

    torch.manual_seed(0)
    results = fit(
        PartNet(train_set.num_classes),
        train_set,
        test_set=test_set,
        task="segmentation",
        out=out,
        epochs=1,
        steps_per_epoch=steps,
        batch_size=12,
        optimizer="muon",
        lr=1e-2,
    )
    print(f"Test mIoU: {results['test']['miou']:.0%}")

    predictor = pyg_spectral.load(out, preprocess=PyG.Compose([*prepare, link]))
    parts = predictor(test_set[0]).argmax(dim=1).unique()
    print(f"{test_set.names[0]} has: {', '.join(predictor.classes[part] for part in parts)}")
    return results["test"]["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:shapes", help="a folder of labelled objects")
    parser.add_argument("--out", type=Path, default=Path("runs/parts"))
    parser.add_argument("--steps", type=int, default=400)
    main(**vars(parser.parse_args()))
