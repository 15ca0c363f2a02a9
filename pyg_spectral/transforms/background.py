"""Removing what a fixed camera always sees."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.axes import TO_Y_UP, UP_AXES
from pyg_spectral.transforms.activity import even_rows
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.room import find_room
from pyg_spectral.transforms.sampling import subsample
from pyg_spectral.transforms.views import rows_by_frame

_FRAMES = 12
FRAME_POINTS = 8192


def upwards(up: str) -> ndarray:
    check_choice("up", up, UP_AXES)
    return np.array(TO_Y_UP[up][1], np.float64)


def camera_of(data: Data) -> ndarray:
    """Where the camera is among ``pos``: at the zero of the file's coordinates."""
    origin = data.get("origin")
    return np.zeros(3) if origin is None else -origin.numpy(force=True).reshape(3)


@dataclass(eq=False)
class RemoveBackground(PointTransform):
    r"""Keeps the person in a fixed camera's video, and removes floor, walls and furniture.

    Flat surfaces go first. The rest falls into objects, and those with moving parts stay whole, so
    a body at rest stays with its arm. If nothing moves, the tallest objects stay, unless they
    are shaped like a box. It needs no picture of the empty room and no unit of length. A video
    that shows no room is returned as it is. Furniture that the person touches stays with them.

    Args:
        up (str, optional): The axis that points up. By default the sample's own :obj:`up`, or else
            a camera's, :obj:`"-y"`.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RemoveBackground
        >>> wall = torch.rand(3000, 3) * torch.tensor([4, 3, 0]) + torch.tensor([-2, -2, 4])
        >>> body = torch.rand(900, 3) * torch.tensor([0.4, 1.8, 0.3]) + torch.tensor([0, -1, 3])
        >>> RemoveBackground()(Data(pos=torch.cat([wall, body]))).pos.equal(body)
        True
    """

    up: str | None = None

    def __post_init__(self) -> None:
        upwards(self.up or "y")

    def transform(self, data: Data) -> Data:
        if not len(pos := positions(data).detach().cpu().float().numpy()):
            return data
        frames = rows_by_frame(data)
        chosen = np.unique(np.linspace(0, len(frames) - 1, _FRAMES).round().astype(int))
        shown = (pos.take(frames[index], axis=0) for index in chosen)
        up = upwards(self.up or data.get("up") or "-y")
        room = find_room([own[even_rows(own, FRAME_POINTS)] for own in shown], up, camera_of(data))
        if room is None:
            return data
        kept = np.concatenate([rows[room.person(pos.take(rows, axis=0))] for rows in frames])
        return subsample(data, torch.from_numpy(np.sort(kept)))
