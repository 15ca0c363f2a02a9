"""Merging and renaming classes."""

import copy
import re
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch_geometric.data import Data

from pyg_spectral.datasets.base import PointDataset
from pyg_spectral.datasets.cache import digest

Member = str | int
ClassMapping = Mapping[str, Member | Sequence[Member]]


def merge_classes(
    dataset: PointDataset, mapping: ClassMapping, strict: bool = True
) -> PointDataset:
    r"""A view of :obj:`dataset` with classes merged or renamed. Unlisted classes stay.

    A merged class has the label value of its first member. If its name is that of an unlisted
    class, that class is its first member.

    Args:
        dataset (PointDataset): It is left as it is, and nothing is read again.
        mapping (dict): For each new name, an old name or label value, or a list of them.
        strict (bool, optional): Whether an old class that the set lacks is an error, or is passed
            over. (default: :obj:`True`)

    Example:
        >>> from pyg_spectral.datasets import merge_classes, open_dataset
        >>> parts = open_dataset("procedural:actions", task="segmentation", size=1)
        >>> merged = merge_classes(parts, {"arm": ["left arm", "right arm"]})
        >>> parts.num_classes, merged.num_classes, "arm" in merged.classes
        (6, 5, True)
    """
    if not isinstance(mapping, Mapping):
        raise ValueError(
            "'classes' must map each new name to its old classes, as in "
            f'{{"seat": ["chair", "stool"]}}, not {mapping!r}'
        )
    owners: dict[int, str] = {}
    values: dict[str, int] = {}
    for key, listed in mapping.items():
        name = str(key)
        for member in _members(name, listed):
            found = _find(dataset, member)
            if strict and not found:
                raise ValueError(
                    f"Cannot make the class {name!r} of {member!r}, which is none of the data's "
                    f"classes: {_catalogue(dataset)}"
                )
            for old in found:
                if owners.setdefault(old, name) != name:
                    raise ValueError(
                        f"The class {dataset.classes[old]!r} is listed under both "
                        f"{owners[old]!r} and {name!r}: keep one"
                    )
            if found:
                values.setdefault(name, dataset.label_values[found[0]])
            elif _is_integer(member) and int(member) not in dataset.label_values:
                values.setdefault(name, int(member))  # As in the data that had this member.
    if not owners:
        return dataset
    merged = set(owners.values())
    targets: dict[str | int, int] = {}  # A merged class's name, or an untouched one's index.
    classes: list[str] = []
    index, label_values = [], []
    for old, (name, value) in enumerate(zip(dataset.classes, dataset.label_values, strict=True)):
        new = owners.get(old, name)
        index.append(targets.setdefault(new if new in merged else old, len(targets)))
        if index[-1] == len(classes):
            classes.append(new)
            label_values.append(values.get(new, value))
        if old not in owners:
            label_values[index[-1]] = value
    return MergedClasses(dataset, index, classes, label_values)


class MergedClasses(PointDataset):
    r"""The samples of :obj:`source`, whose class :obj:`i` becomes :obj:`index[i]`."""

    def __init__(
        self, source: PointDataset, index: list[int], classes: list[str], values: list[int]
    ) -> None:
        super().__init__(transform=source.transform)
        self._source = copy.copy(source)
        self._source.transform = None
        self._index = torch.tensor([*index, -1])  # An ignored point's -1 picks the last.
        self._names, self._groups, self._digests = source.names, source.groups, source.digests
        self.split, self.splits, self.up = source.split, source.splits, source.up
        self.classes, self._label_values = classes, values
        self._has_label_values, self.categories = source._has_label_values, source.categories
        if source.category_parts is not None:
            self.category_parts = [sorted({index[c] for c in p}) for p in source.category_parts]
        self.fingerprint = digest(source.fingerprint, index, classes, values)

    def get(self, idx: int) -> Data:
        data = self._source[idx]
        data.y = self._index[data.y]
        return data


def _members(name: str, listed: Any) -> Sequence[Member]:
    members: list[Any] = list(listed) if isinstance(listed, list | tuple | range) else [listed]
    valid = all(isinstance(m, str | Integral) and not isinstance(m, bool) for m in members)
    if not (name.strip() and members and valid):
        raise ValueError(
            f"'classes' has {name!r} for {listed!r}, but needs a new name for an old name or "
            "label value, or for a list of them"
        )
    return members


def _find(dataset: PointDataset, member: Member) -> list[int]:
    """The classes of that name, or else of that value. A number as a name hides the value."""
    names = [unicodedata.normalize("NFC", name) for name in dataset.classes]
    wanted = unicodedata.normalize("NFC", str(member))
    if wanted in names or not (_is_integer(member) and dataset._has_label_values):
        return [i for i, name in enumerate(names) if name == wanted]
    values = enumerate(dataset.label_values)
    return [i for i, value in values if value == int(member) and not _is_integer(names[i])]


def _is_integer(member: Member) -> bool:
    return re.fullmatch(r"-?\d+", str(member)) is not None


def _catalogue(dataset: PointDataset) -> str:
    shown = [
        f"{name!r} ({value})" if dataset._has_label_values and name != str(value) else repr(name)
        for name, value in zip(dataset.classes, dataset.label_values, strict=True)
    ]
    return ", ".join(shown[:60] + ["..."] * (len(shown) > 60)) or "it has none"
