"""Per-point labels, written in the input's own coordinates."""

from pathlib import Path

import numpy as np
from torch import Tensor

from pyg_spectral.io.depth import Camera
from pyg_spectral.io.las import write_las
from pyg_spectral.io.paths import SIGNATURE, PathLike, atomic_path, frame_files
from pyg_spectral.io.ply import write_ply
from pyg_spectral.io.reader import read_file


def write_labels(
    source: PathLike,
    labels: Tensor,
    out: PathLike,
    *,
    intrinsics: tuple[float, float, float, float] | None = None,
    depth_scale: float | None = None,
) -> Path:
    r"""Writes a labelled copy of a file: LAS and LAZ as they are, anything else as PLY.

    Args:
        source (str or Path): A file, or a folder of frames, which gives a folder.
        labels (LongTensor): One label for each point of :obj:`read(source)`.
        out (str or Path): The target, without a suffix. Only an earlier result is replaced.
        intrinsics (tuple, optional): As in :func:`read`.
        depth_scale (float, optional): As in :func:`read`.

    Returns:
        The file or folder written.
    """
    source, out = Path(source), Path(out)
    is_video = source.is_dir()
    files = frame_files(source) if is_video else [source]
    clouds = [read_file(file, Camera(intrinsics, depth_scale)) for file in files]
    sizes = [len(cloud.pos) for cloud in clouds]
    if labels.shape != (sum(sizes),) or labels.is_floating_point():
        raise ValueError(
            f"{source}: its {sum(sizes):,} points need one integer label each, "
            f"not {labels.dtype} {list(labels.shape)}"
        )
    targets = [_target(file, out / file.stem if is_video else out) for file in files]
    inputs = {_identity(path) for path in [source, *files]}
    for target in [out, *targets] if is_video else targets:
        if target.resolve().exists() and _identity(target.resolve()) in inputs:
            raise ValueError(f"{target}: writing here would overwrite the input; choose another")
    for target in targets:
        if target.exists() and not _is_ours(target):
            raise ValueError(f"{target} exists and is not an earlier result; choose another place")

    parts = np.split(labels.long().numpy(force=True), np.cumsum(sizes)[:-1])
    for file, cloud, part, target in zip(files, clouds, parts, targets, strict=True):
        with atomic_path(target) as temporary:
            if target.suffix == ".ply":
                cloud.attributes["y"] = part
                write_ply(temporary, cloud)
            else:
                write_las(file, part, temporary)
    return out if is_video else targets[0]


def _target(source: Path, stem: Path) -> Path:
    suffix = source.suffix.lower()
    return stem.with_name(stem.name + (suffix if suffix in (".las", ".laz") else ".ply"))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(128)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
