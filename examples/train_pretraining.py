"""Masked pre-training, then fine-tuning of its encoder, scored with and without voting."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pyg_spectral.training import evaluate, load_recipe, train


def main(data: str, out: Path, overrides: Sequence[str] = ()) -> float:
    brief = ["train.epochs=1", "train.steps_per_epoch=60", *overrides]
    scores = train(load_recipe("sm3d-pretrain-small", brief), out / "encoder", data)["test"]
    print(f"Chamfer distance: {scores['chamfer']:.4f}")

    tuning = load_recipe(
        "sm3d-fewshot-small", [*brief, "few_shot=none", f"train.init_from={out}/encoder"]
    )
    accuracy = train(tuning, out / "classifier", data)["test"]["accuracy"]
    voted = evaluate(out / "classifier", data, votes=3)["accuracy"]
    print(f"Accuracy: {accuracy:.0%}; with voting over three views: {voted:.0%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as train.epochs=10")
    parser.add_argument("--data", default="procedural:shapes")
    parser.add_argument("--out", type=Path, default=Path("runs/pretraining"))
    main(**vars(parser.parse_args()))
