import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from pyg_spectral.arguments import check_choice, check_optional_counts
from pyg_spectral.datasets.download import download_folder
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.listing import entries, holds, lines, shards, subfolders
from pyg_spectral.datasets.samples import (
    as_points,
    in_file_coordinates,
    make_sample,
    read_hdf5,
    sample_seed,
)
from pyg_spectral.datasets.store import Sample
from pyg_spectral.io import load_restricted_pickle, read
from pyg_spectral.progress import progress

# fmt: off
MODELNET10 = (
    "bathtub", "bed", "chair", "desk", "dresser", "monitor", "night_stand", "sofa", "table",
    "toilet",
)
MODELNET40 = (
    "airplane", "bathtub", "bed", "bench", "bookshelf", "bottle", "bowl", "car", "chair", "cone",
    "cup", "curtain", "desk", "door", "dresser", "flower_pot", "glass_box", "guitar", "keyboard",
    "lamp", "laptop", "mantel", "monitor", "night_stand", "person", "piano", "plant", "radio",
    "range_hood", "sink", "sofa", "stairs", "stool", "table", "tent", "toilet", "tv_stand", "vase",
    "wardrobe", "xbox",
)
# fmt: on


@dataclass(eq=False, repr=False)
class ModelNet(FileDataset):
    r"""The ModelNet10 and ModelNet40 shapes from the `"3D ShapeNets: A Deep Representation for
    Volumetric Shapes" <https://arxiv.org/abs/1406.5670>`_ paper, as HDF5, resampled text,
    Point-BERT's :obj:`.dat` files or raw OFF meshes.

    Takes the arguments of :class:`FileDataset`, and:

    Args:
        variant (int, optional): :obj:`10` keeps ModelNet10's classes; :obj:`40` keeps all that
            the folder has. (default: :obj:`40`)
        num_points (int, optional): The points sampled from a mesh, and the most that are kept of
            a stored cloud. (default: :obj:`8192`)
        seed (int, optional): Seeds the sampling of meshes. (default: :obj:`0`)
        download (bool, optional): Whether to fetch the raw meshes into :obj:`root` unless they
            are there. (default: :obj:`False`)

    Example:
        >>> import h5py, numpy as np
        >>> from pyg_spectral.datasets import ModelNet
        >>> with h5py.File("ply_data_test0.h5", "w") as file:
        ...     file.update(data=np.random.rand(1, 32, 3), label=[[8]])
        >>> shapes = ModelNet(".", "test", num_points=16)
        >>> shapes.classes[shapes[0].y], len(shapes[0].pos)
        ('chair', 16)
    """

    _: KW_ONLY
    variant: int = 40
    num_points: int = 8192
    seed: int = 0
    download: bool = False

    urls: ClassVar[dict[int, str]] = {
        10: "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        40: "http://modelnet.cs.princeton.edu/ModelNet40.zip",
    }
    instructions = (
        "ModelNet needs no registration: set the option download=True, or unpack "
        f"{urls[40]} or {urls[10]} there, giving <class>/{{train,test}}/<class>_0001.off. "
        "The folders modelnet40_ply_hdf5_2048 (ply_data_{train,test}N.h5) and "
        "modelnet40_normal_resampled (modelnet40_{shape_names,train,test}.txt with "
        "<class>/<class>_0001.txt or Point-BERT's .dat files) work too."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return _layout(folder) is not None

    def _locate(self, root: Path) -> Path:
        check_choice("variant", self.variant, (10, 40))
        check_optional_counts(num_points=self.num_points)
        if self.recognises(root):
            return root
        # A data root may hold both variants.
        named = [f for f in subfolders(root) if str(self.variant) in f.name and self.recognises(f)]
        if len(named) == 1:
            root = named[0]
        elif self.download and not named:
            root /= f"ModelNet{self.variant}"
            download_folder(self.urls[self.variant], root)
        return super()._locate(root)

    def _prepare(self) -> None:
        self._layout = _layout(self.folder)
        self.up = "z" if self._layout == "meshes" else "y"
        stems = [f"modelnet{n}" for n in (self.variant, 40, 10)]
        self._stem = next((s for s in stems if holds(self.folder, f"{s}_t*")), stems[0])
        listing = self.folder / (
            "shape_names.txt" if self._layout == "hdf5" else f"{self._stem}_shape_names.txt"
        )
        if self._layout == "meshes":
            self._stored_classes = [folder.name for folder in subfolders(self.folder)]
        elif listing.is_file():
            self._stored_classes = lines(listing)
        else:
            ten = self._layout == "resampled" and self._stem == "modelnet10"
            self._stored_classes = list(MODELNET10 if ten else MODELNET40)
        self.classes = [c for c in self._stored_classes if self.variant == 40 or c in MODELNET10]

    def _sources(self, part: str) -> list[Path]:
        if self._layout == "hdf5":
            return shards(self.folder, f"{part}_files.txt", f"ply_data_{part}*.h5")
        if self._layout == "meshes":
            return [f for c in self.classes for f in entries(self.folder / c / part, "*.off")]
        if pickled := entries(self.folder, f"{self._stem}_{part}_*pts*.dat"):
            return [max(pickled, key=lambda path: path.stat().st_size)]
        shapes = lines(self.folder / f"{self._stem}_{part}.txt")
        paths = [self.folder / shape.rpartition("_")[0] / f"{shape}.txt" for shape in shapes]
        return [path for path in paths if path.parent.name in self.classes]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        if source.suffix == ".off":
            seed = sample_seed(self.seed, source.stem)
            mesh = read(source)
            data = in_file_coordinates(as_points(mesh, self.num_points, seed))
            data.digest = point_digest(mesh)
            data.y = torch.tensor([self.classes.index(source.parent.parent.name)])
            yield source.stem, data
            return
        for name, points, label in self._clouds(source):
            if label in self.classes:
                pos, normal = np.hsplit(points[: self.num_points], [3])
                data = make_sample(pos, normal=normal, y=self.classes.index(label))
                data.digest = point_digest(make_sample(points[:, :3]))
                yield name, data

    def _clouds(self, source: Path) -> Iterator[tuple[str, np.ndarray, str]]:
        """The name, rows (xyz, then any normal) and class of each cloud in a file."""
        if source.suffix == ".txt":
            yield source.stem, np.loadtxt(source, delimiter=",", ndmin=2), source.parent.name
            return
        clouds: Iterable[tuple[np.ndarray, np.ndarray]]
        if source.suffix == ".h5":
            rows = read_hdf5(source, "data", "label", optional="normal")
            clouds = ((p if n is None else np.hstack([p, n]), label) for p, label, n in rows)
        else:
            with source.open("rb") as file:
                pairs = list(zip(*load_restricted_pickle(file), strict=True))
            clouds = progress(pairs, f"Reading {source.name}", unit="shape")
        for i, (points, label) in enumerate(clouds):
            yield f"{source.stem}/{i}", points, self._stored_classes[np.asarray(label).item()]


def _layout(folder: Path) -> str | None:
    if holds(folder, "ply_data_train*.h5", "ply_data_test*.h5"):
        return "hdf5"
    if holds(folder, "modelnet[14]0_shape_names.txt", "modelnet[14]0_t*.txt", "modelnet*pts*.dat"):
        return "resampled"
    # A user's own folder may have the same shape, but need not be z-up.
    if all(child.name in MODELNET40 for child in subfolders(folder)):
        names = [path.name for path in folder.glob("*/t*/[!.]*")]
        if names and all(re.fullmatch(r"[a-z_]+_\d{4}\.off", name) for name in names):
            return "meshes"
    return None
