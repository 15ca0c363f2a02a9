import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.files import FileDataset, check_labels
from pyg_spectral.datasets.listing import entries, holds, shards
from pyg_spectral.datasets.samples import make_sample, open_hdf5, read_hdf5
from pyg_spectral.datasets.store import Sample

_TABLE = {  # A category's synset and number of parts.
    "Airplane": ("02691156", 4),
    "Bag": ("02773838", 2),
    "Cap": ("02954340", 2),
    "Car": ("02958343", 4),
    "Chair": ("03001627", 4),
    "Earphone": ("03261776", 3),
    "Guitar": ("03467517", 3),
    "Knife": ("03624134", 2),
    "Lamp": ("03636649", 4),
    "Laptop": ("03642806", 2),
    "Motorbike": ("03790512", 6),
    "Mug": ("03797390", 2),
    "Pistol": ("03948459", 3),
    "Rocket": ("04099429", 3),
    "Skateboard": ("04225987", 3),
    "Table": ("04379243", 3),
}
CATEGORIES = tuple(_TABLE)
_CATEGORY_OF = {synset: i for i, (synset, _) in enumerate(_TABLE.values())}
_PARTS = [range(*ends) for ends in pairwise(accumulate((n for _, n in _TABLE.values()), initial=0))]


@dataclass(eq=False, repr=False)
class ShapeNetPart(FileDataset):
    r"""The part-labelled shapes from the "A Scalable Active Framework for Region Annotation in 3D
    Shape Collections" paper, as text with or without normals, or as HDF5.

    :obj:`y` is one of the 50 parts and :obj:`category` one of the 16 :obj:`categories`, whichever
    of them the folder holds. Takes the arguments of :class:`FileDataset`, and:

    Args:
        include (str or sequence of str, optional): The categories to keep, such as :obj:`"Cap"`.
            (default: all)

    Example:
        >>> import h5py, numpy as np
        >>> from pyg_spectral.datasets import ShapeNetPart
        >>> with h5py.File("ply_data_test0.h5", "w") as file:
        ...     file.update(data=np.random.rand(1, 2, 3), label=[[2]], pid=[[6, 7]])
        >>> shapes = ShapeNetPart(".", "test")
        >>> [shapes.classes[part] for part in shapes[0].y]
        ['Cap 1', 'Cap 2']
    """

    _: KW_ONLY
    include: Sequence[str] | str | None = None

    up = "y"
    splits = ("train", "val", "trainval", "test")
    tasks = ("segmentation",)
    instructions = (
        "ShapeNetPart comes under ShapeNet's terms. Unpack https://shapenet.cs.stanford.edu/media/"
        "shapenetcore_partanno_segmentation_benchmark_v0_normal.zip, giving train_test_split/"
        "shuffled_{train,val,test}_file_list.json and <synset>/<id>.txt. The releases with "
        "<synset>/{points,points_label}/ and with ply_data_{train,val,test}N.h5 work too."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        for path in entries(folder, "ply_data_*.h5"):  # ModelNet's files have the same names.
            with suppress(OSError), open_hdf5(path) as file:
                return "pid" in file
        return holds(folder, "synsetoffset2category.txt", "train_test_split/shuffled_*.json")

    def _prepare(self) -> None:
        self.categories = list(CATEGORIES)
        self.category_parts = [list(parts) for parts in _PARTS]
        self.classes = [f"{name} {i + 1}" for name, (_, n) in _TABLE.items() for i in range(n)]
        include = [self.include] if isinstance(self.include, str) else self.include or CATEGORIES
        for name in include:
            check_choice("include", name.capitalize(), CATEGORIES)
        self._included = {CATEGORIES.index(name.capitalize()) for name in include}

    def _sources(self, part: str) -> list[Path]:
        if holds(self.folder, "ply_data_*.h5"):
            return shards(self.folder, f"{part}_hdf5_file_list.txt", f"ply_data_{part}*.h5")
        listing = self.folder / "train_test_split" / f"shuffled_{part}_file_list.json"
        try:
            shapes = sorted({tuple(e.split("/")[-2:]) for e in json.loads(listing.read_bytes())})
            shapes = [(s, shape) for s, shape in shapes if _CATEGORY_OF[s] in self._included]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{listing} is not a list of '<prefix>/<synset>/<id>'") from error
        form = "{}/points/{}.pts" if holds(self.folder, "*/points") else "{}/{}.txt"
        return [self.folder / form.format(*shape) for shape in shapes]

    def _files(self, source: Path) -> list[Path]:
        if source.suffix == ".pts":
            return [source, source.parent.with_name("points_label") / f"{source.stem}.seg"]
        return [source]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        for name, points, labels, category in self._shapes(source):
            if len(labels) != len(points):
                raise ValueError(f"{len(labels)} labels for {len(points)} points")
            if category in self._included:
                data = make_sample(points[:, :3], normal=points[:, 3:], y=labels, category=category)
                yield name, check_labels(data, _PARTS[category])

    def _shapes(self, source: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
        if source.suffix == ".h5":
            for i, (pos, labels, category) in enumerate(read_hdf5(source, "data", "pid", "label")):
                yield f"{source.stem}/{i}", pos, labels, category.item()
            return
        synset = source.relative_to(self.folder).parts[0]
        category, points = _CATEGORY_OF[synset], np.loadtxt(source, ndmin=2)
        if source.suffix == ".pts":  # Its labels count from 1 within the category.
            labels = np.loadtxt(self._files(source)[1], ndmin=1) - 1 + _PARTS[category].start
        else:
            points, labels = points[:, :-1], points[:, -1]
        yield f"{synset}/{source.stem}", points, labels, category
