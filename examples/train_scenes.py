"""Scene segmentation with SM3D-C, on tiles that are sized from the data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral.training import load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    brief = ["train.epochs=1", "preprocess.num_points=256", "preprocess.tile_points=256"]
    scores = train(load_recipe("sm3d-scenes-small", [*brief, *overrides]), out, data)["test"]
    for name, iou in scores["iou"].items():
        print(f"{name:<16}{iou:.0%}")
    return scores["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:shapes")
    parser.add_argument("--out", type=Path, default=Path("runs/scenes"))
    main(**vars(parser.parse_args()))
