"""One sample as NumPy arrays, grouped by frame, from which views are cut."""

from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.axes import TO_Y_UP, UP_AXES
from pyg_spectral.ops.batching import Frames, check_points
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.training import pacing


class Scene:
    """Frame ``f`` is rows ``ptr[f]:ptr[f + 1]``. Row ``i`` was row ``source[i]`` of the data.

    With ``canonical``, any prefix of a frame is an even sample that ignores the data's order.
    """

    def __init__(self, data: Data, up: str, features: list[str], canonical: bool) -> None:
        check_choice("up", up, UP_AXES)
        self.turn = np.array(TO_Y_UP[up], np.float64)
        pos, time = data.get("pos"), data.get("time")
        pos = check_points(pos, dimensions=3).detach().cpu() if canonical else pos
        if len(pos) == 0:
            raise ValueError("the sample has no points")
        columns = {name: _feature(data, name) for name in features if name != "extent"}
        self.source: ndarray | slice = slice(None)
        if canonical:
            x = torch.cat(list(columns.values()), dim=1) if columns else None
            frames = canonical_frames(pos, None, x, None if time is None else time.cpu())
            self.source, self.ptr = frames.order.numpy(), frames.ptr.numpy()
        elif time is None:
            self.ptr = np.array([0, len(pos)])
        elif ((steps := np.diff(time.numpy())) >= 0).all():
            self.ptr = np.concatenate([[0], np.flatnonzero(steps > 0) + 1, [len(pos)]])
        else:
            frames = Frames.of(pos, None, time)
            self.source, self.ptr = frames.order.numpy(), frames.ptr.numpy()
        self.pos = pos.numpy()[self.source]
        self.columns = {name: values.numpy()[self.source] for name, values in columns.items()}
        self.category = int(data.category) if "category" in data else None

    @property
    def num_frames(self) -> int:
        return len(self.ptr) - 1

    @cached_property
    def progress(self) -> ndarray:
        return pacing.progress(self.pos, self.ptr)

    @cached_property
    def ground(self) -> ndarray:
        """The two horizontal coordinates, ``[2, points]``."""
        return self.turn[::2].astype(self.pos.dtype) @ self.pos.T

    @cached_property
    def bounds(self) -> tuple[ndarray, ndarray]:
        return np.array([axis.min() for axis in self.pos.T]), np.array(
            [axis.max() for axis in self.pos.T]
        )

    def feature(self, name: str, rows: ndarray, rotation: ndarray) -> ndarray:
        if name == "extent":
            low, high = self.bounds
            return ((self.pos[rows] - low) / np.maximum(high - low, 1e-30) - 0.5) @ self.turn.T
        values = self.columns[name].take(rows, axis=0)
        return values @ (rotation @ self.turn).T if name == "normal" else values


def _feature(data: Data, name: str) -> torch.Tensor:
    if (values := data.get(name)) is None:
        kind = {"x": "intensities or other features (x)", "rgb": "colours", "normal": "normals"}[
            name
        ]
        raise ValueError(f"the model needs {kind}, and the sample has none")
    if len(values) != len(data.pos):
        raise ValueError(f"'{name}' has {len(values)} rows for {len(data.pos)} points")
    return check_points(values.reshape(len(values), -1), name).detach().cpu().float()
