"""4D segmentation with STS-Mixer: a label for every point of every frame."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral.training import load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    # The generated figures are small, so they are taken whole and not in tiles.
    brief = ["train.epochs=1", "preprocess.tile_points=none", "model.radius=0.15"]
    scores = train(load_recipe("sts-mixer-scenes-small", [*brief, *overrides]), out, data)["test"]
    print(f"mIoU: {scores['miou']:.0%}")
    return scores["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:actions")
    parser.add_argument("--out", type=Path, default=Path("runs/video_segmentation"))
    main(**vars(parser.parse_args()))
