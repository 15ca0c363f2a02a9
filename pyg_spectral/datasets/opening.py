import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.base import TASKS, PointDataset
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.folder import FolderDataset
from pyg_spectral.datasets.listing import subfolders
from pyg_spectral.datasets.manifest import ManifestDataset
from pyg_spectral.datasets.merging import ClassMapping, merge_classes
from pyg_spectral.datasets.modelnet import ModelNet
from pyg_spectral.datasets.msr_action3d import MSRAction3D
from pyg_spectral.datasets.procedural import ProceduralActions, ProceduralShapes
from pyg_spectral.datasets.s3dis import S3DIS
from pyg_spectral.datasets.scanobjectnn import ScanObjectNN
from pyg_spectral.datasets.shapenet55 import ShapeNet55
from pyg_spectral.datasets.shapenet_part import ShapeNetPart
from pyg_spectral.datasets.synthia4d import Synthia4D
from pyg_spectral.io import scan_folder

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
    classes: ClassMapping | None = None,
    defaults: Mapping[str, Any] | None = None,
    **options: Any,
) -> PointDataset:
    r"""Opens the known set that a folder holds, or else the folder as a :class:`FolderDataset`,
    or a CSV file as a :class:`ManifestDataset`.

    Args:
        root (str or Path): The folder or the one above it, a manifest,
            :obj:`"procedural:shapes"` or :obj:`"procedural:actions"`.
        split (str, optional): One of the set's :obj:`splits`. (default: :obj:`"train"`)
        task (str, optional): :obj:`"classification"`, :obj:`"segmentation"` or
            :obj:`"pretraining"`. (default: :obj:`"classification"`)
        name (str, optional): The set that is expected, such as :obj:`"modelnet40"`. Errors then
            say how to get it. If :obj:`root` holds other data, that is opened.
            (default: :obj:`None`)
        classes (dict, optional): Merges and renames classes, as :func:`merge_classes` does.
            (default: :obj:`None`)
        defaults (dict, optional): Options that were chosen for other data, such as a recipe's for
            the expected set. Each applies only if it means the same for these.
            (default: :obj:`None`)
        **options: Arguments of the set's class. One that it cannot apply is an error.

    Example:
        >>> from pyg_spectral.datasets import open_dataset
        >>> shapes = open_dataset("procedural:shapes", "test", size=8, num_points=64)
        >>> shapes[0]
        Data(y=[1], pos=[64, 3])
    """
    check_choice("task", task, TASKS)
    if name is not None:
        check_choice("name", name, tuple(KNOWN_SETS))
    expected = KNOWN_SETS.get(name or "")
    defaults = dict(defaults or {})
    default_classes = defaults.pop("classes", None)
    arguments: dict[str, Any] = {"split": split}
    cls: type[PointDataset]
    if str(root).startswith("procedural:"):
        check_choice("root", str(root), tuple(_PROCEDURAL))
        cls = _PROCEDURAL[str(root)]
    else:
        arguments["root"] = root
        download = options.get("download", defaults.get("download"))
        cls = _recognise(Path(root).expanduser(), expected, bool(download))
        if task not in (*cls.tasks, "pretraining"):
            raise ValueError(f"{root} holds {cls.__name__}, which has no labels for {task}")

    if name == "modelnet10":
        defaults = {"variant": 10, **defaults}
    accepted = inspect.signature(cls).parameters
    if "task" in accepted:
        arguments["task"] = task
    if cls is not expected:
        defaults = {k: v for k, v in defaults.items() if _carries_over(k, cls, expected)}
    for option in defaults | options:
        if option not in accepted or option in arguments:
            choices = sorted({*accepted, "classes"} - {*arguments})
            check_choice(f"{root} is read as {cls.__name__}. An option of that", option, choices)
    try:
        dataset = cls(**arguments, **(defaults | options))
    except (ValueError, FileNotFoundError) as error:
        if cls is not FolderDataset or expected is None:
            raise
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
        cause = str(error).rstrip(".")
        raise kind(f"{cause}. If you meant {name}: {expected.instructions}") from error
    for option, reason in dataset._idle_options().items():
        if option in options:
            raise ValueError(f"'{option}' has no effect on {root}, as {reason}: leave it out")
    if classes is None and default_classes is not None:
        return merge_classes(dataset, default_classes, strict=False)
    return dataset if classes is None else merge_classes(dataset, classes)


def _carries_over(option: str, cls: type[PointDataset], expected: type[FileDataset] | None) -> bool:
    """Whether a default goes to a set other than the expected one. Unknown ones do, to fail."""
    # Sets of files mean the same by every option that they share, but for this one.
    differs = option == "variant" or not issubclass(cls, FileDataset)
    if differs and expected is not None and option in expected.own_options():
        return False
    sets = (*KNOWN_SETS.values(), *_PROCEDURAL.values(), FolderDataset)
    takers = [taker for taker in sets if option in inspect.signature(taker).parameters]
    return issubclass(cls, tuple(takers)) or not takers


def _recognise(root: Path, expected: type[FileDataset] | None, download: bool) -> type[FileDataset]:
    if ManifestDataset.recognises(root):
        return ManifestDataset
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
    if len(known) == 1 and all(cls or scan_folder(f).is_empty for f, cls in inside.items()):
        return known[0]
    return FolderDataset


def _known_set(folder: Path) -> type[FileDataset] | None:
    return next((cls for cls in KNOWN_SETS.values() if cls.recognises(folder)), None)
