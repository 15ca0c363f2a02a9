"""The few-shot protocol: five classes with ten examples each, over seeded folds."""

import argparse
from pathlib import Path
from statistics import fmean, pstdev

import torch
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.datasets import few_shot_episode
from pyg_spectral.models import SM3DClassifier
from pyg_spectral.training import fit

WAY, SHOT, FOLDS = 5, 10, 3


def train_fold(data: str, fold: int, out: Path, steps: int) -> float:
    train_set, test_set = few_shot_episode(data, WAY, SHOT, fold)
    prepare = [T.TurnUpright(train_set.up), T.Normalize()]
    # With so few shapes, augmentation does most of the work.
    augment = [T.RandomStretch(stretch=(0.85, 1.18)), T.RandomTurn(mirror=True)]
    train_set.transform = Compose([T.PointViews(192), *prepare, *augment])
    test_set.transform = Compose([T.RandomPoints(192, seed=0), *prepare])

    torch.manual_seed(fold)
    model = SM3DClassifier(
        WAY,
        channels=32,
        depth=1,
        num_patches=24,
        patch_size=12,
        embed_channels=16,
        state_size=4,
        head_channels=64,
        dropout=0.1,
        init_std=None,
    )
    results = fit(
        model,
        train_set,
        test_set=test_set,
        task="classification",
        out=out,
        epochs=1,
        steps_per_epoch=steps,
        batch_size=16,
        optimizer="muon",
        lr=5e-3,
    )
    print(f"Fold {fold}, of {', '.join(train_set.classes)}: {results['test']['accuracy']:.0%}")
    return results["test"]["accuracy"]


def main(data: str, out: Path, steps: int) -> float:
    accuracies = [train_fold(data, fold, out / f"fold-{fold}", steps) for fold in range(FOLDS)]
    print(f"{WAY}-way {SHOT}-shot: {fmean(accuracies):.0%} +/- {pstdev(accuracies):.0%}")
    return fmean(accuracies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:shapes", help="a folder of classes")
    parser.add_argument("--out", type=Path, default=Path("runs/few_shot"))
    parser.add_argument("--steps", type=int, default=100)
    main(**vars(parser.parse_args()))
