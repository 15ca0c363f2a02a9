"""The training, validation and test data of a recipe."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets import PointDataset, few_shot_episode, open_dataset
from pyg_spectral.datasets.opening import KNOWN_SETS
from pyg_spectral.inference.card import Card
from pyg_spectral.tasks import find_task
from pyg_spectral.training.recipe import DataSettings, FewShot, bundled_data_options


class Splits(NamedTuple):
    train: PointDataset
    validation: PointDataset | None
    test: PointDataset | None


def _hold_out(dataset: PointDataset, share: float, fold: int) -> tuple[PointDataset, PointDataset]:
    """Splits by whole groups, such as subjects. The seed is fixed, so that runs are comparable."""
    groups = np.array(dataset.groups or range(len(dataset)))
    distinct = np.random.default_rng(0).permutation(np.unique(groups))
    count = max(1, round(share * len(distinct)))
    if count >= len(distinct):
        raise ValueError(f"data.validation={share} leaves nothing to train on")
    held = np.isin(groups, np.roll(distinct, -fold * count)[:count])
    return dataset[np.flatnonzero(~held)], dataset[np.flatnonzero(held)]


@dataclass(frozen=True)
class Source:
    """How to open a run's data. ``defaults`` apply only where the data have a use for them."""

    settings: DataSettings
    layout: str
    few_shot: FewShot | None
    options: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(
        settings: DataSettings, layout: str, few_shot: FewShot | None, columns: list[str]
    ) -> "Source":
        """What a bundled recipe chose for its own data set is a default. What was typed binds."""
        options = dict(settings.model_extra or {})
        bundled = [own for own in bundled_data_options() if own.get("name") == options.get("name")]
        chosen = [k for k in options if any((k, options[k]) in own.items() for own in bundled)]
        defaults = {key: options.pop(key) for key in chosen if key != "name"}
        options |= {"features": columns} if columns else {}
        return Source(settings, layout, few_shot, options, defaults)

    @staticmethod
    def of_run(card: Card) -> "Source":
        """Reads only the parts of the stored recipe that say what the data were."""
        protocol = card.recipe.get("few_shot")
        return Source.of(
            DataSettings.parse(card.recipe.get("data", {}), "model.json: recipe.data"),
            find_task(card.task).layout,
            FewShot.parse(protocol, "model.json: recipe.few_shot") if protocol else None,
            card.preprocessing.columns if card.preprocessing else [],
        )

    def at(self, root: str | Path | None) -> "Source":
        settings = self.settings.model_copy(update={"root": str(root)})
        return replace(self, settings=settings) if root else self

    def for_other_data(self) -> "Source":
        """Other data may lack a merged class, or have splits of their own."""
        lenient = {"classes", "test_fraction", "num_points", "max_points", "ignore", "seed"}
        moved = {key: x for key, x in self.options.items() if key in lenient}
        options = {key: x for key, x in self.options.items() if key not in lenient}
        return replace(self, options=options, defaults=self.defaults | moved)

    def as_in_format_1(self, fingerprint: str) -> "Source | None":
        """Opens the data as the stored run did, or is ``None`` if they are other data.

        Such a run let copies fall on both sides of a split, and left out its named set's options
        for any other folder.
        """
        given = self.defaults | self.options
        expected = KNOWN_SETS.get(given.get("name") or "")
        left_out = expected.own_options() if expected else []
        plain = {key: x for key, x in given.items() if key not in left_out}
        for defaults in plain | {"group_copies": False}, given:
            source = replace(self, options={}, defaults=defaults)
            with suppress(ValueError, OSError):
                if source.open(self.settings.train_split).listing_fingerprint == fingerprint:
                    return source
        return None

    def open(self, split: str, **more: Any) -> PointDataset:
        root, options = self.settings.root, self.options | more
        if not root:
            raise ValueError("The recipe names no data: give a folder with --data")
        defaults = dict(self.defaults)
        options |= {"name": defaults.pop("name")} if "name" in defaults else {}
        try:
            if (protocol := self.few_shot) is None:
                return open_dataset(str(root), split, self.layout, defaults=defaults, **options)
            check_choice("An episode's split", split, ("train", "test"))
            way, shot, fold = protocol.way, protocol.shot, protocol.fold or 0
            return few_shot_episode(root, way, shot, fold, defaults=defaults, **options)[
                split == "test"
            ]
        except TypeError as error:
            raise ValueError(f"The data options {options} are not valid: {error}") from error

    def splits(self) -> Splits:
        settings, validation = self.settings, None
        train = self.open(settings.train_split)
        has_test = settings.test and ("test" in train.splits or self.few_shot is not None)
        if settings.validation == "val":
            if settings.train_split in ("trainval", "all"):
                raise ValueError(
                    f"The '{settings.train_split}' split already holds the validation data"
                )
            validation = self.open("val")
        elif settings.validation:
            train, validation = _hold_out(train, settings.validation, settings.validation_fold)
        # The "all" split holds the test data, so a score on those would mean nothing.
        has_test = has_test and settings.train_split not in ("all", "test")
        return Splits(train, validation, self.open("test") if has_test else None)

    def whole_if_unsplit(self) -> PointDataset | None:
        """All of a folder or manifest that does not itself say what is test data."""
        if self.few_shot:
            return None
        try:
            whole = self.open("all", test_fraction=0)
        except ValueError:  # Only they take that option.
            return None
        return whole if whole.splits == ("train", "all") else None
