"""One entrance for every format."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch_geometric.data import Data

from pyg_spectral.io import las
from pyg_spectral.io.arrays import is_scene_folder, read_npy, read_npz, read_scene, scene_files
from pyg_spectral.io.checks import blamed, blaming, check_bytes, check_count
from pyg_spectral.io.cloud import Cloud, join_frames
from pyg_spectral.io.columns import choose_features
from pyg_spectral.io.depth import MSR_NAME, UP, camera_file, read_mat, read_msr_bin, read_png
from pyg_spectral.io.frame_numbers import numbers_of_files
from pyg_spectral.io.kitti import label_file, read_kitti
from pyg_spectral.io.meshes import read_obj, read_off, read_stl
from pyg_spectral.io.options import Columns, ReadOptions
from pyg_spectral.io.paths import SUFFIXES, TEXT_SUFFIXES, PathLike, frame_files
from pyg_spectral.io.pcd import read_pcd
from pyg_spectral.io.ply import read_ply
from pyg_spectral.io.text import read_text


def _read_bin(path: Path, options: ReadOptions) -> Cloud:
    return (read_msr_bin if MSR_NAME.fullmatch(path.stem) else read_kitti)(path, options)


_READERS: dict[str, Callable[[Path, ReadOptions], Cloud]] = {
    ".ply": read_ply,
    ".off": lambda path, _: read_off(path),
    ".obj": lambda path, _: read_obj(path),
    ".stl": lambda path, _: read_stl(path),
    ".pcd": read_pcd,
    **dict.fromkeys((".las", ".laz"), lambda path, options: las.LasFile(path).read(options)),
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
    ".npy": read_npy,
    ".npz": read_npz,
    ".bin": _read_bin,
    ".png": read_png,
    ".mat": read_mat,
}
_AT_MOST_A_HEADER = re.compile(rb"[^\d\n]*\s*")
_MAY_BE_DEPTH = {".npy", ".npz", ".bin", ".png", ".mat"}


def read(
    path: PathLike,
    *,
    features: Sequence[str] | None = None,
    columns: Columns | None = None,
    intrinsics: tuple[float, float, float, float] | None = None,
    depth_scale: float | None = None,
) -> Data:
    r"""Reads a cloud, a mesh or a video, keeping the points in the file's order.

    Args:
        path (str or Path): A file, a folder of frames, or a scene's folder of arrays.
        features (Sequence[str], optional): The columns, LAS dimensions or arrays to put in
            :obj:`x`, in this order. (default: the intensity, if there is one)
        columns (Sequence[str] or dict, optional): The names of a text's, an array's or a
            :obj:`.bin` file's columns in order, with :obj:`"_"` for one to skip. Or a dict from
            the file's own names to what they mean, with :obj:`None` for one to skip.
        intrinsics (tuple, optional): :obj:`(fx, fy, cx, cy)` in pixels, for depth frames.
            (default: from the nearest :obj:`intrinsics.json`)
        depth_scale (float, optional): The length of one depth unit, such as :obj:`0.001`.
            (default: from the nearest :obj:`intrinsics.json`)

    Returns:
        Float32 :obj:`pos` and float64 :obj:`origin`, whose sum is the file's coordinates;
        :obj:`valid`, which marks the file's rows that gave a point; :obj:`face`, :obj:`normal`,
        :obj:`rgb`, :obj:`x`, :obj:`y` and :obj:`time` where the file has them; :obj:`up` where
        the format fixes it; and :obj:`unit` where the file states another than the metre.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If it is empty, truncated, ambiguous or of another type.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import read
        >>> _ = Path("radar.csv").write_text("Frame,X,Y,Z,Doppler\n7,0,1,0,0.5\n9,0,2,0,-1\n")
        >>> data = read("radar.csv", features=["doppler"])
        >>> data.x.tolist(), data.time.tolist()
        ([[0.5], [-1.0]], [0, 2])
    """
    path, options = Path(path), ReadOptions(features, columns, intrinsics, depth_scale)
    if is_video_folder(path):
        files = frame_files(path)
        frames = [_read_frame(file, options) for file in files]
        with blaming(path):
            cloud = join_frames(frames, numbers_of_files(files))
    else:
        cloud = read_file(path, options)
    with blaming(path):
        if not len(cloud.pos):
            raise _no_points(len(cloud.valid))
        return cloud.to_data()


def read_frames(folder: PathLike, **options: Any) -> Iterator[tuple[int, Data | None]]:
    """A folder's frames one by one, with their numbers. One without points is ``None``."""
    chosen, files = ReadOptions(**options), frame_files(Path(folder))
    for number, file in zip(numbers_of_files(files).tolist(), files, strict=True):
        cloud = _read_frame(file, chosen)
        with blaming(file):
            frame = cloud.to_data() if len(cloud.pos) else None
        yield number, frame


