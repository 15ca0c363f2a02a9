from collections.abc import Sequence
from typing import TypeVar

from torch_geometric.data import Dataset

from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.listing import as_text
from pyg_spectral.progress import progress

T = TypeVar("T")

TASKS = ("classification", "segmentation", "pretraining")


class PointDataset(Dataset):
    r"""The base class of data sets of point clouds and point videos.

    A sample is a :class:`~torch_geometric.data.Data` with float32 :obj:`pos` in the set's own
    units. :obj:`y` holds one class index, or one per point with :obj:`-1` for ignored points, and
    is absent without labels. :obj:`time`, :obj:`rgb`, :obj:`normal`, :obj:`x`, :obj:`origin` and
    :obj:`category` are present in all samples or in none.

    Attributes:
        classes (list[str]): The class names, the same for every split.
        up (str or None): The axis that points up: :obj:`"y"`, :obj:`"-y"` or :obj:`"z"`.
        splits (tuple[str, ...]): The values that :obj:`split` may take.
        fingerprint (str): Identifies the settings and the files' contents. It survives moving,
            copying or touching the files.
        categories (list[str] or None): The object categories of a part segmentation set.
        category_parts (list[list[int]] or None): The classes that each category may have.

    Example:
        >>> from pyg_spectral.datasets import open_dataset
        >>> shapes = open_dataset("procedural:shapes", size=8)
        >>> shapes[7:].names, len(set(shapes.digests))
        (['table_0007'], 8)
    """

    split: str
    classes: list[str]
    fingerprint: str
    up: str | None = None
    splits: tuple[str, ...] = ("train", "test")
    categories: list[str] | None = None
    category_parts: list[list[int]] | None = None

    _names: list[str]
    _groups: list[int] | None = None
    _digests: list[str] | None = None
    _label_values: list[int] | None = None
    _has_label_values = True  # Not where the files give only names, and values are positions.

    # PyG would take an option called `download` for its hook of that name.
    has_download = False

    @property
    def num_classes(self) -> int:
        r"""The number of classes."""
        return len(self.classes)

    @property
    def label_values(self) -> list[int]:
        r"""The value that stands for each class in the user's files."""
        return self._label_values or list(range(self.num_classes))

    @property
    def names(self) -> list[str]:
        r"""The name of each sample."""
        return list(map(as_text, self._selected(self._names)))

    @property
    def digests(self) -> list[str]:
        r"""The :func:`point_digest` of each sample as it was read, before any sampling."""
        if self._digests is None:
            rows = progress(range(self.len()), "Identifying samples", unit="sample")
            self._digests = [point_digest(self.get(row)) for row in rows]
        return self._selected(self._digests)

    @property
    def listing_fingerprint(self) -> str:
        r"""Identifies the settings and the files' names and sizes, as runs of version 0.1 do."""
        return self.fingerprint

    @property
    def groups(self) -> list[int] | None:
        r"""The group of each sample, such as its subject. Hold out whole groups only."""
        return None if self._groups is None else self._selected(self._groups)

    def len(self) -> int:
        return len(self._names)

    def _idle_options(self) -> dict[str, str]:
        """The options whose values can have no effect on these data, with the reason."""
        return {}

    def _selected(self, values: Sequence[T]) -> list[T]:
        return [values[i] for i in self.indices()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)}, split={self.split!r})"


def number_groups(keys: Sequence[str]) -> list[int]:
    numbers = {key: i for i, key in enumerate(sorted(set(keys)))}
    return [numbers[key] for key in keys]
