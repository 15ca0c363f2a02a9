"""The two ways of removing points that SM3D's masking experiment compares."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import check_points
from pyg_spectral.spectral.graph import Graph, neighbor_graph
from pyg_spectral.spectral.laplacian import laplacian_matrix
from pyg_spectral.transforms.attributes import drop_spectra
from pyg_spectral.transforms.base import PointTransform, frame_rows, frames_of
from pyg_spectral.transforms.sampling import shuffled_frames, subsample
from pyg_spectral.transforms.spectral import SpectralTransform


def _response(graph: Graph, pos: Tensor) -> Tensor:
    # Summing in the graph's order makes even the rounding, and so every tie, ignore the input's.
    pos = check_points(pos).detach()
    response = laplacian_matrix(graph.adjacency, None) @ graph.to_nodes(pos).numpy()
    strength = torch.from_numpy(response).norm(dim=1)
    return graph.to_points(strength if graph.mass is None else strength / graph.mass, pos)


def high_frequency_score(
    pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> Tensor:
    r"""The strength :math:`(N)` of each point's Laplacian response, without gradients.

    .. math::
        s_i = \| \textstyle\sum_j (\mathbf{p}_i - \mathbf{p}_j) \|

    :math:`j` runs over the neighbours in the undirected
    :func:`~pyg_spectral.spectral.point_graph`, whose arguments this takes. The score is large at
    corners, creases, borders and outliers.

    Example:
        >>> import torch
        >>> from pyg_spectral.transforms import high_frequency_score
        >>> high_frequency_score(torch.tensor([[0.0], [1.0], [2.0]]), k=3)
        tensor([3., 0., 3.])
    """
    return _response(neighbor_graph(pos, batch, k, time, None), pos)


@dataclass(eq=False)
class _Mask(PointTransform):
    ratio: float = 0.25

    def __post_init__(self) -> None:
        if not 0 <= self.ratio < 1:
            raise ValueError(f"'ratio' must lie in [0, 1), got {self.ratio}")

    def without_first(self, frames: Sequence[Tensor]) -> Tensor:
        kept = [rows[min(round(self.ratio * len(rows)), len(rows) - 1) :] for rows in frames]
        return torch.cat(kept).sort().values


@dataclass(eq=False)
class HighFrequencyMask(_Mask, SpectralTransform):
    r"""Drops the points of each frame that have the largest :func:`high_frequency_score`.

    The rest stay in order, with their attributes; edges, faces, bands and bases are dropped. A
    graph without :obj:`pos` is scored by :obj:`x`, and keeps the edges between the remaining nodes.

    Args:
        ratio (float): The share to drop, rounded to whole points. One point always stays.
            (default: :obj:`0.25`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`,
            where the score is twice the mean curvature. (default: :obj:`"knn"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import HighFrequencyMask
        >>> HighFrequencyMask(0.25)(Data(pos=torch.rand(40, 3))).num_nodes
        30
    """

    k: int = 10
    graph: str = "knn"

    def __post_init__(self) -> None:
        _Mask.__post_init__(self)
        SpectralTransform.__post_init__(self)

    def transform(self, data: Data) -> Data:
        if self.signal_name(data) == "x":
            score = _response(self.graph_of(data), self.signal(data, "x"))
            data = data.subgraph(self.without_first([score.argsort(descending=True, stable=True)]))
            drop_spectra(data)
            return data
        frames, score = frame_rows(frames_of(data)), _response(self.graph_of(data), data.pos)
        ranked = [rows[score[rows].argsort(descending=True, stable=True)] for rows in frames]
        return subsample(data, self.without_first(ranked))


@dataclass(eq=False)
class RandomMask(_Mask):
    r"""Drops as many points as :class:`HighFrequencyMask` does, but at random.

    Args:
        ratio (float): The share of each frame to drop. (default: :obj:`0.25`)
        seed (int, optional): The same seed drops the same points, whatever their order. With
            :obj:`None`, torch's global generator draws afresh. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomMask
        >>> RandomMask(0.25)(Data(pos=torch.rand(40, 3))).num_nodes
        30
    """

    seed: int | None = 0

    def transform(self, data: Data) -> Data:
        return subsample(data, self.without_first(shuffled_frames(data, self.seed)))
