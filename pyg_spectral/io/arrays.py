"""NumPy's NPY and NPZ files, and folders with one array for each attribute of a scene."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pyg_spectral.io.checks import check_bytes, check_complete, check_count
from pyg_spectral.io.cloud import Cloud, join_frames
from pyg_spectral.io.columns import (
    COLUMNS,
    choose_features,
    cloud_of_columns,
    named_columns,
    plain_name,
)
from pyg_spectral.io.depth import back_project, has_camera
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.paths import PathLike
from pyg_spectral.io.pickles import load_restricted_pickle
from pyg_spectral.io.unnamed import cloud_of_table

_KEYS = {
    "pos": [
        *("pos", "points", "xyz", "pc", "coord", "coords", "vertices", "positions"),
        *("pointcloud", "pointclouds"),
    ],
    "normal": ["normal", "normals"],
    "rgb": ["rgb", "color", "colors", "colour", "colours"],
    "x": ["x", "features", "feat", *(name for (name,) in COLUMNS["x"])],
    "y": ["y", *(name for (name,) in COLUMNS["y"]), "segment20", "segment200"],
    "frame": [name for (name,) in COLUMNS["frame"]],
    "time": [name for (name,) in COLUMNS["time"]],
    "face": ["face", "faces", "triangles"],
}
_MAX_COLUMNS = 16  # Anything wider is an image.


def is_scene_folder(path: PathLike) -> bool:
    r"""Whether a folder is one cloud with an array for each attribute, as Pointcept stores scenes.

    Example:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from pyg_spectral.io import is_scene_folder
        >>> Path("office").mkdir()
        >>> np.save("office/coord.npy", np.eye(3))
        >>> is_scene_folder("office")
        True
    """

    def has(*attributes: str) -> bool:
        keys = (key for attribute in attributes for key in _KEYS[attribute])
        return any(Path(path, f"{key}.npy").is_file() for key in keys)

    return Path(path, "coord.npy").is_file() or (has("pos") and has("normal", "rgb", "x", "y"))


def scene_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.npy"))


def read_scene(folder: Path, options: ReadOptions) -> Cloud:
    files = scene_files(folder)
    check_bytes(sum(file.stat().st_size for file in files))
    arrays = {}
    for path in files:
        with path.open("rb") as file:
            try:
                arrays[path.stem] = _load(file, path.stat().st_size)
            except ValueError as error:
                raise ValueError(f"{path.name}: {error}") from error
    return _from_mapping(arrays, folder, options)


def read_npy(path: Path, options: ReadOptions) -> Cloud:
    with path.open("rb") as file:
        return _from_array(_load(file, path.stat().st_size), path, options)


def read_npz(path: Path, options: ReadOptions) -> Cloud:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_bytes(sum(member.file_size for member in members))
        arrays = {}
        for member in members:
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = _load(file, member.file_size)
    return _from_mapping(arrays, path, options)


def _load(file: IO[bytes], size: int) -> np.ndarray:
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("not a NumPy array file")
    is_first_version = file.read(2) == b"\x01\x00"
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        return np.asarray(load_restricted_pickle(file))
    check_count(_count(shape))
    check_complete(size - file.tell(), math.prod(shape) * dtype.itemsize, "bytes of data")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _is_transposed(shape: tuple[int, ...]) -> bool:
    return len(shape) in (2, 3) and shape[-2] == 3 and shape[-1] > _MAX_COLUMNS


def _count(shape: tuple[int, ...]) -> int:
    """The points or pixels of an array of this shape."""
    if _is_transposed(shape):
        return math.prod(shape) // 3
    return math.prod(shape[:-1] if len(shape) > 1 and shape[-1] <= _MAX_COLUMNS else shape)


def _from_array(array: np.ndarray, path: Path, options: ReadOptions) -> Cloud:
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names}, path, options)
    if array.shape == () and isinstance(array.item(), dict):
        return _from_mapping(array.item(), path, options)
    if array.ndim in (2, 3) and array.shape[-1] != len(options.column_names):
        height, width = array.shape[-2:]
        if _is_transposed(array.shape) or height == len(options.column_names):
            array = array.swapaxes(-1, -2)
        elif width > _MAX_COLUMNS or (3 < width > height / 4 and has_camera(path, options)):
            return back_project(array, path, options)
    return _from_attributes({"pos": array}, {}, options)


def _from_mapping(arrays: Mapping[str, Any], path: Path, options: ReadOptions) -> Cloud:
    named = named_columns({key: np.asarray(value) for key, value in arrays.items()}, options)
    options = ReadOptions(
        options.features, options.column_names, options.intrinsics, options.depth_scale
    )
    found = {}
    for attribute, keys in _KEYS.items():
        if key := next((key for key in keys if key in named), None):
            found[attribute] = named[key]
    if "pos" not in found:
        if "depth" in named:
            return back_project(named["depth"], path, options)
        if len(named) == 1:
            return _from_array(next(iter(named.values())), path, options)
        if not named.keys() >= {"x", "y", "z"}:
            raise ValueError(f"it has no array 'pos', 'points' or 'depth', only {list(arrays)}")
        size = named["x"].size
        return cloud_of_columns({k: v.ravel() for k, v in named.items() if v.size == size})
    # A single label or time describes the whole cloud, not its points.
    pos = found["pos"]
    found = {k: v for k, v in found.items() if k == "pos" or v.size > 1 or pos.size == 3}
    wanted = named.keys() & set(map(plain_name, options.feature_names))
    if len(found) == 1 and not wanted:
        return _from_array(pos, path, options)
    columns = {name: values if name in wanted else None for name, values in named.items()}
    return _from_attributes(found, columns, options)


def _from_attributes(
    arrays: dict[str, np.ndarray], columns: Mapping[str, np.ndarray | None], options: ReadOptions
) -> Cloud:
    pos, face = arrays["pos"], arrays.pop("face", None)
    if pos.dtype == object and pos.ndim > 1:
        arrays = {name: np.array(values.tolist()) for name, values in arrays.items()}
        pos = arrays["pos"]
    if pos.ndim == 3 or (pos.ndim == 1 and pos.dtype == object):
        # Times, and labels of whole frames, are not per point.
        per_point = {k: v for k, v in arrays.items() if v.ndim > 1 or v.dtype == object}
        if any(len(values) != len(pos) for values in per_point.values()):
            raise ValueError(f"its arrays do not all have {len(pos)} frames")
        frames = []
        for i in range(len(pos)):
            frame = {k: np.asarray(v[i]) for k, v in per_point.items()}
            own = {k: v if v is None else np.asarray(v[i]) for k, v in columns.items()}
            frames.append(choose_features(_from_attributes(frame, own, options), options))
        return join_frames(frames)
    if pos.ndim != 2 or pos.shape[1] < 3 or pos.dtype.kind not in "iuf":
        raise ValueError(f"{pos.dtype} {list(pos.shape)} is not an array of points, [N, 3 or more]")
    if face is not None:
        if face.ndim != 2 or 3 not in face.shape:
            raise ValueError(f"faces must be triangles, [F, 3], not {list(face.shape)}")
        face = (face if face.shape[1] == 3 else face.T).astype(np.int64)
    for name, values in columns.items():
        if values is not None and values.shape[:1] != (len(pos),):
            raise ValueError(f"'{name}' has shape {list(values.shape)} for {len(pos):,} points")
    cloud = cloud_of_table(arrays.pop("pos"), options, face, arrays=arrays)
    cloud.columns = {**columns, **cloud.columns}
    return cloud
