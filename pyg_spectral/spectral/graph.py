"""The form that every kind of graph takes before it is decomposed or filtered."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.batching import batch_to_ptr, check_points
from pyg_spectral.ops.graph import table_edges
from pyg_spectral.ops.neighbors import own_table
from pyg_spectral.ops.order import canonical_frames, invert
from pyg_spectral.spectral.laplacian import (
    adjacency_matrix,
    check_one_normalization,
    checked_mass,
    divide_by_mass,
    laplacian_matrix,
    weighted_edges,
)


def check_graphs_apart(edges: Tensor, batch: Tensor | None) -> None:
    if batch is not None and (batch[edges[0]] != batch[edges[1]]).any():
        raise ValueError("'edge_index' links nodes that 'batch' puts in different graphs")


class Graph(NamedTuple):
    """Undirected graphs on the CPU, of which graph ``i`` owns nodes ``ptr[i]:ptr[i + 1]``.

    ``node`` is the node of each of the caller's points. On a surface several points may have one
    node, and ``share`` is each one's part of its mass.
    """

    adjacency: sparse.csr_array
    ptr: Tensor
    node: Tensor
    mass: Tensor | None = None
    share: Tensor | None = None

    @property
    def size(self) -> int:
        return self.adjacency.shape[0]

    def laplacian(self, normalization: str | None = None) -> tuple[sparse.csr_array, np.ndarray]:
        """The symmetric Laplacian, and the vector of frequency zero."""
        check_one_normalization(normalization, self.mass)
        matrix = laplacian_matrix(self.adjacency, normalization)
        if self.mass is not None:
            divide_by_mass(matrix, self.mass.numpy())
            return matrix, self.mass.sqrt().numpy()
        if normalization is None:
            return matrix, np.ones(self.size)
        degree = self.adjacency.sum(axis=1) - self.adjacency.diagonal()
        return matrix, np.sqrt(np.where(degree > 0, degree, 1))

    def to_nodes(self, x: Tensor) -> Tensor:
        """A signal ``[points, F]`` on the nodes, in float64."""
        x = x.cpu().double() if self.share is None else x.cpu() * self.share[:, None]
        return x.new_zeros(self.size, x.size(1)).index_add_(0, self.node, x)

    def to_points(self, x: Tensor, like: Tensor) -> Tensor:
        return x.to(like.dtype).index_select(0, self.node).to(like.device)

    def with_rest(self, lower: Tensor, x: Tensor) -> Tensor:
        """Takes bands ``[nodes, B, F]`` to the points, and adds the band that ``x`` has left."""
        lower = lower.index_select(0, self.node)
        bands = torch.cat([lower, (x.cpu() - lower.sum(dim=1))[:, None]], dim=1)
        return bands.to(x.dtype).to(x.device)


def neighbor_edges(
    pos: Tensor, batch: Tensor | None, k: int, time: Tensor | None, x: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The canonical order, its frames' offsets, and the edges between points in that order."""
    if k < 1:
        raise ValueError(f"'k' must be at least 1, got {k}")
    order, ptr, _ = canonical_frames(pos, batch, x, time)
    points = check_points(pos).index_select(0, order)
    return order, ptr, table_edges(own_table(points, ptr, k), "drop")[0]


def neighbor_graph(
    pos: Tensor, batch: Tensor | None, k: int, time: Tensor | None, x: Tensor | None
) -> Graph:
    order, ptr, edges = neighbor_edges(pos, batch, k, time, x)
    return Graph(adjacency_matrix(edges, None, len(order)), ptr.cpu(), invert(order).cpu())


def given_graph(
    edge_index: Any,
    edge_weight: Tensor | None,
    mass: Tensor | None,
    batch: Tensor | None,
    nodes: int,
    order: Tensor | None = None,
) -> Graph:
    """``order`` lists the caller's nodes in the order that they are to have."""
    edges, edge_weight = weighted_edges(edge_index, edge_weight, nodes)
    edges, node = edges.cpu(), torch.arange(nodes)
    mass = None if mass is None else checked_mass(mass.detach().cpu().double(), nodes)
    if order is not None:
        node = invert(order := order.cpu())
        edges, mass = node[edges], None if mass is None else mass[order]
    ptr = batch_to_ptr(batch, node)
    check_graphs_apart(edges, None if batch is None else batch.cpu())
    return Graph(adjacency_matrix(edges, edge_weight, nodes, mass is not None), ptr, node, mass)
