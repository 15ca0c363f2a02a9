"""Checkpoints: a folder with ``model.json`` and ``model.safetensors``."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from pyg_spectral.inference.card import FORMAT_VERSION, Card, upgrade
from pyg_spectral.io import atomic_path, natural_key

CARD, WEIGHTS = "model.json", "model.safetensors"
BUNDLED = Path(__file__).parents[1] / "pretrained"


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
        content = path.read_bytes()  # safetensors itself opens only paths that are UTF-8.
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return tensors, json.loads(header.get("__metadata__", {}).get("notes", "null"))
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
        version, values = values["format_version"], upgrade(values)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a checkpoint's description: {error}"
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. "
            "Upgrade pyg-spectral."
        )
    return Card.parse(values, path)


def write_card(folder: Path, card: Card) -> None:
    write_text(folder / CARD, json.dumps(card.plain(), indent=2) + "\n")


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
        {name: x for name, x in side.items() if part_of(name) not in fresh}
        for side in (read_tensors(path)[0] if weights is None else weights, model.state_dict())
    )
    parameters = dict(model.named_parameters())
    for name in sorted(own.keys() | stored.keys()):
        if not (name in stored and name in own and is_lazy(own[name])):
            shapes = [
                list(side[name].shape) if name in side else "absent" for side in (stored, own)
            ]
            if shapes[0] != shapes[1]:
                raise ValueError(
                    f"{path} does not fit the model: '{name}' is {shapes[0]}, not {shapes[1]}"
                )
        # A buffer may be a mask of infinities.
        if (~stored[name].isfinite() if name in parameters else stored[name].isnan()).any():
            raise ValueError(f"{path} is damaged: '{name}' is not finite")
    model.load_state_dict(stored, strict=False)


def part_of(name: str) -> str:
    """The model's child that a weight belongs to."""
    return name.partition(".")[0]
