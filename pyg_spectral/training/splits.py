"""The training, validation and test data of a recipe."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_spectral.datasets import PointDataset, few_shot_episode, open_dataset
from pyg_spectral.training.recipe import Recipe


class Splits(NamedTuple):
    train: PointDataset
    validation: PointDataset | None
    test: PointDataset | None


def _root(recipe: Recipe, root: str | Path | None) -> str | Path:
    root = root or recipe.data.root
    if not root:
        raise ValueError("The recipe names no data: give a folder with --data")
    return root


def open_split(recipe: Recipe, root: str | Path | None, split: str) -> PointDataset:
    options: dict[str, Any] = recipe.data.model_extra or {}
    if (protocol := recipe.few_shot) is not None:
        episode = few_shot_episode(
            _root(recipe, root), protocol.way, protocol.shot, protocol.fold or 0, **options
        )
        return episode[split == "test"]
    return open_dataset(_root(recipe, root), split, recipe.model.task, **options)


def _hold_out(dataset: PointDataset, share: float, fold: int) -> tuple[PointDataset, PointDataset]:
    """Splits by whole groups, such as subjects. The seed is fixed, so that runs are comparable."""
    groups = np.array(dataset.groups or range(len(dataset)))
    distinct = np.random.default_rng(0).permutation(np.unique(groups))
    count = max(1, round(share * len(distinct)))
    if count >= len(distinct):
        raise ValueError(f"data.validation={share} leaves nothing to train on")
    held = np.isin(groups, np.roll(distinct, -fold * count)[:count])
    return dataset[np.flatnonzero(~held)], dataset[np.flatnonzero(held)]


def open_splits(recipe: Recipe, root: str | Path | None) -> Splits:
    settings, validation = recipe.data, None
    train = open_split(recipe, root, settings.train_split)
    has_test = settings.test and ("test" in train.splits or recipe.few_shot is not None)
    if settings.validation == "val":
        if settings.train_split in ("trainval", "all"):
            raise ValueError(
                f"The '{settings.train_split}' split already holds the validation data"
            )
        validation = open_split(recipe, root, "val")
    elif settings.validation:
        train, validation = _hold_out(train, settings.validation, settings.validation_fold)
    # The "all" split holds the test data, so a score on those would mean nothing.
    has_test = has_test and settings.train_split not in ("all", "test")
    return Splits(train, validation, open_split(recipe, root, "test") if has_test else None)
