"""Labels each point of a video with STS-Mixer."""

import argparse
from pathlib import Path

import torch
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.datasets import open_dataset
from pyg_spectral.models import STSMixerSegmenter
from pyg_spectral.training import fit

FRAMES, POINTS = 3, 128


def main(data: str, out: Path, steps: int) -> float:
    train_set = open_dataset(data, "train", "segmentation")
    test_set = open_dataset(data, "test", "segmentation")
    prepare = [T.TurnUpright(train_set.up), T.Normalize()]
    # With `cover`, a random clip holds a labelled point. The test scores each video's middle.
    cut = [T.ClipViews(FRAMES, cover=True), T.PointViews(POINTS)]
    train_set.transform = Compose([*cut, *prepare, T.RandomStretch(scale=(0.9, 1.1))])
    test_set.transform = Compose([T.Clip(FRAMES), T.RandomPoints(POINTS, seed=0), *prepare])

    torch.manual_seed(0)
    model = STSMixerSegmenter(
        train_set.num_classes,
        in_channels=0,
        radius=0.15,
        max_neighbors=12,
        stage_channels=[[16, 32], [32, 48]],
        strides=[3, 3],
        kernel_sizes=[3, 1],
        decoder_channels=[48, 32],
        channels=16,
        depth=1,
    )
    results = fit(
        model,
        train_set,
        test_set=test_set,
        task="segmentation",
        out=out,
        epochs=1,
        steps_per_epoch=steps,
        batch_size=8,
        optimizer="muon",
        lr=1e-2,
    )

    for name, iou in results["test"]["iou"].items():
        print(f"{name:<16}{iou:.0%}")
    print(f"Test mIoU: {results['test']['miou']:.0%}")
    return results["test"]["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="procedural:actions", help="a folder of labelled videos")
    parser.add_argument("--out", type=Path, default=Path("runs/video_segmentation"))
    parser.add_argument("--steps", type=int, default=300)
    main(**vars(parser.parse_args()))
