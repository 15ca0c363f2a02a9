"""What a labelled copy of a file gains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyg_spectral.io.columns import COLUMNS, KNOWN_COLUMNS, plain_name

CONFIDENCE = "confidence"


def holds_labels(field: str) -> bool:
    """Whether ``read`` takes a field of this name for labels."""
    return [plain_name(field)] in COLUMNS["y"]


def check_field(field: str | None) -> None:
    if field is None:
        return
    if not re.fullmatch(r"[A-Za-z]\w{0,19}", field, re.ASCII):
        raise ValueError(
            f"the field {field!r} must be a letter and up to 19 letters, digits or underscores"
        )
    if plain_name(field) in {*KNOWN_COLUMNS, CONFIDENCE} and not holds_labels(field):
        raise ValueError(f"the field '{field}' has another meaning; choose another name")


@dataclass(frozen=True)
class Labels:
    """One of ``values`` for each point that is no hole, and the options of ``write_labels``."""

    numbers: np.ndarray
    values: Sequence[int]
    field: str | None = None
    keep: Sequence[int] = ()
    confidence: np.ndarray | None = None

    def part(self, start: int, stop: int) -> Self:
        confidence = None if self.confidence is None else self.confidence[start:stop]
        return replace(self, numbers=self.numbers[start:stop], confidence=confidence)

    def keeping(self, old: np.ndarray) -> Self:
        """Points whose ``old`` class is to be kept have that, and no confidence."""
        is_kept = np.isin(old, self.keep)
        confidence = None if self.confidence is None else np.where(is_kept, 0, self.confidence)
        return replace(self, numbers=np.where(is_kept, old, self.numbers), confidence=confidence)
