"""NumPy's NPY and NPZ files, and KITTI's raw floats."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pyg_spectral.io.checks import check_bytes, check_complete
from pyg_spectral.io.cloud import Cloud, join_frames
from pyg_spectral.io.columns import COLUMNS, find_columns, guess_columns, make_cloud, plain_name
from pyg_spectral.io.depth import MSR_NAME, Camera, load_msr_bin
from pyg_spectral.io.pickles import load_restricted_pickle

_KEYS = {
    "pos": [
        *("pos", "points", "xyz", "pc", "coord", "coords", "vertices", "positions"),
        *("pointcloud", "pointclouds"),
    ],
    "normal": ["normal", "normals"],
    "rgb": ["rgb", "color", "colors", "colour", "colours"],
    "x": ["x", "features", "feat", *(name for (name,) in COLUMNS["x"])],
    "y": ["y", *(name for (name,) in COLUMNS["y"])],
    "time": [name for (name,) in COLUMNS["time"]],
    "face": ["face", "faces", "triangles"],
}
_MAX_COLUMNS = 16  # Anything wider is an image.


def read_npy(path: Path, camera: Camera) -> Cloud:
    with path.open("rb") as file:
        return _from_array(_load(file, path.stat().st_size), path, camera)


def read_npz(path: Path, camera: Camera) -> Cloud:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_bytes(sum(member.file_size for member in members))
        arrays = {}
        for member in members:
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = _load(file, member.file_size)
    return _from_mapping(arrays, path, camera)


def read_bin(path: Path, camera: Camera) -> Cloud:
    if MSR_NAME.fullmatch(path.stem):
        return camera.back_project(load_msr_bin(path), path)
    width = 5 if path.name.lower().endswith(".pcd.bin") else 4  # nuScenes adds the ring.
    if path.stat().st_size % (4 * width):
        raise ValueError(f"truncated or not a KITTI scan: not rows of {width} float32 values")
    table = np.fromfile(path, "<f4").reshape(-1, width)
    # The format has no signature, but other bytes make absurd floats.
    size = np.abs(table[np.isfinite(table) & (table != 0)])
    if size.size and ((size > 1e8) | (size < 1e-30)).mean() > 0.05:
        raise ValueError("not a KITTI scan: its values are not float32 x, y, z and intensity")
    return make_cloud({"pos": table[:, :3], "x": table[:, 3]})


def _load(file: IO[bytes], size: int) -> np.ndarray:
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("not a NumPy array file")
    is_first_version = file.read(2) == b"\x01\x00"
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        return np.asarray(load_restricted_pickle(file))
    check_complete(size - file.tell(), math.prod(shape) * dtype.itemsize, "bytes of data")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _from_array(array: np.ndarray, path: Path, camera: Camera) -> Cloud:
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names}, path, camera)
    if array.shape == () and isinstance(array.item(), dict):
        return _from_mapping(array.item(), path, camera)
    if array.ndim in (2, 3):
        height, width = array.shape[-2:]
        if height == 3 and width > _MAX_COLUMNS:
            array = array.swapaxes(-1, -2)
        elif width > _MAX_COLUMNS or (3 < width > height / 4 and camera.is_known(path)):
            return camera.back_project(array, path)
    return _from_attributes({"pos": array})


def _from_mapping(arrays: Mapping[str, Any], path: Path, camera: Camera) -> Cloud:
    named = {plain_name(key): np.asarray(value) for key, value in arrays.items()}
    found = {}
    for attribute, keys in _KEYS.items():
        if key := next((key for key in keys if key in named), None):
            found[attribute] = named[key]
    if "pos" not in found:
        if "depth" in named:
            return camera.back_project(named["depth"], path)
        if len(named) == 1:
            return _from_array(next(iter(named.values())), path, camera)
        if not named.keys() >= {"x", "y", "z"}:
            raise ValueError(f"it has no array 'pos', 'points' or 'depth', only {list(arrays)}")
        return make_cloud(find_columns({key: values.ravel() for key, values in named.items()}))
    # A single label or time describes the whole cloud, not its points.
    pos = found["pos"]
    found = {k: v for k, v in found.items() if k == "pos" or v.size > 1 or pos.size == 3}
    return _from_array(pos, path, camera) if len(found) == 1 else _from_attributes(found)


def _from_attributes(arrays: dict[str, np.ndarray]) -> Cloud:
    pos, face = arrays["pos"], arrays.pop("face", None)
    if pos.dtype == object and pos.ndim > 1:
        arrays = {name: np.array(values.tolist()) for name, values in arrays.items()}
        pos = arrays["pos"]
    if pos.ndim == 3 or (pos.ndim == 1 and pos.dtype == object):
        # Times, and labels of whole frames, are not per point.
        per_point = {k: v for k, v in arrays.items() if v.ndim > 1 or v.dtype == object}
        if any(len(values) != len(pos) for values in per_point.values()):
            raise ValueError(f"its arrays do not all have {len(pos)} frames")
        frames = [{k: np.asarray(v[i]) for k, v in per_point.items()} for i in range(len(pos))]
        return join_frames([_from_attributes(frame) for frame in frames])
    if pos.ndim != 2 or pos.shape[1] < 3 or pos.dtype.kind not in "iuf":
        raise ValueError(f"{pos.dtype} {list(pos.shape)} is not an array of points, [N, 3 or more]")
    if face is not None:
        if face.ndim != 2 or 3 not in face.shape:
            raise ValueError(f"faces must be triangles, [F, 3], not {list(face.shape)}")
        face = (face if face.shape[1] == 3 else face.T).astype(np.int64)
    return make_cloud(guess_columns(pos) | arrays | {"pos": pos[:, :3]}, face)
