"""Neighbour graphs that need no compiled extension."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops import knn_graph, radius_graph
from pyg_spectral.transforms.attributes import drop_edges
from pyg_spectral.transforms.base import PointTransform, frames_as_batch, frames_of


class _NeighborGraph(PointTransform):
    @abstractmethod
    def edges(self, pos: Tensor, batch: Tensor) -> Tensor: ...

    def transform(self, data: Data) -> Data:
        frames = frames_of(data)
        drop_edges(data)
        data.edge_index = frames.order[self.edges(data.pos[frames.order], frames_as_batch(frames))]
        return data


@dataclass(eq=False)
class KNNGraph(_NeighborGraph):
    r"""Sets :obj:`edge_index` to link each point with the :obj:`k` nearest in its frame.

    Ties are broken in a way that ignores the points' order. Old edge attributes are dropped.

    Args:
        k (int): The number of neighbours. (default: :obj:`6`)
        loop (bool): Count the point itself as the first. (default: :obj:`False`)
        force_undirected (bool): Add the reverse of each edge. (default: :obj:`False`)
        flow (str): :obj:`"source_to_target"` leads edges from the neighbours to the point, and
            :obj:`"target_to_source"` the other way. (default: :obj:`"source_to_target"`)
        cosine (bool): Compare directions, not positions. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import KNNGraph
        >>> KNNGraph(4)(Data(pos=torch.rand(20, 3))).edge_index.shape
        torch.Size([2, 80])
    """

    k: int = 6
    loop: bool = False
    force_undirected: bool = False
    flow: str = "source_to_target"
    cosine: bool = False

    def __post_init__(self) -> None:
        check_counts(k=self.k)

    def edges(self, pos: Tensor, batch: Tensor) -> Tensor:
        edges = knn_graph(pos, self.k, batch, self.loop, self.flow, self.cosine)
        return to_undirected(edges, num_nodes=len(pos)) if self.force_undirected else edges


@dataclass(eq=False)
class RadiusGraph(_NeighborGraph):
    r"""Sets :obj:`edge_index` to link each point with those strictly within :obj:`r` in its frame.

    Old edge attributes are dropped.

    Args:
        r (float): The radius.
        loop (bool): Count the point itself. (default: :obj:`False`)
        max_num_neighbors (int): Of more neighbours, an even sample of this many is kept, which
            ignores the points' order. (default: :obj:`32`)
        flow (str): As for :class:`KNNGraph`. (default: :obj:`"source_to_target"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RadiusGraph
        >>> RadiusGraph(1.5)(Data(pos=torch.tensor([[0.0], [1.0], [5.0]]))).num_edges
        2
    """

    r: float
    loop: bool = False
    max_num_neighbors: int = 32
    flow: str = "source_to_target"

    def __post_init__(self) -> None:
        check_counts(max_num_neighbors=self.max_num_neighbors)
        if not self.r > 0:
            raise ValueError(f"'r' must be positive, got {self.r}")

    def edges(self, pos: Tensor, batch: Tensor) -> Tensor:
        return radius_graph(pos, self.r, batch, self.loop, self.max_num_neighbors, self.flow)
