"""Turning arrays and files' contents into samples."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch_geometric.data import Data

from pyg_spectral.io import sample_mesh

_OF_THE_SAMPLE = "origin", "unit"


def make_sample(pos: ArrayLike, **attributes: ArrayLike | None) -> Data:
    """A sample of the given arrays. Those that are None or empty are left out."""
    data = Data()
    for key, value in {"pos": pos, **attributes}.items():
        if value is not None and np.size(value):
            if key in ("y", "category", "time"):
                data[key] = torch.from_numpy(np.array(value, np.int64).reshape(-1))
            else:
                data[key] = torch.from_numpy(np.array(value, np.float32))
    if data.pos is None or data.pos.shape[1:] != (3,):
        raise ValueError(f"expected points of shape (n, 3), found {np.shape(pos)}")
    if not data.pos.isfinite().all():
        raise ValueError("some coordinates are NaN or infinite")
    for key in {"rgb", "normal"}.intersection(data.keys()):
        if data[key].shape != data.pos.shape:
            raise ValueError(f"'{key}' does not have three values for each point")
    return data


def open_hdf5(path: Path) -> Any:
    import h5py  # Only a few known sets need it.

    return h5py.File(path, "r")


def read_hdf5(path: Path, *keys: str, optional: str | None = None) -> list[tuple]:
    """One tuple of `keys` for each row, followed by the `optional` key's value or None."""
    with open_hdf5(path) as file:
        columns = [file[key][:] for key in keys]
        if optional:
            columns.append(file[optional][:] if optional in file else [None] * len(columns[0]))
    return list(zip(*columns, strict=True))


def sample_seed(seed: int, name: str) -> int:
    """A seed that belongs to one sample, so that adding a file leaves the others as they were."""
    return zlib.crc32(f"{seed} {name}".encode(errors="replace"))


def as_points(data: Data, num_points: int | None, seed: int) -> Data:
    """Samples a mesh by area, or keeps its vertices if `num_points` is None."""
    if num_points and "face" in data:
        data = sample_mesh(data, num_points, seed=seed)
    keys = ("pos", "y", "time", "rgb", "normal", "x", *_OF_THE_SAMPLE)
    return Data(**{key: data[key] for key in keys if key in data})


def in_file_coordinates(data: Data) -> Data:
    """Undoes the reader's centring, for sets whose coordinates are small."""
    data.pos = (data.pos + data.pop("origin")).float()
    return data


def thin(data: Data, max_points: int | None, seed: int) -> Data:
    """Keeps a seeded subset of each frame, or of the cloud, in the original order."""
    if max_points is None:
        return data
    time = data.time.numpy() if "time" in data else np.zeros(len(data.pos), np.int64)
    order = np.argsort(time, kind="stable")
    frames = np.split(order, np.flatnonzero(np.diff(time[order])) + 1)
    rng = np.random.default_rng(seed)
    chosen = [rng.choice(rows, min(len(rows), max_points), replace=False) for rows in frames]
    keep = torch.from_numpy(np.sort(np.concatenate(chosen)))
    return Data(**{key: value if key in _OF_THE_SAMPLE else value[keep] for key, value in data})
