"""Centring and scaling, in float64 so that map coordinates keep their precision."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import move, positions

# A tile's floor is this quantile of its heights, which stray low points do not move.
_FLOOR_QUANTILE = 0.02


def check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"'{name}' must be a positive number, not {value!r}")


def _axes(pos: Tensor) -> ndarray:
    """A copy as ``[3, points]``, since reductions over a short last axis are slow."""
    return np.array(pos.numpy(force=True).T, np.float64, order="C")


def _centre(axes: ndarray, mode: str) -> ndarray:
    if mode == "median":
        return np.partition(axes, middle := axes.shape[1] // 2, axis=1)[:, middle]
    return (axes.min(1) + axes.max(1)) / 2 if mode == "box" else axes.mean(1)


def _moved(data: Data, pos: Tensor, axes: ndarray, factors: ndarray) -> Data:
    """Sets the coordinates to centred ``axes`` times the ``factors``."""
    scaled = (axes * factors[:, None]).T.astype(np.float32, order="C")
    moved = torch.from_numpy(scaled).to(pos.device)
    if pos.requires_grad:  # The centre and the size count as constants.
        moved = moved + ((pos - pos.detach()) * pos.new_tensor(factors)).float()
    return move(data, moved)


@dataclass(eq=False)
class Normalize(PointTransform):
    r"""Centres and scales a cloud, or a video as a whole. The result is float32.

    Args:
        mode (str): :obj:`"sphere"` centres on the mean and divides by the largest radius, and
            :obj:`"rms"` by the root-mean-square radius. :obj:`"box"` is :obj:`"sphere"` about the
            bounding box's centre. :obj:`"center"` keeps the units, as does :obj:`"median"`, which
            centres on each axis's median. (default: :obj:`"sphere"`)
        scale (float): Multiplies the result. (default: :obj:`1`)
        depth_gain (float): Multiplies z first. (default: :obj:`1`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import Normalize
        >>> Normalize()(Data(pos=torch.tensor([[100.0, 5, 0], [104, 5, 0]]))).pos
        tensor([[-1.,  0.,  0.],
                [ 1.,  0.,  0.]])
    """

    mode: str = "sphere"
    scale: float = 1.0
    depth_gain: float = 1.0

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, ("sphere", "box", "rms", "center", "median"))
        check_positive(scale=self.scale, depth_gain=self.depth_gain)

    def transform(self, data: Data) -> Data:
        if len(pos := positions(data)) == 0:
            return data
        axes, gains, size = _axes(pos), np.array([1, 1, self.depth_gain]), 1.0
        axes -= _centre(axes, self.mode)[:, None]
        if self.mode not in ("center", "median"):
            squares = np.einsum("i,ij,ij->j", gains**2, axes, axes)
            size = math.sqrt(squares.mean() if self.mode == "rms" else squares.max()) or 1.0
        return _moved(data, pos, axes, gains * (self.scale / size))


@dataclass(eq=False)
class NormalizeTile(PointTransform):
    r"""Puts a y-up tile's centre and floor at the origin, and measures it in tile sides.

    Unlike :class:`Normalize`, it keeps heights comparable between tiles. The centre is the
    :obj:`tile_center` that :class:`TileViews` sets, or else that of the bounding box.

    Args:
        size (float): A tile's side, in the data's units.
        scale (float): Multiplies the result. (default: :obj:`1`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import NormalizeTile
        >>> NormalizeTile(10)(Data(pos=torch.tensor([[0.0, 300, 0], [10, 320, 10]]))).pos
        tensor([[-0.5000,  0.0000, -0.5000],
                [ 0.5000,  2.0000,  0.5000]])
    """

    size: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        check_positive(size=self.size, scale=self.scale)

    def transform(self, data: Data) -> Data:
        if len(pos := positions(data)) == 0:
            return data
        axes, rank = _axes(pos), int(_FLOOR_QUANTILE * len(pos))
        centre = (axes.min(1) + axes.max(1)) / 2
        if (stated := data.pop("tile_center", None)) is not None:
            centre[::2] = stated.numpy(force=True).ravel()
        centre[1] = np.partition(axes[1], rank)[rank]
        return _moved(data, pos, axes - centre[:, None], np.full(3, self.scale / self.size))
