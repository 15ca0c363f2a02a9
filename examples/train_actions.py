"""Action recognition with STS-Mixer."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral.training import load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    scores = train(load_recipe("sts-mixer-demo", overrides), out, data)["test"]
    print(f"Video accuracy: {scores['accuracy']:.0%}")
    return scores["accuracy"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:actions")
    parser.add_argument("--out", type=Path, default=Path("runs/actions"))
    main(**vars(parser.parse_args()))
