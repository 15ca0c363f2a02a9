"""Building the arguments of :func:`fit` from a recipe."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.inference.checkpoint import CARD, locate, read_card
from pyg_spectral.inference.settings import Model, Preprocessing
from pyg_spectral.models.registry import build_model, complete_arguments, find_model
from pyg_spectral.tasks.base import Scores
from pyg_spectral.training import run_folder
from pyg_spectral.training.fitting import fit_with
from pyg_spectral.training.loop import report
from pyg_spectral.training.processes import main_first, on_main
from pyg_spectral.training.recipe import FewShot, Recipe, load_recipe
from pyg_spectral.training.samples import Samples, Sets
from pyg_spectral.training.scoring import over_folds
from pyg_spectral.training.splits import Source, Splits
from pyg_spectral.training.survey import survey
from pyg_spectral.training.video_survey import ball_radius

_LIDAR = ["intensity", "return_number", "number_of_returns"]


def model_for(model: Model, seed: int = 0, **measured: Any) -> nn.Module:
    """Builds it with those of the ``measured`` arguments that its class takes."""
    accepted = find_model(model.name).defaults()
    for name in model.arguments:
        if name in measured:
            raise ValueError(f"model.{name} follows from the data, so a recipe cannot set it")
        if name not in accepted:
            raise ValueError(
                f"model.{name}: no such setting; {model.name} has {', '.join(accepted)}"
            )
    arguments = model.arguments | {key: x for key, x in measured.items() if key in accepted}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build_model(model.name, complete_arguments(model.name, arguments))


def _with_radius(model: Model, samples: Samples, steps: Preprocessing) -> Model:
    """Measures a radius that is "auto", for balls of the model's ``max_neighbors``."""
    arguments = find_model(model.name).defaults() | model.arguments
    if arguments.get("radius") != "auto" or "max_neighbors" not in arguments:
        return model
    check_counts(max_neighbors=arguments["max_neighbors"])
    radius = ball_radius(samples, steps, arguments["max_neighbors"])
    return model.model_copy(update={"radius": radius})


def _measured_data(recipe: Recipe) -> tuple[Splits, Preprocessing]:
    task, wanted, start = recipe.find_task(), recipe.preprocess, recipe.train.init_from
    if start and (own := read_card(locate(start)).preprocessing):
        if wanted.features == "auto":
            wanted = wanted.model_copy(update={"features": own.features})
        if wanted.remove_background is None and wanted.clip_length > 1 and not task.per_point:
            wanted = wanted.model_copy(update={"remove_background": own.remove_background})
        if wanted.cell_size == "auto" and own.cell_size:
            wanted = wanted.model_copy(update={"cell_size": own.cell_size})
    if wanted.features == "auto" and wanted.cell_size:
        with suppress(ValueError):  # Not every file has them. Any other fault shows again below.
            lidar = Source.of(recipe.data, task.layout, recipe.few_shot, _LIDAR).splits().train
            colours = ["rgb"] if "rgb" in lidar[0] else []
            wanted = wanted.model_copy(update={"features": [*_LIDAR, *colours]})
    source = Source.of(recipe.data, task.layout, recipe.few_shot, wanted.columns)
    splits = source.splits()
    steps = survey(Samples(splits.train), wanted, task.per_point, keep_constant=bool(start))
    offered = wanted.features
    offered = [n for n in ("x", "rgb") if n in splits.train[0]] if offered == "auto" else offered
    if constant := [name for name in offered if name not in steps.features]:
        report(f"Leaving out {', '.join(constant)}: the same for every point")
    if steps.columns != wanted.columns:
        splits = Source.of(recipe.data, task.layout, recipe.few_shot, steps.columns).splits()
    return splits, steps


def _train_once(recipe: Recipe, out: Path) -> Scores:
    stored = on_main(lambda: run_folder.stored_card(out, recipe) if out.is_dir() else None)
    with main_first():
        if stored is None:
            splits, steps = _measured_data(recipe)
        else:
            source = replace(Source.of_run(stored), settings=recipe.data)
            if stored.format_version == 1:
                source = source.as_in_format_1(stored.data_fingerprint) or source
            splits, steps = source.splits(), stored.preprocessing or recipe.preprocess
    if stored is None:
        dataset = splits.train
        sizes = {"num_classes": dataset.num_classes, "in_channels": len(steps.feature_mean)}
        model = model_for(
            _with_radius(recipe.model, Samples(dataset), steps),
            recipe.seed,
            num_categories=len(dataset.categories or ()),
            **sizes,
        )
    else:
        model = model_for(stored.model, recipe.seed)
    return fit_with(model, Sets.of(*splits), recipe.find_task(), recipe, steps, out)


def _train_folds(recipe: Recipe, protocol: FewShot, out: Path) -> Scores:
    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(run_folder.exclusive(out)))
        if (out / CARD).exists():
            raise ValueError(f"{out} holds a run of another recipe. Use a new folder.")
        if (out / run_folder.RESULTS).exists() and not (out / "fold-0").exists():
            raise ValueError(f"{out} holds the results.json of another run. Use a new folder.")
        episodes = (protocol.model_copy(update={"fold": fold}) for fold in range(protocol.folds))
        folds = [
            _train_once(
                recipe.model_copy(update={"few_shot": episode}), out / f"fold-{episode.fold}"
            )
            for episode in episodes
        ]
        scored = (key for key in ("validation", "test") if all(key in fold for fold in folds))
        results = {"seconds": sum(fold["seconds"] for fold in folds)} | {
            split: over_folds([fold[split] for fold in folds]) for split in scored
        }
        on_main(lambda: run_folder.write_results(out, results))
        return results


def train(recipe: Recipe | str | Path, out: str | Path, data: str | Path | None = None) -> Scores:
    r"""Trains a recipe's model into the folder :obj:`out`, or resumes the run that is there.

    Args:
        recipe (Recipe or str or Path): A recipe, or what :func:`load_recipe` takes.
        out (str or Path): The run's folder, which is also its checkpoint.
        data (str or Path, optional): A folder or a manifest; by default the recipe's.

    Returns:
        The training time, and the :obj:`"validation"` and :obj:`"test"` scores where there are any.

    Example:
        >>> from pyg_spectral.training import load_recipe, train
        >>> brief = ["train.epochs=1", "train.steps_per_epoch=1", "data.size=8"]
        >>> train(load_recipe("sm3d-demo", brief), "run")["test"]["samples"]
        8
    """
    recipe = (recipe if isinstance(recipe, Recipe) else load_recipe(recipe)).on(data)
    if recipe.few_shot is None or recipe.few_shot.fold is not None:
        return _train_once(recipe, Path(out).expanduser())
    return _train_folds(recipe, recipe.few_shot, Path(out).expanduser())
