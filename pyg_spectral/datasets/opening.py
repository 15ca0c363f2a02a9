import inspect
from pathlib import Path
from typing import Any

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.base import TASKS, PointDataset
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.folder import FolderDataset
from pyg_spectral.datasets.layout import scan
from pyg_spectral.datasets.listing import subfolders
from pyg_spectral.datasets.modelnet import ModelNet
from pyg_spectral.datasets.msr_action3d import MSRAction3D
from pyg_spectral.datasets.procedural import ProceduralActions, ProceduralShapes
from pyg_spectral.datasets.s3dis import S3DIS
from pyg_spectral.datasets.scanobjectnn import ScanObjectNN
from pyg_spectral.datasets.shapenet55 import ShapeNet55
from pyg_spectral.datasets.shapenet_part import ShapeNetPart
from pyg_spectral.datasets.synthia4d import Synthia4D

# In the order of recognition: ShapeNetPart's HDF5 files are named as ModelNet's are.
KNOWN_SETS: dict[str, type[FileDataset]] = {
    "shapenetpart": ShapeNetPart,
    "modelnet40": ModelNet,
    "modelnet10": ModelNet,
    "msr_action3d": MSRAction3D,
    "scanobjectnn": ScanObjectNN,
    "s3dis": S3DIS,
    "shapenet55": ShapeNet55,
    "synthia4d": Synthia4D,
}
_PROCEDURAL = {"procedural:shapes": ProceduralShapes, "procedural:actions": ProceduralActions}


def open_dataset(
    root: str | Path,
    split: str = "train",
    task: str = "classification",
    *,
    name: str | None = None,
    **options: Any,
) -> PointDataset:
    r"""Opens the known set that a folder holds, or else the folder as a :class:`FolderDataset`.

    Args:
        root (str or Path): The folder or the one above it, :obj:`"procedural:shapes"` or
            :obj:`"procedural:actions"`.
        split (str, optional): One of the set's :obj:`splits`. (default: :obj:`"train"`)
        task (str, optional): :obj:`"classification"`, :obj:`"segmentation"` or
            :obj:`"pretraining"`. (default: :obj:`"classification"`)
        name (str, optional): The set that is expected, such as :obj:`"modelnet40"`. Errors then
            say how to get it. If :obj:`root` holds other data, that is opened, and the expected
            set's own options are ignored. (default: :obj:`None`)
        **options: Arguments of the set's class.
    """
    check_choice("task", task, TASKS)
    if name is not None:
        check_choice("name", name, tuple(KNOWN_SETS))
    expected = KNOWN_SETS.get(name or "")
    arguments: dict[str, Any] = {"split": split}
    cls: type[PointDataset]
    if str(root).startswith("procedural:"):
        check_choice("root", str(root), tuple(_PROCEDURAL))
        cls = _PROCEDURAL[str(root)]
    else:
        arguments["root"] = root
        cls = _recognise(Path(root).expanduser(), expected, bool(options.get("download")))
        if task not in (*cls.tasks, "pretraining"):
            raise ValueError(f"{root} holds {cls.__name__}, which has no labels for {task}")

    if expected is not None and cls is not expected:
        options = {k: v for k, v in options.items() if k not in expected.own_options()}
    elif name == "modelnet10":
        options = {"variant": 10, **options}
    accepted = inspect.signature(cls).parameters
    if "task" in accepted:
        arguments["task"] = task
    for option in options:
        check_choice(f"An option of {cls.__name__}", option, sorted({*accepted} - {*arguments}))
    try:
        return cls(**arguments, **options)
    except (ValueError, FileNotFoundError) as error:
        if cls is not FolderDataset or expected is None:
            raise
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
        cause = str(error).rstrip(".")
        raise kind(f"{cause}. If you meant {name}: {expected.instructions}") from error


def _recognise(root: Path, expected: type[FileDataset] | None, download: bool) -> type[FileDataset]:
    if cls := _known_set(root):
        return cls
    if expected and (download or not root.exists()):
        return expected
    inside = {folder: _known_set(folder) for folder in subfolders(root)}
    known = [cls for cls in inside.values() if cls]
    if expected and known.count(expected) == 1:
        return expected
    if known.count(ModelNet) > 1:  # Its variants, side by side. Other sets' files may be classes.
        return ModelNet
    if len(known) == 1 and all(cls or scan(folder).is_empty for folder, cls in inside.items()):
        return known[0]
    return FolderDataset


def _known_set(folder: Path) -> type[FileDataset] | None:
    return next((cls for cls in KNOWN_SETS.values() if cls.recognises(folder)), None)
