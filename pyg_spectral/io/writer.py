"""Per-point labels, written in the input's own coordinates."""

import re
import shutil
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from torch import Tensor

from pyg_spectral.io import las
from pyg_spectral.io.checks import blaming
from pyg_spectral.io.labels import Labels, check_field
from pyg_spectral.io.las_labels import las_label_field, write_las
from pyg_spectral.io.options import Columns, ReadOptions
from pyg_spectral.io.outputs import check_output, output_path, was_written
from pyg_spectral.io.paths import SIGNATURE, PathLike, frame_files, is_point_file
from pyg_spectral.io.ply import write_ply
from pyg_spectral.io.reader import is_video_folder, read_file


def write_labels(
    source: PathLike,
    labels: Tensor,
    out: PathLike,
    *,
    label_values: Sequence[int] | None = None,
    field: str | None = None,
    keep: Sequence[int] = (),
    confidence: Tensor | None = None,
    overwrite: bool = False,
    features: Sequence[str] | None = None,
    columns: Columns | None = None,
    intrinsics: tuple[float, float, float, float] | None = None,
    depth_scale: float | None = None,
) -> Path:
    r"""Writes a labelled copy of a file: LAS and LAZ as they are, anything else as PLY.

    Args:
        source (str or Path): What :func:`read` takes. A folder of frames gives a folder.
        labels (Tensor): One integer for each point of :obj:`read(source)`.
        out (str or Path): The target, without a suffix.
        label_values (Sequence[int], optional): All that the model can give, which decides the
            :func:`label_field`. (default: those in :obj:`labels`)
        field (str, optional): The LAS dimension or PLY property to fill. (default: the
            :func:`label_field`)
        keep (Sequence[int]): Points that have one of these classes in the source keep it.
            (default: :obj:`()`)
        confidence (Tensor, optional): A number for each point, for a field :obj:`confidence`.
        overwrite (bool): Whether to replace what :func:`output_path` would keep.
            (default: :obj:`False`)
        features (Sequence[str], optional): Further columns for a PLY to keep.
        columns (Sequence[str] or dict, optional): As in :func:`read`.
        intrinsics (tuple, optional): As in :func:`read`.
        depth_scale (float, optional): As in :func:`read`.

    Returns:
        The file or folder written.

    Example:
        >>> import numpy as np, torch
        >>> from pyg_spectral.io import read, write_labels
        >>> np.save("scan.npy", np.eye(3))
        >>> path = write_labels("scan.npy", torch.tensor([2, 2, 6]), "out/scan")
        >>> path.name, read(path).y.tolist()
        ('scan.ply', [2, 2, 6])
    """
    source, options = Path(source), ReadOptions(features, columns, intrinsics, depth_scale)
    if labels.dim() != 1 or labels.is_floating_point():
        raise ValueError(
            f"{source}: its points need one integer label each, "
            f"not {labels.dtype} {list(labels.shape)}"
        )
    if confidence is not None and confidence.shape != labels.shape:
        raise ValueError(
            f"'confidence' has shape {list(confidence.shape)} for {len(labels):,} labels"
        )
    check_field(field)
    numbers = labels.numpy(force=True)
    sureness = None if confidence is None else confidence.float().numpy(force=True)
    new = Labels(numbers, _possible_values(numbers, label_values), field, list(keep), sureness)
    result = check_label_output(source, out, overwrite=overwrite)
    if not is_video_folder(source):
        _write(source, new, result, [source], options, overwrite)
        return result
    targets = _frame_targets(source, result)
    sizes = [len(read_file(file, options).pos) for file in targets]
    _check_count(source, sum(sizes), numbers)
    parts = (new.part(*rows) for rows in pairwise(accumulate(sizes, initial=0)))
    for (file, target), part in zip(targets.items(), parts, strict=True):
        _write(file, part, target, [file, source], options, overwrite)
    for stale in _other_frames(result, targets):
        check_output(stale, source=source, overwrite=overwrite)
        stale.unlink()
    return result


