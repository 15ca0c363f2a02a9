"""Turning a sample to the pose that a model expects."""

from dataclasses import dataclass

import numpy as np
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.axes import TO_Y_UP, UP_AXES
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import about, positions, turn

_HEADINGS = np.arange(-45, 45)
_MOST_POINTS = 4096
# A turn must shrink the footprint to this share. Round shapes gain less, and stay as they are.
_TIGHTER = 0.9


@dataclass(eq=False)
class TurnUpright(PointTransform):
    r"""Turns a sample, and its normals, so that y points up, as the models expect.

    Args:
        up (str, optional): The axis that points up now, such as :obj:`"z"` or :obj:`"-y"`.
            By default the sample's own :obj:`up`, which depth frames and LAS files have, or
            else :obj:`"z"`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import TurnUpright
        >>> TurnUpright("z")(Data(pos=torch.tensor([[1.0, 2.0, 3.0]]))).pos
        tensor([[ 1.,  3., -2.]])
    """

    up: str | None = None

    def __post_init__(self) -> None:
        check_choice("up", self.up or "z", UP_AXES)

    def transform(self, data: Data) -> Data:
        up = self.up or data.get("up") or "z"
        check_choice("up", up, UP_AXES)
        if "up" in data:
            data.up = "y"
        if up == "y":
            data.pos = positions(data)
            return data
        return turn(data, np.array(TO_Y_UP[up], np.float64))


@dataclass(eq=False)
class AlignSides(PointTransform):
    r"""Turns a y-up shape about the vertical to its smallest footprint, by at most 45°.

    Furniture and other boxy shapes then have their sides along the axes, as CAD models do. A
    shape that is aligned already, or round, stays as it is.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AlignSides
        >>> diamond = torch.tensor([[1.0, 0, 0], [0, 0, 1], [-1, 0, 0], [0, 0, -1]])
        >>> AlignSides()(Data(pos=diamond)).pos.abs().amax(dim=0)
        tensor([0.7071, 0.0000, 0.7071])
    """

    def heading(self, data: Data) -> float:
        """The turn in degrees."""
        pos = positions(data).numpy(force=True)
        if len(pos) == 0:
            return 0.0
        pos = pos[:: -(-len(pos) // _MOST_POINTS)].astype(np.float64)
        sides = np.stack([about(1, degrees)[::2] for degrees in _HEADINGS.tolist()])
        areas = np.ptp(sides @ (pos - pos[0]).T, axis=2).prod(axis=1)
        is_tighter = areas.min() < _TIGHTER * areas[_HEADINGS == 0][0]
        return float(_HEADINGS[areas.argmin()]) if is_tighter else 0.0

    def transform(self, data: Data) -> Data:
        degrees = self.heading(data)
        return turn(data, about(1, degrees)) if degrees else data
