"""One entrance for every format."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch_geometric.data import Data

from pyg_spectral.io.arrays import read_bin, read_npy, read_npz
from pyg_spectral.io.checks import blaming, check_bytes, warn
from pyg_spectral.io.cloud import Cloud, join_frames
from pyg_spectral.io.depth import Camera, load_mat, load_png
from pyg_spectral.io.las import read_las
from pyg_spectral.io.meshes import read_obj, read_off, read_stl
from pyg_spectral.io.paths import SUFFIXES, TEXT_SUFFIXES, PathLike, frame_files
from pyg_spectral.io.pcd import read_pcd
from pyg_spectral.io.ply import read_ply
from pyg_spectral.io.text import read_text

_READERS: dict[str, Callable[[Path], Cloud]] = {
    ".ply": read_ply,
    ".off": read_off,
    ".obj": read_obj,
    ".stl": read_stl,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    **dict.fromkeys(TEXT_SUFFIXES, read_text),
}
_CAMERA_READERS: dict[str, Callable[[Path, Camera], Cloud]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".bin": read_bin,
    ".png": lambda path, camera: camera.back_project(load_png(path), path),
    ".mat": lambda path, camera: camera.back_project(load_mat(path), path),
}


def read(
    path: PathLike,
    *,
    intrinsics: tuple[float, float, float, float] | None = None,
    depth_scale: float | None = None,
) -> Data:
    r"""Reads a cloud, a mesh or a video, keeping the points in the file's order.

    Args:
        path (str or Path): A file, or a folder of frames.
        intrinsics (tuple, optional): :obj:`(fx, fy, cx, cy)` in pixels, for depth frames.
            (default: from the nearest :obj:`intrinsics.json`)
        depth_scale (float, optional): The length of one depth unit, such as :obj:`0.001`.
            (default: from the nearest :obj:`intrinsics.json`)

    Returns:
        Float32 :obj:`pos` and float64 :obj:`origin`, whose sum is the file's coordinates;
        :obj:`valid`, which marks the file's rows that gave a point; and :obj:`face`,
        :obj:`normal`, :obj:`rgb`, :obj:`x`, :obj:`y` and :obj:`time` where the file has them.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If it is empty, truncated, ambiguous or of another type.
    """
    path, camera = Path(path), Camera(intrinsics, depth_scale)
    clouds = [read_file(file, camera) for file in (frame_files(path) if path.is_dir() else [path])]
    with blaming(path):
        if path.is_dir() and any(np.any(frame.attributes.get("time", 0)) for frame in clouds):
            warn("each file is taken as one frame, though some hold several")
        cloud = join_frames(clouds) if path.is_dir() else clouds[0]
        if not len(cloud.pos):
            raise ValueError("all its points are holes" if len(cloud.valid) else "it has no points")
        return cloud.to_data()


def read_file(path: Path, camera: Camera) -> Cloud:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    with blaming(path):
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(f"unknown file type; the known ones are {' '.join(sorted(SUFFIXES))}")
        if not (size := path.stat().st_size):
            raise ValueError("the file is empty")
        check_bytes(size)
        if suffix in _READERS:
            return _READERS[suffix](path)
        return _CAMERA_READERS[suffix](path, camera)
