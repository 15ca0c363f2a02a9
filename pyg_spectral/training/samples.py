"""Any data set, as training and scoring see it."""

import copy
import hashlib
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from pyg_spectral.datasets import PointDataset, point_digest
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.progress import progress
from pyg_spectral.transforms.activity import Span
from pyg_spectral.transforms.randomness import drawing_from
from pyg_spectral.transforms.repetitions import during

# Samples with nothing else are known by their points, as the same cloud in a file would be.
_OF_A_CLOUD = {
    "pos",
    "time",
    "face",
    "origin",
    "valid",
    "up",
    "unit",
    "rgb",
    "normal",
    "category",
    "y",
}


@contextmanager
def seeded(*key: int) -> Iterator[np.random.Generator]:
    """Seeds our transforms, and the three global generators of PyG's, which are then restored."""
    stream = np.random.default_rng(key)
    seed = int(stream.integers(1 << 32))
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        with drawing_from(stream):
            yield stream
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _hash(items: Iterable[tuple[str, Any]]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for key, value in sorted(items, key=lambda item: item[0]):
        if isinstance(value, Tensor):
            value = value.detach().cpu()
            value = value.to_sparse().coalesce() if value.layout != torch.strided else value
            for part in (value.indices(), value.values()) if value.is_sparse else [value]:
                digest.update(f"{key} {list(part.shape)}".encode())
                digest.update(part.flatten().contiguous().view(torch.uint8).numpy())
        elif isinstance(value, np.ndarray | int | float | str):
            digest.update(key.encode() + np.asarray(value).tobytes())
    return digest.hexdigest()


def _untransformed(source: Any, row: int) -> Any:
    return source.get(source.indices()[row]) if isinstance(source, Dataset) else source[row]


class Repetition(NamedTuple):
    span: Span
    digest: str


class Samples:
    """Some rows of a data set or a list. Outside a graph's ``mask``, labels count nowhere."""

    def __init__(self, source: Any, mask: str | None = None) -> None:
        if isinstance(source, Data):
            source = [source]
        if not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
            raise ValueError(f"Expected a data set or a list of Data, not {type(source).__name__}")
        self.source, self.mask = source, mask
        self.rows: Sequence[int] = range(len(source))
        self.parts: list[Repetition] | None = None  # For each row, if recordings are split.

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Data]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Data:
        """The same at every call, even through a random transform."""
        with seeded(2, self.rows[index]):
            return self.draw(index)

    def draw(self, index: int) -> Data:
        if not isinstance(data := self.source[self.rows[index]], Data):
            raise ValueError(f"A sample must be a Data, not {type(data).__name__}")
        if self.mask and "train_mask" in data:
            if data.get(self.mask) is None or data[self.mask].shape != data.y.shape[:1]:
                raise ValueError(f"The graph has a train_mask, so it needs a 1-D {self.mask}")
            data = copy.copy(data)
            data.y = data.y.flatten().where(data[self.mask].bool(), -1)
        return data if self.parts is None else next(during(data, [self.parts[index].span]))

    def select(self, indices: Iterable[int]) -> "Samples":
        chosen, indices = copy.copy(self), list(indices)
        chosen.rows = [self.rows[index] for index in indices]
        chosen.parts = self.parts and [self.parts[index] for index in indices]
        return chosen

    def repetitions(self, pipeline: Pipeline | None) -> "Samples":
        """Each repetition as a sample, if the model wants that."""
        if pipeline is None or not pipeline.steps.repetitions or self.parts is not None:
            return self
        indices, parts = list[int](), list[Repetition]()
        for index, data in enumerate(progress(self, "Finding pauses", unit="sample")):
            spans = pipeline.spans(data)
            indices += [index] * len(spans)
            parts += map(Repetition, spans, map(point_digest, during(data, spans)))
        split = self.select(indices)
        split.parts = parts
        return split

    @property
    def transforms(self) -> str | None:
        """The data set's own transforms as text."""
        owner = getattr(self.source, "dataset", self.source)  # Of a torch Subset.
        found = [getattr(owner, name, None) for name in ("pre_transform", "transform")]
        text = " and ".join(repr(transform) for transform in found if transform is not None)
        return " ".join(re.sub(r" at 0x\w+", "", text).split()) or None

    def _stored(self, row: int) -> Data:
        source: Any = self.source
        while isinstance(source, torch.utils.data.Subset):
            source, row = source.dataset, source.indices[row]
        with seeded(2, int(row)):
            data = _untransformed(source, row)
        if not isinstance(data, Data):
            raise ValueError(f"A sample must be a Data, not {type(data).__name__}")
        return data

    def _identify(self, data: Data) -> tuple[str, str]:
        whole = _hash(data.to_dict().items())
        if set(data.keys()) <= _OF_A_CLOUD and getattr(data.pos, "shape", ())[1:] == (3,):
            return point_digest(data), whole
        kept = [(k, x) for k, x in data.to_dict().items() if k != "y" and not k.endswith("_mask")]
        return _hash([*kept, ("mask", data.get(self.mask) if self.mask else None)]), whole

    @cached_property
    def _identities(self) -> tuple[list[str], str]:
        if isinstance(self.source, PointDataset):
            return self.source.digests, self.source.fingerprint
        rows = progress(range(len(self.source)), "Identifying samples", unit="sample")
        pairs = [self._identify(self._stored(row)) for row in rows]
        return [own for own, _ in pairs], _hash([("all", " ".join(whole for _, whole in pairs))])

    @property
    def digests(self) -> list[str]:
        """Each sample's content before any transform, whatever its labels."""
        known = self._identities[0]
        return [known[row] for row in self.rows]

    @property
    def fingerprint(self) -> str:
        return self._identities[1]

    @property
    def all_digests(self) -> set[str]:
        """A repetition is known by its recording's digest and by its own."""
        return {*self.digests, *(part.digest for part in self.parts or ())}

    def without(self, digests: set[str]) -> "Samples":
        own = [part.digest for part in self.parts] if self.parts else self.digests
        pairs = zip(self.digests, own, strict=True)
        return self.select(i for i, pair in enumerate(pairs) if digests.isdisjoint(pair))


class Sets(NamedTuple):
    train: Samples
    validation: Samples | None
    test: Samples | None

    @staticmethod
    def of(train: Any, validation: Any, test: Any) -> "Sets":
        return Sets(
            Samples(train, "train_mask"),
            None if validation is None else Samples(validation, "val_mask"),
            None if test is None else Samples(test, "test_mask"),
        )
