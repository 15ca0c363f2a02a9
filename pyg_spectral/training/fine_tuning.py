"""Starting from a checkpoint."""

from torch import nn

from pyg_spectral.inference.card import Card
from pyg_spectral.inference.checkpoint import (
    WEIGHTS,
    load_weights,
    locate,
    part_of,
    read_card,
    read_tensors,
)


def start_from(model: nn.Module, card: Card, source: str) -> list[str]:
    """Loads the encoder or, from the same kind of model, all but the head. Returns what is new."""
    folder = locate(source)
    other, weights = read_card(folder), read_tensors(folder / WEIGHTS)[0]
    parts = dict.fromkeys(map(part_of, model.state_dict()))
    if other.model.name == card.model.name:
        fresh = set() if other.classes == card.classes else {"head"}
    elif "encoder" in parts:
        fresh = {*parts, *map(part_of, weights)} - {"encoder"}
    else:
        raise ValueError(
            f"{source} holds a {other.model.name}, and {card.model.name} has no 'encoder' to take "
            "from it"
        )
    load_weights(model, folder / WEIGHTS, fresh, weights)
    return [part for part in parts if part in fresh]
