from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_optional_counts
from pyg_spectral.datasets.base import TASKS
from pyg_spectral.datasets.class_names import read_class_names
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.layout import Entry, find_entries
from pyg_spectral.datasets.listing import as_text
from pyg_spectral.datasets.samples import as_points, sample_seed, thin
from pyg_spectral.datasets.splitting import assign_splits, join_groups
from pyg_spectral.datasets.store import Sample
from pyg_spectral.io import natural_key, read, source_files
from pyg_spectral.notices import warn


@dataclass(eq=False, repr=False)
class FolderDataset(FileDataset):
    r"""A folder of your own clouds or videos. A sample is a file, a scene folder or a folder of
    frames.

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
        features (sequence of str, optional): The columns that make up :obj:`x`; likewise.
            (default: :obj:`None`)
        columns (sequence of str or dict, optional): What the files' columns are; likewise.
            (default: :obj:`None`)
        group_copies (bool, optional): Whether samples with the same points stay on one side of
            the seeded split, and share a group. (default: :obj:`True`)

    Example:
        >>> import numpy as np
        >>> from pathlib import Path
        >>> from pyg_spectral.datasets import FolderDataset
        >>> for i, name in enumerate(5 * ["bolt", "nut"]):
        ...     Path("parts", name).mkdir(parents=True, exist_ok=True)
        ...     np.save(f"parts/{name}/{i}.npy", np.random.default_rng(i).random((8, 3)))
        >>> train = FolderDataset("parts")
        >>> len(train), train.classes
        (8, ['bolt', 'nut'])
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
    features: Sequence[str] | None = None
    columns: Sequence[str] | Mapping[str, str | None] | None = None
    group_copies: bool = True

    tasks = TASKS
    instructions = (
        "A folder for classification is laid out as <split>/<class>/, <class>/<split>/ or "
        "<class>/; one with per-point labels as <split>/ or without splits."
    )
    _view_options = ("ignore", "test_fraction", "group_copies")
    _later_options = ("features", "columns", "group_copies")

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
        if not all(isinstance(value, int) for value in np.ravel(self.ignore).tolist()):
            raise ValueError(f"'ignore' takes label values, such as [0, 1], not {self.ignore!r}")
        self._fraction, self._entries = fraction, self._find_entries()
        present = {entry.split or "train" for entry in self._entries}
        self._set_splits(present | {"test"} if self._is_seeded() else present)
        self.classes = []  # Labels are not cached, so that changing one rereads no file.

    def _find_entries(self) -> list[Entry]:
        return find_entries(self.folder, self.task)

    def _is_seeded(self) -> bool:
        return self._fraction > 0 and any(entry.split is None for entry in self._entries)

    def _set_splits(self, present: set[str]) -> None:
        self.splits = (*(s for s in ("train", "val", "test") if s in present), "all")

    def _idle_options(self) -> dict[str, str]:
        idle = {}
        if self.test_fraction and not self._is_seeded():
            idle["test_fraction"] = "it has splits of its own"
        if self.task != "segmentation" and np.ravel(self.ignore).tolist() != [-1]:
            idle["ignore"] = f"{self.task} uses no per-point labels"
        if not self._samples_meshes:
            idle["num_points"] = "no mesh is sampled (max_points thins clouds)"
        if self.up != "-y":
            given = (
                name for name in ("intrinsics", "depth_scale") if getattr(self, name) is not None
            )
            idle |= dict.fromkeys(given, "it holds no depth frames")
        return idle

    def _parts(self) -> tuple[str, ...]:
        return ("all",)  # The splits must agree on classes and attributes.

    def _sources(self, part: str) -> list[Path]:
        return [entry.path for entry in self._entries]

    def _files(self, source: Path) -> list[Path]:
        cameras = (folder / "intrinsics.json" for folder in source.parents[:4])
        return [*super()._files(source), *filter(Path.is_file, cameras)]

    def _dependencies(self, source: Path) -> list[Path]:
        return source_files(source)

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        name = self._name(source) or "."
        seed = sample_seed(self.seed, name)
        options = ("features", "columns", "intrinsics", "depth_scale")
        whole = read(source, **{option: getattr(self, option) for option in options})
        if "up" in whole:
            notes.setdefault("up", {}).setdefault(whole.up, name)
        if is_sampled := "face" in whole and self.task != "segmentation":
            notes["meshes"] = True
        data = as_points(whole, self.num_points if is_sampled else None, seed)
        labels = data.pop("y", None)
        if self.task == "segmentation":
            if labels is None:
                raise ValueError(f"{source} has no per-point labels")
            # The classes are known only after the last file, so cache codes, not indices.
            values, data.y = labels.unique(return_inverse=True)
            known = notes.setdefault("values", [])
            known += sorted(set(values.tolist()).difference(known))
            codes = {value: code for code, value in enumerate(known)}
            data.y = torch.tensor([codes[value] for value in values.tolist()])[data.y]
        data = thin(data, self.max_points, seed)
        data.digest = point_digest(whole)
        yield name, data

    def _arrange(self, notes: dict[str, Any]) -> None:
        self._samples_meshes = "meshes" in notes
        self._set_up(notes.get("up", {}))
        if self.task == "segmentation":
            self._set_point_classes(notes["values"])
        elif self.task == "classification":
            labels = [as_text(entry.label or "") for entry in self._entries]
            self.classes, self._has_label_values = sorted(set(labels), key=natural_key), False
            index = {name: i for i, name in enumerate(self.classes)}
            self._class_of = np.array([index[label] for label in labels])
        self._choose_split()

    def _set_up(self, examples: dict[str, str]) -> None:
        if len(examples) > 1:
            found = " and ".join(f"{name} has {up} up" for up, name in examples.items())
            raise ValueError(f"In {self._place()}, {found}: save all samples in the same axes")
        self.up = next(iter(examples), None)

    def _set_point_classes(self, found: list[int]) -> None:
        values = sorted(set(found) - set(np.ravel(self.ignore).tolist()))
        if not values:
            raise ValueError(f"Every point in {self._place()} is unlabelled")
        self._label_values = values
        index = {value: i for i, value in enumerate(values)}
        self._class_of = np.array([index.get(value, -1) for value in found])
        above = [f for f in self._entries[0].path.parents if f.is_relative_to(self.folder)]
        listings = (folder / "classes.txt" for folder in (*above, self.folder))
        listing = next(filter(Path.is_file, listings), None)
        self.classes = read_class_names(listing, values) if listing else list(map(str, values))

    def _choose_split(self) -> None:
        contents = self.digests if self.group_copies else self._names
        self._groups = join_groups(self._entries, contents)
        splits = assign_splits(self._entries, self._groups, self._fraction, self.seed)
        self._set_splits(set(splits))
        if self.split not in self.splits:
            raise ValueError(
                f"{self._place()} has no test split, and none can be held out: that needs a class "
                "with two samples that are neither copies nor in one group. Give it more samples, "
                "or splits of its own"
            )
        if self._is_seeded():
            self._report_contradictions(contents)
        self._keep([i for i, split in enumerate(splits) if self.split in (split, "all")])
        if len(set(self._groups)) == len(self._groups) and not self._entries[0].group:
            self._groups = None

    def _report_contradictions(self, contents: list[str]) -> None:
        first: dict[str, Entry] = {}
        pairs = [(first.setdefault(c, e), e) for c, e in zip(contents, self._entries, strict=True)]
        if odd := [(a.path, b.path) for a, b in pairs if a.label != b.label]:
            more = f", as do {len(odd) - 1} more" if len(odd) > 1 else ""
            warn(
                f"{odd[0][0]} and {odd[0][1]} hold the same points under two classes{more}. Each "
                "keeps its class, and they stay on one side of the split"
            )

    def _arrangement(self) -> list[object]:
        labels = None if self.task == "pretraining" else self._class_of.tolist()
        return [*super()._arrangement(), labels]

    def _sample(self, idx: int) -> Data:
        data = super()._sample(idx)
        if self.task == "segmentation":
            data.y = torch.from_numpy(self._class_of[data.y.numpy()])
        elif self.task == "classification":
            data.y = torch.tensor([self._class_of[self._rows[idx][1]]])
        return data
