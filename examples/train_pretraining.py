"""Pre-trains SM3D's encoder on shapes without labels, then fine-tunes a classifier from it."""

import argparse
from pathlib import Path

import torch
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import SM3DAutoencoder, SM3DClassifier
from pyg_spectral.training import fit

# Both models must have the same encoder.
ENCODER = {
    "channels": 48,
    "depth": 2,
    "num_patches": 24,
    "patch_size": 16,
    "embed_channels": 16,
    "state_size": 8,
    "init_std": None,
}


def main(data: str, out: Path, steps: int) -> tuple[float, float]:
    train_set, test_set = open_dataset(data, "train"), open_dataset(data, "test")
    prepare = [T.TurnUpright(train_set.up), T.Normalize()]
    train_set.transform = Compose([T.PointViews(256), *prepare, T.RandomTurn()])
    test_set.transform = Compose([T.RandomPoints(256, seed=0), *prepare])
    settings = {"epochs": 1, "steps_per_epoch": steps, "batch_size": 16, "optimizer": "muon"}

    torch.manual_seed(0)
    autoencoder = SM3DAutoencoder(decoder_depth=1, **ENCODER)
    rebuilt = fit(
        autoencoder,
        train_set,
        test_set=test_set,
        task="pretraining",
        out=out / "encoder",
        lr=5e-3,
        **settings,
    )
    print(f"Chamfer distance on masked patches: {rebuilt['test']['chamfer']:.4f}")

    classifier = SM3DClassifier(train_set.num_classes, head_channels=64, dropout=0.1, **ENCODER)
    tuned = fit(
        classifier,
        train_set,
        test_set=test_set,
        task="classification",
        out=out / "classifier",
        init_from=out / "encoder",
        lr=5e-3,
        **settings,
    )
    print(f"Test accuracy: {tuned['test']['accuracy']:.0%}")
    return rebuilt["test"]["chamfer"], tuned["test"]["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:shapes", help="a folder of classes")
    parser.add_argument("--out", type=Path, default=Path("runs/pretraining"))
    parser.add_argument("--steps", type=int, default=150)
    main(**vars(parser.parse_args()))
