import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_optional_counts
from pyg_spectral.datasets.base import TASKS
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.layout import assign_splits, find_entries, scan
from pyg_spectral.datasets.listing import lines
from pyg_spectral.datasets.samples import as_points, sample_seed, thin
from pyg_spectral.datasets.store import Sample
from pyg_spectral.io import natural_key, read


@dataclass(eq=False, repr=False)
class FolderDataset(FileDataset):
    r"""A folder of your own clouds or videos. A sample is a file or a folder of frames.

    ======================  ================================================================
    :obj:`task`             Layout
    ======================  ================================================================
    :obj:`classification`   :obj:`<split>/<class>/`, :obj:`<class>/<split>/`, :obj:`<class>/`
    :obj:`segmentation`     :obj:`<split>/`, or no folders; the files hold the labels
    :obj:`pretraining`      any; every file is a sample
    ======================  ================================================================

    :obj:`split="all"` gives every sample. Takes the arguments of :class:`FileDataset`, and:

    Args:
        task (str, optional): Decides the layout and the labels.
            (default: :obj:`"classification"`)
        num_points (int, optional): The points sampled from a mesh. Segmentation uses a mesh's
            vertices. (default: :obj:`8192`)
        max_points (int, optional): The most points kept of a cloud or frame.
            (default: :obj:`None`)
        ignore (sequence of int, optional): The label values of unlabelled points.
            (default: :obj:`(-1,)`)
        test_fraction (float, optional): The share of each class held out when the folder has no
            splits. (default: :obj:`0.2`, and :obj:`0` for pre-training)
        seed (int, optional): Seeds that split and the choice of points. (default: :obj:`0`)
        intrinsics (tuple, optional): For depth frames; see
            :func:`~pyg_spectral.io.read`. (default: :obj:`None`)
        depth_scale (float, optional): Likewise. (default: :obj:`None`)
    """

    _: KW_ONLY
    task: str = "classification"
    num_points: int = 8192
    max_points: int | None = None
    ignore: Sequence[int] | int = (-1,)
    test_fraction: float | None = None
    seed: int = 0
    intrinsics: tuple[float, float, float, float] | None = None
    depth_scale: float | None = None

    tasks = TASKS
    instructions = (
        "A folder for classification is laid out as <split>/<class>/, <class>/<split>/ or "
        "<class>/; one with per-point labels as <split>/ or without splits."
    )
    _view_options = ("ignore", "test_fraction")

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return folder.is_dir()

    def _locate(self, root: Path) -> Path:
        if not root.is_dir():
            raise FileNotFoundError(f"{root} is not a folder")
        return root

    def _prepare(self) -> None:
        check_choice("task", self.task, TASKS)
        check_optional_counts(num_points=self.num_points, max_points=self.max_points)
        fraction = self.test_fraction
        if fraction is None:
            fraction = 0 if self.task == "pretraining" else 0.2
        if not 0 <= fraction < 1:
            raise ValueError(f"test_fraction must be at least 0 and below 1, not {fraction}")
        found = find_entries(scan(self.folder), self.task)
        found = assign_splits(found, fraction, self.seed)
        self._entries = {self._name(entry.path): entry for entry in found}
        present = {entry.split for entry in found}
        self.splits = (*(s for s in ("train", "val", "test") if s in present), "all")
        labels = {entry.label for entry in found if entry.label}
        self.classes = sorted(labels, key=natural_key)

    def _parts(self) -> tuple[str, ...]:
        return ("all",)  # The splits must agree on classes and attributes.

    def _sources(self, part: str) -> list[Path]:
        return [entry.path for entry in self._entries.values()]

    def _files(self, source: Path) -> list[Path]:
        cameras = (folder / "intrinsics.json" for folder in source.parents[:4])  # As `read` looks.
        return [*super()._files(source), *filter(Path.is_file, cameras)]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        name = self._name(source)
        seed = sample_seed(self.seed, name)
        data = read(source, intrinsics=self.intrinsics, depth_scale=self.depth_scale)
        data = as_points(data, None if self.task == "segmentation" else self.num_points, seed)
        labels = data.pop("y", None)
        if self.task == "segmentation":
            if labels is None:
                raise ValueError(f"{source} has no per-point labels")
            # The classes are known only after the last file, so cache codes, not indices.
            values, data.y = labels.unique(return_inverse=True)
            known = notes.setdefault("values", [])
            known += [value for value in values.tolist() if value not in known]
            data.y = torch.tensor([known.index(value) for value in values.tolist()])[data.y]
        data = thin(data, self.max_points, seed)
        if (label := self._entries[name].label) is not None:
            data.y = torch.tensor([self.classes.index(label)])
        yield name, data

    def _arrange(self, notes: dict[str, Any]) -> None:
        splits = [self._entries[name].split for name in self._names]
        keep = [i for i, split in enumerate(splits) if self.split in (split, "all")]
        self._rows, self._names = [self._rows[i] for i in keep], [self._names[i] for i in keep]
        if self.task != "segmentation":
            return
        values = sorted(set(notes["values"]) - set(np.ravel(self.ignore).tolist()))
        if not values:
            raise ValueError(f"Every point in {self.folder} is unlabelled")
        self._label_values = values
        self._class_of = np.array([values.index(v) if v in values else -1 for v in notes["values"]])
        first = next(iter(self._entries.values())).path
        listings = [folder / "classes.txt" for folder in first.parents]
        listing = next((p for p in listings if p.is_relative_to(self.folder) and p.is_file()), None)
        self.classes = _class_names(listing, values) if listing else list(map(str, values))

    def _sample(self, idx: int) -> Data:
        data = super()._sample(idx)
        if self.task == "segmentation":
            data.y = torch.from_numpy(self._class_of[data.y.numpy()])
        return data


def _class_names(listing: Path, values: list[int]) -> list[str]:
    """Lines are `<value> <name>`, or names: one for each value found, or for each from 0."""
    rows = lines(listing)
    pairs = [match for row in rows if (match := re.fullmatch(r"(-?\d+)[\s,:]+(.+)", row))]
    if len(pairs) == len(rows):
        names = {int(pair[1]): pair[2] for pair in pairs}
    else:
        names = dict(
            zip(values, rows, strict=True) if len(rows) == len(values) else enumerate(rows)
        )
    if unnamed := [value for value in values if value not in names]:
        raise ValueError(
            f"{listing} does not name the labels {unnamed}: give it a line '<value> <name>' for "
            "each, or list them in the option ignore"
        )
    return [names[value] for value in values]
