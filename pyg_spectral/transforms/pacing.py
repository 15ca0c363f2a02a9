"""Choosing a video's frames by how much has moved, not by how much time has passed."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.views import rows_by_frame

_DIRECTIONS = np.array([step for step in product((-1.0, 0.0, 1.0), repeat=3) if any(step)])
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_MOST_POINTS = 2048
# The farthest hundredth of a body follows a hand, at any density and despite a stray point.
_OUTERMOST = 0.01
# Noise is the stillest quarter's change, or a fifth of the sixth largest, which no glitch sets.
_STILL_SHARE, _FAST_STEPS, _FAST_SHARE = 0.25, 6, 0.2
_IDLE_PACE = 0.02


def _outline(pos: ndarray) -> ndarray:
    """How far a frame reaches along each direction."""
    reach = _DIRECTIONS @ pos[:: -(-len(pos) // _MOST_POINTS)].T
    count = max(1, round(_OUTERMOST * reach.shape[1]))
    return np.partition(reach, -count, axis=1)[:, -count:].mean(axis=1)


def _measure(data: Data) -> ndarray:
    pos, frames = positions(data).numpy(force=True), rows_by_frame(data)
    if len(frames) == 1:
        return np.zeros(1)
    outlines = np.array([_outline(pos.take(rows, axis=0)) for rows in frames])
    change = np.linalg.norm(np.diff(outlines, axis=0), axis=1)
    noise = max(np.quantile(change, _STILL_SHARE), _FAST_SHARE * np.sort(change)[-_FAST_STEPS:][0])
    pace = np.sqrt((change - noise).clip(min=0))
    total = np.cumsum([0, *(pace + (_IDLE_PACE * pace.mean() or 1))])
    return total / total[-1]


def progress_of(data: Data) -> ndarray:
    stored = data.get("progress")
    return _measure(data) if stored is None else stored.numpy(force=True).astype(np.float64)


def frames_at(progress: ndarray, shares: ndarray) -> ndarray:
    """The frames by which these shares of the motion have happened."""
    return np.interp(shares, progress, np.arange(len(progress))).round().astype(int)


@dataclass(eq=False)
class AddProgress(PointTransform):
    r"""Sets :obj:`progress`: for each frame, the share of the video's motion that has happened.

    :class:`ClipViews` paces clips by it, and otherwise measures it at every call. Motion is the
    change in a frame's reach along 26 directions, less the video's noise.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddProgress
        >>> pos = torch.tensor([0.0, 0, 0, 1, 2])[:, None].expand(5, 3)
        >>> AddProgress()(Data(pos=pos, time=torch.arange(5))).progress.round(decimals=1)
        tensor([0.0000, 0.0000, 0.0000, 0.5000, 1.0000])
    """

    def transform(self, data: Data) -> Data:
        data.progress = torch.from_numpy(_measure(data)).float()
        return data


@dataclass(eq=False)
class AddPhase(PointTransform):
    r"""Sets :obj:`phase`: how long after the clip's mean :obj:`time` each point was seen.

    The models know only the order of frames. As a feature, this shows them pace and gaps too.

    Args:
        length (int): The frames of a whole clip, over which the phase goes from about -2 to 2.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddPhase
        >>> AddPhase(8)(Data(pos=torch.rand(3, 3), time=torch.tensor([0, 1, 5]))).phase
        tensor([-1.0000, -0.5000,  1.5000])
    """

    length: int

    def __post_init__(self) -> None:
        check_counts(length=self.length)

    def transform(self, data: Data) -> Data:
        if (time := data.get("time")) is None:
            raise ValueError("AddPhase takes a video, but the sample has no 'time'")
        time = (time - time[:1]).float()
        data.phase = (time - time.mean()) * (4 / self.length)
        return data