def read_pieces(path: Path, **options: Any) -> Iterator[Data]:
    """The points of a LAS or LAZ file in order, a chunk at a time, with ``pos`` in float64."""

    def pieces() -> Iterator[Data]:
        _reader(path)
        check_count((file := las.LasFile(path)).count)
        is_empty = True
        for cloud in file.clouds(ReadOptions(**options), las.CHUNK):
            if len(cloud.pos):
                is_empty = False
                yield cloud.to_data(exact=True)
        if is_empty:
            raise _no_points(file.count)

    _check_exists(path)
    return blamed(path, pieces())


def _no_points(rows: int) -> ValueError:
    return ValueError("all its points are holes" if rows else "it has no points")


def _check_exists(path: Path) -> None:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")


def source_files(path: PathLike) -> list[Path]:
    r"""Every file whose content can change what :func:`read` gives for this path.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import source_files
        >>> for name in ("000000.bin", "000000.label"):
        ...     Path(name).touch()
        >>> [file.name for file in source_files("000000.bin")]
        ['000000.bin', '000000.label']
    """
    path = Path(path)
    if is_scene_folder(path):
        return scene_files(path)
    files = frame_files(path) if path.is_dir() else [path]
    labels = [label_file(file) for file in files if file.suffix.lower() == ".bin"]
    depth = next((file for file in files if file.suffix.lower() in _MAY_BE_DEPTH), None)
    return [file for file in (*files, *labels, depth and camera_file(depth)) if file]


def is_video_folder(path: Path) -> bool:
    return path.is_dir() and not is_scene_folder(path)


def read_file(path: Path, options: ReadOptions) -> Cloud:
    """The cloud of one file, or of a scene's folder."""
    _check_exists(path)
    with blaming(path):
        cloud = (read_scene if path.is_dir() else _reader(path))(path, options)
        if MSR_NAME.fullmatch(path.stem) and path.suffix.lower() == ".npz":
            cloud.up = UP
        return cloud if "features" in cloud.attributes else choose_features(cloud, options)


def _reader(path: Path) -> Callable[[Path, ReadOptions], Cloud]:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"unknown file type; the known ones are {' '.join(sorted(SUFFIXES))}")
    if not (size := path.stat().st_size):
        raise ValueError("the file is empty")
    check_bytes(size)
    return _READERS[suffix]


def _has_no_rows(path: Path) -> bool:
    is_short_text = path.suffix.lower() in TEXT_SUFFIXES and path.stat().st_size < 1024
    return is_short_text and bool(_AT_MOST_A_HEADER.fullmatch(path.read_bytes()))


def _read_frame(path: Path, options: ReadOptions) -> Cloud:
    if _has_no_rows(path):
        return Cloud(np.empty((0, 3), np.float32), np.empty(0, bool), {})
    frame = read_file(path, options)
    if np.any(frame.attributes.get("time", 0)):
        raise ValueError(
            f"{path}: it holds several frames, so its folder is not one video; read each file on "
            "its own, or leave the times out, as in columns={'time': None}"
        )
    return frame
