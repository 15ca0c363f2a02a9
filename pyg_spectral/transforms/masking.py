"""The two ways of removing points that SM3D's masking experiment compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.order import canonical_frames, invert
from pyg_spectral.spectral import point_graph
from pyg_spectral.spectral.laplacian import adjacency_matrix, laplacian_matrix
from pyg_spectral.transforms.base import PointTransform, frame_rows, frames_as_batch, frames_of
from pyg_spectral.transforms.sampling import shuffled_frames, subsample


def high_frequency_score(
    pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> Tensor:
    r"""The strength :math:`(N)` of each point's Laplacian response, without gradients.

    .. math::
        s_i = \| \textstyle\sum_j (\mathbf{p}_i - \mathbf{p}_j) \|

    :math:`j` runs over the neighbours in the undirected
    :func:`~pyg_spectral.spectral.point_graph`, whose arguments this takes. The score is large at
    corners, creases, borders and outliers.
    """
    pos = check_points(pos).detach()
    # Summing in canonical order makes even the rounding, and so every tie, ignore the input's.
    frames = canonical_frames(pos, batch, time=time)
    points = pos[frames.order]
    adjacency = adjacency_matrix(point_graph(points, frames_as_batch(frames), k), None, len(pos))
    response = laplacian_matrix(adjacency, None) @ points.cpu().double().numpy()
    return torch.from_numpy(response).norm(dim=1).to(pos)[invert(frames.order)]


@dataclass(eq=False)
class _Mask(PointTransform):
    ratio: float = 0.25

    def __post_init__(self) -> None:
        if not 0 <= self.ratio < 1:
            raise ValueError(f"'ratio' must lie in [0, 1), got {self.ratio}")

    def drop_first(self, data: Data, frames: Sequence[Tensor]) -> Data:
        kept = [rows[min(round(self.ratio * len(rows)), len(rows) - 1) :] for rows in frames]
        return subsample(data, torch.cat(kept).sort().values)


@dataclass(eq=False)
class HighFrequencyMask(_Mask):
    r"""Drops the points of each frame that have the largest :func:`high_frequency_score`.

    The rest stay in order, with their attributes; edges, faces, bands and bases are dropped.

    Args:
        ratio (float): The share to drop, rounded to whole points. One point always stays.
            (default: :obj:`0.25`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
    """

    k: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(k=self.k)

    def transform(self, data: Data) -> Data:
        ranked = []
        for rows in frame_rows(frames_of(data)):
            score = high_frequency_score(data.pos[rows], k=self.k)
            ranked.append(rows[score.argsort(descending=True, stable=True)])
        return self.drop_first(data, ranked)


@dataclass(eq=False)
class RandomMask(_Mask):
    r"""Drops as many points as :class:`HighFrequencyMask` does, but at random.

    Args:
        ratio (float): The share of each frame to drop. (default: :obj:`0.25`)
        seed (int, optional): The same seed drops the same points, whatever their order. With
            :obj:`None`, torch's global generator draws afresh. (default: :obj:`0`)
    """

    seed: int | None = 0

    def transform(self, data: Data) -> Data:
        return self.drop_first(data, shuffled_frames(data, self.seed))
