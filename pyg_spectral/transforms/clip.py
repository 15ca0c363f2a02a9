"""A fixed number of frames from a video."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.batching import Frames, check_points
from pyg_spectral.transforms.attributes import PER_FRAME, keep_points
from pyg_spectral.transforms.base import PointTransform, frame_rows


def keep_frames(data: Data, frames: Sequence[ndarray], chosen: list[int]) -> Data:
    """Keeps the chosen ones of the frames, which are given by their rows, and renumbers them."""
    for key in *PER_FRAME, "progress":
        if getattr(data.get(key), "shape", ())[:1] == (len(frames),):
            data[key] = data[key][chosen]
    members = [frames[i] for i in chosen]
    del data.time
    data = keep_points(data, torch.from_numpy(np.concatenate(members)))
    time = np.repeat(np.arange(len(members)), [len(rows) for rows in members])
    data.time = torch.from_numpy(time).to(data.pos.device)
    return data


@dataclass(eq=False)
class Clip(PointTransform):
    r"""Keeps evenly spaced frames of a video, and renumbers :obj:`time` from zero.

    Only frames that have points count, and a video that ends too soon holds its last frame.
    Bands and bases stay valid, as frames are kept whole; edges and faces are dropped.

    Args:
        length (int): The number of frames.
        stride (int): The step between them. (default: :obj:`1`)
        start (int or str): The first frame's position, :obj:`"center"`, or :obj:`"random"` to
            draw it from torch's global generator. (default: :obj:`"center"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import Clip
        >>> Clip(2, stride=3)(Data(pos=torch.rand(8, 3), time=torch.arange(8))).time
        tensor([0, 1])
    """

    length: int
    stride: int = 1
    start: int | str = "center"

    def __post_init__(self) -> None:
        check_counts(length=self.length, stride=self.stride)
        is_position = isinstance(self.start, int) and self.start >= 0
        if not is_position and self.start not in ("center", "random"):
            raise ValueError(f"'start' must be 'center', 'random' or from 0 up, got {self.start!r}")

    def _choose(self, frames: int) -> Tensor:
        steps = torch.arange(self.length) * self.stride
        last_start = max(0, frames - 1 - int(steps[-1]))
        if isinstance(self.start, int):
            if self.start >= frames:
                raise ValueError(f"'start' is {self.start}, but the video has {frames} frames")
            start = self.start
        elif self.start == "random":
            start = int(torch.randint(last_start + 1, ()))
        else:
            start = last_start // 2
        return (start + steps).clamp(max=frames - 1)

    def transform(self, data: Data) -> Data:
        pos = check_points(data.pos)
        if "time" not in data:
            raise ValueError("Clip takes a video, but the sample has no 'time'")
        frames = [rows.numpy(force=True) for rows in frame_rows(Frames.of(pos, time=data.time))]
        return keep_frames(data, frames, self._choose(len(frames)).tolist())
