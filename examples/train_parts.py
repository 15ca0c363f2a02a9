"""Part segmentation with SM3D-L, then labels for one shape."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral import load
from pyg_spectral.datasets import open_dataset
from pyg_spectral.training import load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    brief = ["train.epochs=1", "train.steps_per_epoch=100", "preprocess.num_points=512"]
    scores = train(load_recipe("sm3d-shapenetpart-small", [*brief, *overrides]), out, data)["test"]
    predictor, shape = load(out), open_dataset(data, "test", "segmentation")[0]
    parts = predictor(shape).argmax(dim=1).unique()
    print(f"mIoU: {scores['miou']:.0%}. The first shape has", [predictor.classes[i] for i in parts])
    return scores["miou"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:shapes")
    parser.add_argument("--out", type=Path, default=Path("runs/parts"))
    main(**vars(parser.parse_args()))
