"""Labels scans with SM3D-C, tile by tile. The checkpoint then takes whole files."""

import argparse
from pathlib import Path

import torch
from torch_geometric.data import Data

import pyg_spectral
from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import SM3DSegmenter
from pyg_spectral.tasks import Segmentation
from pyg_spectral.training import fit


def village(seed: int, points: int = 3000) -> Data:
    """Sloping ground with flat roofs and round trees, in metres with z up."""
    torch.manual_seed(seed)
    ground = 60 * torch.rand(points, 2)
    is_roof = (torch.cdist(ground, 60 * torch.rand(8, 2), p=torch.inf) < 4).any(dim=1)
    is_tree = (torch.cdist(ground, 60 * torch.rand(10, 2)) < 4).any(dim=1) & ~is_roof
    height = 0.05 * ground[:, 0] + 9 * is_roof + (1 + 5 * torch.rand(points)) * is_tree
    return Data(pos=torch.cat([ground, height[:, None]], dim=1), y=is_roof + 2 * is_tree)


def main(data: str | None, out: Path, steps: int) -> float:
    if data is None:
        train_set, test_set = [village(seed) for seed in range(6)], [village(6)]
        classes = ["ground", "roof", "tree"]
    else:
        train_set, test_set = (open_dataset(data, own, "segmentation") for own in ("train", "test"))
        classes = train_set.classes

    torch.manual_seed(0)
    model = SM3DSegmenter(
        len(classes),
        variant="C",
        channels=32,
        depth=1,
        num_patches=32,
        patch_size=8,
        embed_channels=16,
        level_points=[64, 128],
        head_channels=32,
        dropout=0.0,
        init_std=None,
    )
    results = fit(
        model,
        train_set,
        test_set=test_set,
        task=Segmentation(classes),
        out=out,
        # These stand for TileViews, PointViews, NormalizeTile and RandomTurn, and are saved with
        # the weights. A tile's side is measured, to hold about 256 points in any unit.
        preprocess={"num_points": 256, "tile_points": 256, "scale": 2},
        augment={"rotate": 180, "mirror": True},
        epochs=1,
        steps_per_epoch=steps,
        batch_size=8,
        optimizer="muon",
        lr=1e-2,
        class_weights="cube_root",
    )
    for name, iou in results["test"]["iou"].items():
        print(f"{name:<16}{iou:.0%}")

    probabilities = pyg_spectral.load(out)(test_set[0])
    print(f"Labelled {len(probabilities):,} points. For files: pyg-spectral predict {out} PATH")
    return results["test"]["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=None, help="a folder of labelled scans")
    parser.add_argument("--out", type=Path, default=Path("runs/scenes"))
    parser.add_argument("--steps", type=int, default=300)
    main(**vars(parser.parse_args()))
