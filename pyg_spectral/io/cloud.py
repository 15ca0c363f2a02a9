"""What every format is read into: a file's points in its own coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.io.checks import check_count, warn
from pyg_spectral.origin import as_origin

UNLABELLED = -1
_DTYPES = {"normal": "f4", "rgb": "f4", "x": "f4", "y": "i8", "time": "i8"}


@dataclass
class Cloud:
    """The finite points of a file. ``valid`` marks their rows, and ``face`` is [F, 3].

    The attribute ``features`` holds the columns that the caller asked for. ``columns`` are those
    on offer, with a value for every row, until that choice is made.
    """

    pos: np.ndarray
    valid: np.ndarray
    attributes: dict[str, np.ndarray]
    face: np.ndarray | None = None
    columns: Mapping[str, np.ndarray | None] = field(default_factory=dict)
    up: str | None = None
    unit: tuple[float, float, float] | None = None  # In metres, where the file states another.

    def to_data(self, exact: bool = False) -> Data:
        """With ``exact``, ``pos`` holds the file's own coordinates in float64."""
        origin = np.zeros(3) if exact else _origin(self.pos)
        pos = np.empty(self.pos.shape, np.float64 if exact else np.float32)
        for axis in range(3):  # NumPy is slow over a short last axis.
            np.subtract(self.pos[:, axis], origin[axis], out=pos[:, axis], dtype=np.float64)
        arrays = {"pos": pos, "origin": origin[None], "valid": self.valid}
        attributes = dict(self.attributes)
        if "features" in attributes:
            attributes["x"] = attributes.pop("features")
        for name, values in attributes.items():
            if values.size:
                arrays[name] = np.require(values, _DTYPES[name], ["C", "W"])
        if self.unit is not None:
            arrays["unit"] = np.array([self.unit], np.float32)
        if self.face is not None:
            arrays["face"] = np.ascontiguousarray(self.face.T)
        data = Data(**{name: torch.from_numpy(values) for name, values in arrays.items()})
        data.origin = as_origin(data.origin)
        data.up = self.up
        return data


def _origin(pos: np.ndarray) -> np.ndarray:
    low, high = np.array([(axis.min(), axis.max()) for axis in pos.T], np.float64).T
    extents, reaches = high - low, np.abs([low, high]).max(axis=0)
    extent, reach = extents.max(), reaches.max()
    gains_little = reach <= 4 * extent
    already_fine = reach <= 1024 and (reach <= 1024 * extent or extent == 0)
    # Beside heights in metres, degrees span so little that the height would decide for them.
    across = extents[:2].max()
    like_degrees = pos.dtype == np.float64 and 0 < across < min(extents[2], reaches[:2].max()) / 16
    if (gains_little or already_fine) and not like_degrees:
        return np.zeros(3)
    if pos.dtype == np.float32 and (step := np.spacing(np.float32(reach))) > 0.01:
        warn(f"its float32 coordinates are already rounded to steps of {step:g}; export doubles")
    return (low + high) / 2


def join_frames(frames: Sequence[Cloud], numbers: np.ndarray | None = None) -> Cloud:
    """A video of the frames, with labels where any has them and what else all of them have."""
    sizes = [len(frame.pos) for frame in frames]
    check_count(sum(sizes))
    filled = [frame for frame in frames if len(frame.pos)] or frames
    attributes = {"time": np.repeat(np.arange(len(frames)) if numbers is None else numbers, sizes)}
    for name in sorted({name for frame in filled for name in frame.attributes} - {"time"}):
        parts = [frame.attributes[name] for frame in filled if name in frame.attributes]
        if name == "y":
            parts = [f.attributes.get("y", np.full(len(f.pos), UNLABELLED)) for f in filled]
        if len(parts) == len(filled) and len({part.shape[1:] for part in parts}) == 1:
            attributes[name] = np.concatenate(parts)
        else:
            warn(f"'{name}' is left out, as some frames lack it")
    starts = np.cumsum([0, *sizes])
    faces = [frame.face + starts[i] for i, frame in enumerate(frames) if frame.face is not None]
    return Cloud(
        np.concatenate([frame.pos for frame in frames]),
        np.concatenate([frame.valid for frame in frames]),
        attributes,
        np.concatenate(faces) if faces else None,
        up=filled[0].up if len({frame.up for frame in filled}) == 1 else None,
        unit=filled[0].unit,
    )
