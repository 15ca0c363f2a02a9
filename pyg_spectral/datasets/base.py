from collections.abc import Sequence
from typing import TypeVar

from torch_geometric.data import Dataset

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
        fingerprint (str): Identifies the settings and the files' relative names and sizes. It
            survives moving or copying the folder.
        categories (list[str] or None): The object categories of a part segmentation set.
        category_parts (list[list[int]] or None): The classes that each category may have.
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
    _label_values: list[int] | None = None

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
        return self._selected(self._names)

    @property
    def groups(self) -> list[int] | None:
        r"""The group of each sample, such as its subject. Hold out whole groups only."""
        return None if self._groups is None else self._selected(self._groups)

    def len(self) -> int:
        return len(self._names)

    def _selected(self, values: Sequence[T]) -> list[T]:
        return [values[i] for i in self.indices()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)}, split={self.split!r})"


def number_groups(keys: Sequence[str]) -> list[int]:
    numbers = {key: i for i, key in enumerate(sorted(set(keys)))}
    return [numbers[key] for key in keys]
