"""The few-shot protocol: five classes with ten examples each, over seeded folds."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral.training import load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    brief = ["few_shot.folds=3", "train.epochs=1"]
    scores = train(load_recipe("sm3d-demo", [*brief, *overrides]), out, data)["test"]
    print(f"5-way 10-shot: {scores['accuracy']:.0%} +/- {scores['accuracy_std']:.0%}")
    return scores["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:shapes")
    parser.add_argument("--out", type=Path, default=Path("runs/few_shot"))
    main(**vars(parser.parse_args()))
