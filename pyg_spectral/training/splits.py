"""The training, validation and test data of a recipe."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets import PointDataset, few_shot_episode, open_dataset
from pyg_spectral.training.checkpoint import Card
from pyg_spectral.training.recipe import Recipe


class Splits(NamedTuple):
    train: PointDataset
    validation: PointDataset | None
    test: PointDataset | None


def open_split(recipe: Recipe, root: str | Path | None, split: str, **more: Any) -> PointDataset:
    root, options = root or recipe.data.root, (recipe.data.model_extra or {}) | more
    if not root:
        raise ValueError("The recipe names no data: give a folder with --data")
    try:
        if (protocol := recipe.few_shot) is None:
            return open_dataset(root, split, recipe.model.task, **options)
        check_choice("An episode's split", split, ("train", "test"))
        episode = few_shot_episode(root, protocol.way, protocol.shot, protocol.fold or 0, **options)
        return episode[split == "test"]
    except TypeError as error:
        raise ValueError(f"The data options {options} are not valid: {error}") from error


def _hold_out(dataset: PointDataset, share: float, fold: int) -> tuple[PointDataset, PointDataset]:
    """Splits by whole groups, such as subjects. The seed is fixed, so that runs are comparable."""
    groups = np.array(dataset.groups or range(len(dataset)))
    distinct = np.random.default_rng(0).permutation(np.unique(groups))
    count = max(1, round(share * len(distinct)))
    if count >= len(distinct):
        raise ValueError(f"data.validation={share} leaves nothing to train on")
    held = np.isin(groups, np.roll(distinct, -fold * count)[:count])
    return dataset[np.flatnonzero(~held)], dataset[np.flatnonzero(held)]


def open_splits(recipe: Recipe, root: str | Path | None = None) -> Splits:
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


def _place(root: str | Path) -> Path:
    return Path(root).expanduser().resolve()


def _whole_if_unsplit(card: Card, root: str | Path) -> PointDataset | None:
    """All of a folder that has no splits, unless the model was trained on some of it."""
    recipe, trained_on = card.recipe, card.recipe.data.train_split
    try:
        whole = open_split(recipe, root, "all", test_fraction=0)
    except ValueError:  # Only a plain folder takes that option.
        return None
    same_place = recipe.data.root and _place(root) == _place(recipe.data.root)
    if whole.splits != ("train", "all"):
        return None
    same_files = (
        trained_on in whole.splits
        and open_split(recipe, root, trained_on).fingerprint == card.data_fingerprint
    )
    if same_place and not same_files:
        warnings.warn(
            f"The files in {root} have changed since training, so those held out now may include "
            "some that were trained on. Put new test files in a folder of their own.",
            stacklevel=2,
        )
    return None if same_place or same_files else whole


def open_for_scoring(card: Card, root: str | Path | None, split: str) -> PointDataset:
    """A split as the checkpoint's run would see it, by default of that run's own data."""
    recipe = card.recipe
    if split == "val" and recipe.data.validation:
        return open_splits(recipe, root).validation  # type: ignore[return-value]
    root = root or recipe.data.root
    whole = _whole_if_unsplit(card, root) if root and split == "test" else None
    return open_split(recipe, root, split) if whole is None else whole
