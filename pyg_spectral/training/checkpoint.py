"""Checkpoints: a folder with ``model.json`` and ``model.safetensors``."""

import inspect
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
from pydantic import model_validator
from torch import Tensor, nn

from pyg_spectral import models
from pyg_spectral.io import atomic_path, natural_key
from pyg_spectral.training.recipe import Model, Preprocessing, Recipe, Section

FORMAT_VERSION = 1
CARD, WEIGHTS = "model.json", "model.safetensors"
BUNDLED = Path(__file__).parents[1] / "pretrained"


class Category(Section):
    """An object category of a part segmentation set."""

    index: int
    parts: list[int]


class Card(Section):
    """All but the weights. ``model`` lists every argument, so later defaults cannot change it."""

    format_version: int = FORMAT_VERSION
    model: Model
    classes: list[str]
    label_values: list[int]
    categories: dict[str, Category]
    preprocessing: Preprocessing
    recipe: Recipe
    data_fingerprint: str

    @model_validator(mode="after")
    def _names_every_class(self) -> Self:
        count = getattr(self.model, "num_classes", 0)
        if not count == len(self.classes) == len(self.label_values):
            raise ValueError(f"'classes' and 'label_values' must list the model's {count} classes")
        return self


def _defaults(model: Model) -> dict[str, Any]:
    encoder = models.STSMixerEncoder if model.takes_videos else models.SM3DEncoder
    return {
        name: parameter.default
        for cls in (encoder, getattr(models, model.name))
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def with_all_arguments(model: Model, **measured: Any) -> Model:
    """Fills in the defaults, and those of the ``measured`` arguments that the class takes."""
    arguments = {name: measured.get(name, default) for name, default in _defaults(model).items()}
    for name in model.model_extra or ():
        if name in measured:
            raise ValueError(f"model.{name} follows from the data, so a recipe cannot set it")
        if name not in arguments:
            raise ValueError(
                f"model.{name}: no such setting; {model.name} has {', '.join(arguments)}"
            )
    return Model.parse(json.loads(json.dumps(arguments | model.model_dump())), "model")


def build_model(model: Model, source: object = "model") -> nn.Module:
    arguments, defaults = model.model_extra or {}, _defaults(model)
    try:
        for name, value in arguments.items():  # Any text is true, even "off".
            if isinstance(value, str) and isinstance(defaults.get(name), bool):
                raise ValueError(f"'{name}' must be true or false, not {value!r}")
        return getattr(models, model.name)(**arguments)
    except (TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise ValueError(f"{source}: {model.name}'s settings are not valid: {error}") from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    contiguous = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(contiguous, {"notes": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so the checkpoint is incomplete")
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            return tensors, json.loads((file.metadata() or {}).get("notes", "null"))
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from None


def list_folds(folder: Path) -> list[Path]:
    """The runs that a few-shot run is made of."""
    return sorted(folder.glob("fold-*"), key=natural_key)


def read_card(folder: Path) -> Card:
    path = folder / CARD
    if not path.is_file() and (folds := list_folds(folder)):
        raise ValueError(f"{folder} holds a model for each fold: name one, such as {folds[0]}")
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so {folder} is not a whole checkpoint")
    try:
        values = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(values["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a checkpoint's description: {error}"
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade pyg-spectral."
        )
    return Card.parse(values, path)


def locate(name_or_folder: str | Path) -> Path:
    """A checkpoint folder, or else the bundled model of that name."""
    folder, bundled = Path(name_or_folder).expanduser(), sorted(BUNDLED.glob(f"*/{CARD}"))
    names = [card.parent.name for card in bundled]
    if str(name_or_folder) in names and not (folder / CARD).is_file():
        return BUNDLED / name_or_folder
    if not folder.is_dir():
        listed = f" ({', '.join(names)})" if names else ""
        raise FileNotFoundError(
            f"'{name_or_folder}' is neither a checkpoint folder nor a bundled model{listed}"
        )
    return folder


def load_weights(
    model: nn.Module,
    path: Path,
    fresh: Collection[str] = (),
    weights: Mapping[str, Tensor] | None = None,
) -> None:
    """Loads the file's weights strictly, but for the ``fresh`` parts of either side."""
    stored, own = (
        {name: x for name, x in side.items() if _part(name) not in fresh}
        for side in (read_tensors(path)[0] if weights is None else weights, model.state_dict())
    )
    for name in sorted(own.keys() | stored.keys()):
        shapes = [list(side[name].shape) if name in side else "absent" for side in (stored, own)]
        if shapes[0] != shapes[1]:
            raise ValueError(
                f"{path} does not fit the model: '{name}' is {shapes[0]}, not {shapes[1]}"
            )
        if not stored[name].isfinite().all():
            raise ValueError(f"{path} is damaged: '{name}' is not finite")
    model.load_state_dict(stored, strict=False)


def _part(name: str) -> str:
    return name.partition(".")[0]


def start_from(model: nn.Module, card: Card, source: str) -> list[str]:
    """Loads the encoder or, from the same kind of model, all but the head. Returns what is new."""
    folder = locate(source)
    other, weights = read_card(folder), read_tensors(folder / WEIGHTS)[0]
    parts = dict.fromkeys(map(_part, model.state_dict()))
    if other.model.name != card.model.name:
        fresh = {*parts, *map(_part, weights)} - {"encoder"}
    else:
        fresh = set() if other.classes == card.classes else {"head"}
    load_weights(model, folder / WEIGHTS, fresh, weights)
    return [part for part in parts if part in fresh]
