"""Centring and scaling, in float64 so that map coordinates keep their precision."""

import math
from dataclasses import dataclass

import torch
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


def _axes(pos: Tensor) -> Tensor:
    """A copy as ``[3, points]``, on the host, as some devices have no float64."""
    return pos.cpu().T.to(torch.float64, copy=True, memory_format=torch.contiguous_format)


def _points(axes: Tensor, like: Tensor) -> Tensor:
    return axes.T.to(torch.float32, memory_format=torch.contiguous_format).to(like.device)


@dataclass(eq=False)
class Normalize(PointTransform):
    r"""Centres and scales a cloud, or a video as a whole. The result is float32.

    Args:
        mode (str): :obj:`"sphere"` centres on the mean and divides by the largest radius, and
            :obj:`"rms"` by the root-mean-square radius. :obj:`"box"` is :obj:`"sphere"` about the
            bounding box's centre. :obj:`"center"` keeps the units. (default: :obj:`"sphere"`)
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
        check_choice("mode", self.mode, ("sphere", "box", "rms", "center"))
        check_positive(scale=self.scale, depth_gain=self.depth_gain)

    def transform(self, data: Data) -> Data:
        if len(pos := positions(data)) == 0:
            return data
        axes = _axes(pos)
        if self.depth_gain != 1:
            axes[2] *= self.depth_gain
        centre = (axes.amin(dim=1) + axes.amax(dim=1)) / 2 if self.mode == "box" else axes.mean(1)
        axes, size = axes - centre[:, None], 1.0
        if self.mode != "center":
            squares = axes.detach().square().sum(dim=0)
            size = math.sqrt(squares.mean() if self.mode == "rms" else squares.max()) or 1.0
        return move(data, _points(axes * (self.scale / size), pos))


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
        axes = _axes(pos)
        centre = (axes.amin(dim=1) + axes.amax(dim=1)) / 2
        if (stated := data.pop("tile_center", None)) is not None:
            centre[::2] = stated.cpu().flatten()
        centre[1] = axes[1].kthvalue(int(_FLOOR_QUANTILE * len(pos)) + 1).values
        return move(data, _points((axes - centre[:, None]) * (self.scale / self.size), pos))
