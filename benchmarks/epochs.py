"""Trains a recipe and scores each epoch on test data, to compare with a paper's best epoch."""

import argparse
import logging
import shutil
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import row, table
from pyg_spectral.inference.card import Card
from pyg_spectral.inference.checkpoint import CARD, WEIGHTS
from pyg_spectral.training import Recipe, evaluate, load_recipe, run_folder, train


def train_and_keep_epochs(recipe: Recipe, data: str, run: Path) -> list[Path]:
    """Returns a checkpoint for each epoch, in order."""
    save = run_folder.save

    def save_and_copy(folder: Path, card: Card, state: run_folder.State, new_epochs: int) -> None:
        save(folder, card, state, new_epochs)
        if new_epochs and state.step == state.history[-1]["step"]:
            (kept := run / "epochs" / str(len(state.history))).mkdir(parents=True, exist_ok=True)
            for name in CARD, WEIGHTS:
                shutil.copy(folder / name, kept)

    with patch.object(run_folder, "save", save_and_copy):
        train(recipe, run, data)
    return [run / "epochs" / str(epoch) for epoch in range(1, recipe.train.epochs + 1)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.epochs", description=__doc__)
    parser.add_argument("recipe", help="a classifier's recipe")
    parser.add_argument("data")
    parser.add_argument("run", type=Path)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    args = parser.parse_args(arguments)
    recipe = load_recipe(args.recipe, [*args.settings, "data.test=false", "train.keep=last"])
    checkpoints, as_published = train_and_keep_epochs(recipe, args.data, args.run), {}
    table("Epoch", "Accuracy", "Without videos shorter than a clip")
    for kept in checkpoints:
        scores = evaluate(kept, args.data)
        as_published[kept.name] = scores.get("accuracy_unpadded", scores["accuracy"])
        row(kept.name, f"{scores['accuracy']:.1%}", f"{as_published[kept.name]:.1%}")
    print(f"\nBest epoch, selected on test data: {max(as_published, key=as_published.__getitem__)}")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
