"""A checkpoint's description, ``model.json``, and its earlier formats."""

from typing import Any, Self

from pydantic import model_validator

from pyg_spectral.inference.settings import Augmentation, Model, Preprocessing, Section

FORMAT_VERSION = 2

_FORMAT_1_TASKS = {"Classifier": "classification", "Segmenter": "segmentation"}


class Category(Section):
    """An object category of a part segmentation set."""

    index: int
    parts: list[int]


class Seen(Section):
    """The digests of samples, separated by spaces."""

    trained_on: str = ""
    validated_on: str = ""


class Card(Section):
    """All but the weights. ``model`` lists every argument, so later defaults cannot change it."""

    format_version: int = FORMAT_VERSION
    task: str
    model: Model
    classes: list[str]
    label_values: list[int]
    categories: dict[str, Category]
    preprocessing: Preprocessing | None
    augmentation: Augmentation = Augmentation()
    # Training set the up axis, so the one that a file states does not replace it.
    fixed_up: bool = False
    # The reprs of the caller's own transforms, which a checkpoint cannot build again.
    own_transforms: str | None = None
    # A record for resuming and `eval`. Prediction reads nothing from it.
    recipe: dict[str, Any]
    data_fingerprint: str
    seen: Seen | None

    @model_validator(mode="after")
    def _names_every_class(self) -> Self:
        count = self.model.arguments.get("num_classes") if self.classes else 0
        if count not in (None, len(self.classes)) or len(self.classes) != len(self.label_values):
            raise ValueError(f"'classes' and 'label_values' must list the model's {count} classes")
        return self


def upgrade(values: dict[str, Any]) -> dict[str, Any]:
    """Adds what a card of format 1 leaves unsaid. It keeps its number, and records no samples."""
    if values["format_version"] > 1:
        return values
    name, recipe = values["model"]["name"], values["recipe"]
    tasks = (task for ending, task in _FORMAT_1_TASKS.items() if name.endswith(ending))
    return values | {
        "task": next(tasks, "pretraining"),
        "augmentation": recipe["augment"],
        # It took z for any folder, also one of depth frames.
        "fixed_up": bool(recipe["preprocess"]["up"]) or values["preprocessing"]["up"] == "z",
        "seen": None,
    }
