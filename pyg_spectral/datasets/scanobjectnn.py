from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.files import FileDataset, check_labels
from pyg_spectral.datasets.listing import holds
from pyg_spectral.datasets.samples import make_sample, read_hdf5
from pyg_spectral.datasets.store import Sample
from pyg_spectral.progress import progress

# fmt: off
OBJECTS = (
    "bag", "bin", "box", "cabinet", "chair", "desk", "display", "door", "shelf", "table", "bed",
    "pillow", "sink", "sofa", "toilet",
)
# fmt: on
_VARIANTS = {
    "OBJ_BG": ("main_split", ""),
    "OBJ_ONLY": ("main_split_nobg", ""),
    "PB_T25": ("main_split", "_augmented25_norot"),
    "PB_T25_R": ("main_split", "_augmented25rot"),
    "PB_T50_R": ("main_split", "_augmentedrot"),
    "PB_T50_RS": ("main_split", "_augmentedrot_scale75"),
}
_FILES = "t*_objectdataset*.h5"


@dataclass(eq=False, repr=False)
class ScanObjectNN(FileDataset):
    r"""The scanned objects from the `"Revisiting Point Cloud Classification: A New Benchmark
    Dataset and Classification Model on Real-World Data" <https://arxiv.org/abs/1908.04616>`_
    paper, in its main split.

    Takes the arguments of :class:`FileDataset`, and:

    Args:
        variant (str, optional): :obj:`"OBJ_BG"`, :obj:`"OBJ_ONLY"`, :obj:`"PB_T25"`,
            :obj:`"PB_T25_R"`, :obj:`"PB_T50_R"` or :obj:`"PB_T50_RS"`, in any case.
            (default: :obj:`"PB_T50_RS"`)

    Example:
        >>> import h5py, numpy as np
        >>> from pyg_spectral.datasets import ScanObjectNN
        >>> with h5py.File("test_objectdataset.h5", "w") as file:
        ...     file.update(data=np.random.rand(1, 32, 3), label=[4])
        >>> objects = ScanObjectNN(".", "test", variant="OBJ_BG")
        >>> objects.classes[objects[0].y]
        'chair'
    """

    _: KW_ONLY
    variant: str = "PB_T50_RS"

    up = "y"
    instructions = (
        "Accept ScanObjectNN's terms at https://forms.gle/ZZRnnmaUdwfRucoy7 and unpack "
        "h5_files.zip, giving h5_files/main_split/{training,test}_objectdataset*.h5 "
        "(main_split_nobg/ for OBJ_ONLY)."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return holds(folder, _FILES, f"main_split*/{_FILES}")

    def _prepare(self) -> None:
        self.variant = str(self.variant).upper()
        check_choice("variant", self.variant, tuple(_VARIANTS))
        self.classes = list(OBJECTS)

    def _sources(self, part: str) -> list[Path]:
        subfolder, suffix = _VARIANTS[self.variant]
        folder = self.folder / subfolder
        if holds(self.folder, _FILES):
            # File names recur across folders: only the folder tells OBJ_ONLY from OBJ_BG.
            if self.folder.name.endswith("nobg") != subfolder.endswith("nobg"):
                raise FileNotFoundError(f"{self.variant} is in {subfolder}, not in {self.folder}")
            folder = self.folder
        return [folder / f"{'training' if part == 'train' else part}_objectdataset{suffix}.h5"]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        rows = read_hdf5(source, "data", "label")
        for i, (pos, label) in enumerate(progress(rows, f"Reading {source.name}", unit="shape")):
            yield f"{source.stem}/{i}", check_labels(make_sample(pos, y=label), range(len(OBJECTS)))
