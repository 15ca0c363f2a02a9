"""A fixed number of points from each frame."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.sampling import farthest_points
from pyg_spectral.transforms.attributes import drop_spectra, keep_points
from pyg_spectral.transforms.base import PointTransform, frame_rows, frames_of, seeded


def subsample(data: Data, rows: Tensor) -> Data:
    drop_spectra(data)
    return keep_points(data, rows)


def shuffled_frames(data: Data, seed: int | None) -> list[Tensor]:
    """Each frame's rows in a random order, which for one seed ignores the input's order."""
    generator = seeded(seed)
    frames = frame_rows(frames_of(data))
    return [rows[torch.randperm(len(rows), generator=generator)] for rows in frames]


@dataclass(eq=False)
class FarthestPoints(PointTransform):
    r"""Keeps an even spread of each frame's points, by farthest point sampling.

    It starts farthest from the centroid, so it draws no random numbers and ignores the points'
    order. Per-point attributes follow; edges, faces, bands and bases are dropped.

    Args:
        num_points (int): The points to keep in each frame.
        repeat (bool): Fill a smaller frame up by repeating its points. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import FarthestPoints
        >>> FarthestPoints(2)(Data(pos=torch.tensor([[0.0], [1], [2], [9]]))).pos.flatten()
        tensor([9., 0.])
    """

    num_points: int
    repeat: bool = False

    def __post_init__(self) -> None:
        check_counts(num_points=self.num_points)

    def transform(self, data: Data) -> Data:
        order, ptr, _ = frames_of(data)
        counts = ptr.diff().clamp(self.num_points if self.repeat else 0, self.num_points)
        return subsample(data, order[farthest_points(check_points(data.pos)[order], ptr, counts)])


@dataclass(eq=False)
class RandomPoints(PointTransform):
    r"""Keeps points of each frame, drawn uniformly without replacement.

    Per-point attributes follow; edges, faces, bands and bases are dropped.

    Args:
        num_points (int): The points to keep in each frame.
        repeat (bool): Fill a smaller frame up by repeating its points evenly.
            (default: :obj:`False`)
        seed (int, optional): Draw the same points at every call, whatever their order. By default
            torch's global generator draws afresh. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomPoints
        >>> RandomPoints(10)(Data(pos=torch.rand(100, 3))).pos.shape
        torch.Size([10, 3])
    """

    num_points: int
    repeat: bool = False
    seed: int | None = None

    def __post_init__(self) -> None:
        check_counts(num_points=self.num_points)

    def transform(self, data: Data) -> Data:
        frames = shuffled_frames(data, self.seed)
        if self.repeat and len(data.pos) > 0:
            frames = [rows.repeat(self.num_points // len(rows) + 1) for rows in frames]
        return subsample(data, torch.cat([rows[: self.num_points] for rows in frames]))