def label_field(source: PathLike, label_values: Sequence[int], field: str | None = None) -> str:
    r"""The field that :func:`write_labels` fills: :obj:`"classification"` in a LAS or LAZ file
    whose point format has room for all of :obj:`label_values`, and otherwise :obj:`"label"`.
    A chosen :obj:`field` is checked, and spelt as in the file.

    Example:
        >>> import laspy
        >>> from pyg_spectral.io import label_field
        >>> laspy.create(point_format=3).write("tile.las")
        >>> label_field("tile.las", [2, 6]), label_field("tile.las", [2, 64])
        ('classification', 'label')
    """
    source = Path(source)
    file = frame_files(source)[0] if is_video_folder(source) else source
    check_field(field)
    if not las.is_las(file):
        return field or "label"
    with blaming(file):
        return las_label_field(las.LasFile(file), label_values, field)


def check_label_output(source: PathLike, out: PathLike, *, overwrite: bool = False) -> Path:
    r"""The path that :func:`write_labels` would write. Raises now if it would refuse the place.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import check_label_output
        >>> Path("tile.copc.laz").touch()
        >>> check_label_output("tile.copc.laz", "out/tile.copc").name
        'tile.laz'
    """
    source, out = Path(source), Path(out)
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    if not is_video_folder(source):
        check_output(target := _target(source, out), source=source, overwrite=overwrite)
        return target
    if out.resolve() == source.resolve():
        raise ValueError(f"{out}: writing here would overwrite an input; choose another place")
    if out.is_file():
        raise ValueError(f"{out} is a file, and a video needs a folder; choose another place")
    targets = _frame_targets(source, out)
    for file, target in targets.items():
        check_output(target, source=[file, source], overwrite=overwrite)
    for other in _other_frames(out, targets):
        # Even when asked to overwrite, only frames that we wrote are deleted.
        if not (was_written(other) or _is_signed(other)):
            raise ValueError(
                f"{other} would be read as a frame of the result; choose another place"
            )
        check_output(other, source=source, overwrite=overwrite)
    return out


def _possible_values(labels: np.ndarray, label_values: Sequence[int] | None) -> list[int]:
    if label_values is None:
        return [int(labels.min(initial=0)), int(labels.max(initial=0))]
    values = [int(value) for value in label_values]
    for start in range(0, len(labels), las.CHUNK):
        chunk = labels[start : start + las.CHUNK]
        if len(others := chunk[~np.isin(chunk, values)]):
            raise ValueError(f"The label {others[0]} is not among label_values")
    return values


def _write(
    file: Path,
    labels: Labels,
    target: Path,
    sources: list[Path],
    options: ReadOptions,
    overwrite: bool,
) -> None:
    if not las.is_las(file):
        cloud = read_file(file, options)
        _check_count(file, len(cloud.pos), labels.numbers)
        if "y" in cloud.attributes:
            labels = labels.keeping(cloud.attributes["y"])
        with output_path(target, source=sources, overwrite=overwrite) as temporary:
            write_ply(temporary, cloud, options.feature_names, labels)
        return
    with output_path(target, source=sources, overwrite=overwrite) as temporary:
        write_las(_open_las(file), labels, temporary)
        if (waveforms := file.with_suffix(".wdp")).is_file():  # They are found by the file's name.
            beside = target.with_suffix(".wdp")
            with output_path(beside, source=waveforms, overwrite=overwrite) as copy:
                shutil.copyfile(waveforms, copy)


def _check_count(source: Path, points: int, labels: np.ndarray) -> None:
    if len(labels) != points:
        raise ValueError(
            f"{source}: its {points:,} points need one integer label each, not {len(labels):,}"
        )


def _open_las(path: Path) -> las.LasFile:
    with blaming(path):
        return las.LasFile(path)


def _target(source: Path, stem: Path) -> Path:
    if not las.is_las(source):
        return stem.with_name(f"{stem.name}.ply")
    # The copy has no COPC index, so its name must not promise one.
    return stem.with_name(re.sub(r"(?i)\.copc$", "", stem.name) + source.suffix.lower())


def _frame_targets(video: Path, out: Path) -> dict[Path, Path]:
    return {file: _target(file, out / file.stem) for file in frame_files(video)}


def _other_frames(out: Path, targets: dict[Path, Path]) -> list[Path]:
    found = filter(is_point_file, out.iterdir()) if out.is_dir() else ()
    return sorted(set(found).difference(targets.values()))


def _is_signed(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(128)
