import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.base import number_groups
from pyg_spectral.datasets.files import FileDataset, check_labels
from pyg_spectral.datasets.listing import entries, holds, lines, shards
from pyg_spectral.datasets.samples import make_sample, open_hdf5, read_hdf5
from pyg_spectral.datasets.store import Sample
from pyg_spectral.notices import warn

# fmt: off
ELEMENTS = (
    "ceiling", "floor", "wall", "beam", "column", "window", "door", "table", "chair", "sofa",
    "bookcase", "board", "clutter",
)
# fmt: on
ROOM_COUNTS = {1: 44, 2: 40, 3: 23, 4: 49, 5: 68, 6: 48}
_LAYOUTS = {
    "pointcept": "Area_[1-6]/*/coord.npy",
    "raw": "Area_[1-6]/*/Annotations",
    "npy": "Area_[1-6]_*.npy",
    "hdf5": "ply_data_all_*.h5",
}
_TEXT = bytes(range(32, 127)) + b"\t\r\n"
_DAMAGE = re.compile(b"[^%s]" % re.escape(_TEXT))


@dataclass(eq=False, repr=False)
class S3DIS(FileDataset):
    r"""The indoor scans from the "3D Semantic Parsing of Large-Scale Indoor Spaces" paper: raw,
    as one :obj:`.npy` file a room, as HDF5 blocks, or in Pointcept's layout.

    A sample is a room. With HDF5 it is a block, and :obj:`groups` holds the rooms. Takes the
    arguments of :class:`FileDataset`, and:

    Args:
        test_area (int, optional): The area, from 1 to 6, that is the test split.
            (default: :obj:`5`)

    Example:
        >>> import numpy as np
        >>> from pyg_spectral.datasets import S3DIS
        >>> for i in range(23):  # Rows of x, y, z, red, green, blue and label.
        ...     np.save(f"Area_3_office_{i + 1}.npy", [[i, 0, 0, 255, 0, 0, 1]])
        >>> rooms = S3DIS(".", "test", test_area=3)
        >>> rooms.names[0], rooms.classes[rooms[0].y]
        ('Area_3_office_1', 'floor')
    """

    _: KW_ONLY
    test_area: int = 5

    up = "z"
    tasks = ("segmentation",)
    instructions = (
        "Accept the S3DIS licence at https://goo.gl/forms/4SoGp4KtH1jfRqEj2 and unpack "
        "Stanford3dDataset_v1.2_Aligned_Version, giving Area_N/<room>/Annotations/<class>_<n>.txt. "
        "Area_N_<room>.npy files, indoor3d_sem_seg_hdf5_data and Pointcept's "
        "Area_N/<room>/{coord,color,segment}.npy work too."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return holds(folder, *_LAYOUTS.values())

    def _prepare(self) -> None:
        check_choice("test_area", self.test_area, tuple(ROOM_COUNTS))
        self.classes = list(ELEMENTS)
        self._layout = next(k for k, pattern in _LAYOUTS.items() if holds(self.folder, pattern))
        self._areas = [a for a in ROOM_COUNTS if (a == self.test_area) == (self.split == "test")]

    def _sources(self, part: str) -> list[Path]:
        if self._layout == "hdf5":
            return self._shards()
        found = entries(self.folder, _LAYOUTS["npy"] if self._layout == "npy" else "Area_[1-6]/*/")
        rooms = (path for path in found if self._layout == "npy" or path.is_dir())
        return [room for room in rooms if _area(self._name(room)) in self._areas]

    def _files(self, source: Path) -> list[Path]:
        if self._layout == "raw":
            objects = entries(source / "Annotations", "*.txt")
            if not objects:
                raise FileNotFoundError(f"{source} has no annotations")
            return [path for path in objects if not re.search(r" \(\d+\)$", path.stem)]
        if self._layout == "pointcept":
            required = [source / f"{key}.npy" for key in ("coord", "color", "segment")]
            return required + entries(source, "normal.npy")
        return [source, self.folder / "room_filelist.txt"] if self._layout == "hdf5" else [source]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        if self._layout == "hdf5":
            yield from self._blocks(source)
        else:
            name = self._name(source).removesuffix(".npy").replace("/", "_")
            yield name, check_labels(self._room(source), range(-1, len(ELEMENTS)))

    def _room(self, source: Path) -> Data:
        if self._layout == "pointcept":
            pos, rgb, y, *normal = map(np.load, self._files(source))
            return make_sample(pos, rgb=rgb / 255, y=y, normal=normal[0] if normal else None)
        if self._layout == "npy":
            rows = np.load(source)
        else:
            rows = np.concatenate([_read_object(path) for path in self._files(source)])
        return make_sample(rows[:, :3], rgb=rows[:, 3:6] / 255, y=rows[:, 6])

    def _shards(self) -> list[Path]:
        return shards(self.folder, "all_files.txt", _LAYOUTS["hdf5"])

    def _blocks(self, source: Path) -> Iterator[Sample]:
        files, rooms = self._shards(), lines(self.folder / "room_filelist.txt")
        start = sum(map(_count_blocks, files[: files.index(source)]))
        blocks = read_hdf5(source, "data", "label")
        end = start + len(blocks)
        if end > len(rooms) or (source == files[-1] and end < len(rooms)):
            raise ValueError(f"room_filelist.txt lists {len(rooms)} blocks; the files do not match")
        for i, (rows, labels) in enumerate(blocks, start):
            if _area(rooms[i]) in self._areas:
                data = make_sample(rows[:, :3], rgb=rows[:, 3:6], y=labels)
                yield f"{rooms[i]}/{i}", check_labels(data, range(len(ELEMENTS)))

    def _arrange(self, notes: dict[str, Any]) -> None:
        found = Counter(map(_area, set(map(_room_name, self._names))))
        counts = {a: f"Area {a} has {found[a]} of {ROOM_COUNTS[a]} rooms" for a in self._areas}
        if extra := [text for a, text in counts.items() if found[a] > ROOM_COUNTS[a]]:
            raise ValueError(f"{self.folder} holds more rooms than S3DIS: {'; '.join(extra)}")
        if short := [text for a, text in counts.items() if found[a] < ROOM_COUNTS[a]]:
            warn(f"{self.folder} is incomplete: {'; '.join(short)}")

    def _group(self, names: list[str]) -> list[int] | None:
        return number_groups(list(map(_room_name, names))) if self._layout == "hdf5" else None


def _area(name: str) -> int:
    return int(name[len("Area_")])


def _room_name(name: str) -> str:
    return name.partition("/")[0]


def _count_blocks(path: Path) -> int:
    with open_hdf5(path) as file:
        return len(file["label"])


def _read_object(path: Path) -> np.ndarray:
    """The rows of an annotation file, with its class as a seventh column."""
    text = path.read_bytes()
    if text.translate(None, _TEXT):
        rows = text.split(b"\n")
        text = b"\n".join(_repaired(row, path, number) for number, row in enumerate(rows, 1))
    try:
        points = np.loadtxt(io.BytesIO(text), ndmin=2, usecols=range(6))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    element = path.stem.partition("_")[0]
    label = ELEMENTS.index(element if element in ELEMENTS else "clutter")
    return np.column_stack([points, np.full(len(points), label)])


def _repaired(row: bytes, path: Path, number: int) -> bytes:
    """In the releases' damaged lines, a stray byte stands for either a digit or a separator."""
    if not _DAMAGE.search(row):
        return row
    for filler in (b"0", b" "):
        if len((repaired := _DAMAGE.sub(filler, row)).split()) == 6:
            warn(f"{path}, line {number}: repaired a stray byte in memory")
            return repaired
    raise ValueError(f"{path}, line {number} is damaged beyond repair")
