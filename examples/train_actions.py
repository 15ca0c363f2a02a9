"""Recognises actions in point videos with STS-Mixer."""

import argparse
from pathlib import Path

import torch
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import STSMixerClassifier
from pyg_spectral.training import fit

FRAMES, POINTS = 8, 96


def main(data: str, out: Path, steps: int) -> float:
    train_set, test_set = open_dataset(data, "train"), open_dataset(data, "test")
    upright, scale = T.TurnUpright(train_set.up), T.Normalize("rms", scale=0.4)
    # Training sees a new clip and new points each time, and testing the middle of each video.
    train_set.transform = Compose(
        [
            T.ClipViews(FRAMES, speed=(0.9, 1.1)),
            T.PointViews(POINTS),
            upright,
            scale,
            T.RandomTurn(degrees=10),
        ]
    )
    test_set.transform = Compose([T.Clip(FRAMES), T.RandomPoints(POINTS, seed=0), upright, scale])

    torch.manual_seed(0)
    model = STSMixerClassifier(
        train_set.num_classes, channels=32, depth=1, num_anchors=16, max_neighbors=16
    )
    results = fit(
        model,
        train_set,
        test_set=test_set,
        task="classification",
        out=out,
        epochs=1,
        steps_per_epoch=steps,
        batch_size=12,
        optimizer="muon",
        lr=5e-3,
    )

    for name, scores in results["test"]["per_class"].items():
        print(f"{name:<20}{scores['recall'] or 0:.0%} of {scores['count']}")
    accuracy = results["test"]["accuracy"]
    print(f"Test accuracy: {accuracy:.0%} (chance: {1 / train_set.num_classes:.0%})")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", default="procedural:actions", help="a folder of classes of videos"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/actions"))
    parser.add_argument("--steps", type=int, default=300)
    main(**vars(parser.parse_args()))
