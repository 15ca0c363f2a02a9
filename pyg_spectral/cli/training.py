"""The commands ``train`` and ``eval``."""

import json
import logging
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pyg_spectral.cli import options

_MOST_WORKERS = 8


def _show(scores: dict[str, Any], title: str = "") -> None:
    from pyg_spectral.tasks.report import class_table, summarize

    if table := class_table(scores):
        print(table)
    print(title + summarize(scores))


def _with_workers(recipe: Any) -> Any:
    """A GPU would wait for the loader. From Python, workers need a main guard, so none start."""
    from pyg_spectral.training.processes import own_device

    if recipe.runtime.workers is not None or own_device(recipe.runtime.device).type == "cpu":
        return recipe
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    runtime = recipe.runtime.model_copy(update={"workers": max(0, min(_MOST_WORKERS, cores - 1))})
    return recipe.model_copy(update={"runtime": runtime})


def train(
    recipe: Annotated[str, Argument(help="A recipe's name, a TOML file, or a run's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=10.")
    ] = None,
    data: options.Data = None,
    device: options.Device = None,
    imports: options.Imports = None,
) -> None:
    """Train a model, or resume its run."""
    from tqdm.contrib.logging import logging_redirect_tqdm

    from pyg_spectral import training
    from pyg_spectral.training.processes import place

    changes = [*(overrides or ()), *([f"runtime.device={device}"] if device else ())]
    with logging_redirect_tqdm([logging.getLogger("pyg_spectral")]):
        results = training.train(_with_workers(training.load_recipe(recipe, changes)), out, data)
    if place().is_main:
        for split in filter(results.__contains__, ("validation", "test")):
            _show(results[split], f"{split.capitalize()}: ")
        print(f"Trained for {results['seconds']:.0f} s. The model is in {out}")


def _merges(texts: list[str]) -> dict[str, list[str]]:
    merges: dict[str, list[str]] = {}
    for text in texts:
        new, _, old = text.partition("=")
        if not (new.strip() and old.strip()):
            raise ValueError(f"--merge looks like seat=chair,stool, not '{text}'")
        merges.setdefault(new.strip(), []).extend(name.strip() for name in old.split(","))
    return merges


def evaluate(
    model: options.Model,
    data: options.Data = None,
    split: options.Split = "test",
    merge: Annotated[
        list[str] | None,
        Option(metavar="NEW=OLD,...", help="Score these classes, or label values, as one."),
    ] = None,
    as_json: options.Json = False,
    up: options.UpAxis = None,
    votes: options.Votes = 0,
    device: options.Device = None,
    imports: options.Imports = None,
) -> None:
    """Score a model on a data set."""
    from pyg_spectral import training
    from pyg_spectral.training.processes import place

    merges = _merges(merge or [])
    scores = training.evaluate(model, data, split, votes, up, classes=merges, device=device)
    if place().is_main:
        print(json.dumps(scores)) if as_json else _show(scores)
