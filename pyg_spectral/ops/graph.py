"""Graphs stored as each node's incoming edges, and weighted sums over them."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor

from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.capture import refuse_export, transforming, unknown_size, untransformed
from pyg_spectral.ops.cpu import graph as cpu
from pyg_spectral.ops.dispatch import has_kernel, precise, register, register_differentiable


def edge_list(edge_index: Any, num_nodes: int, flow: str = "source_to_target") -> Tensor:
    """Sources and targets :math:`(2, E)` of a graph in any of PyG's forms.

    As in PyG, a sparse matrix is the transposed adjacency: its rows are the targets.
    """
    refuse_export("the functions of pyg_spectral.spectral")
    if isinstance(edge_index, SparseTensor):
        edges = torch.stack(edge_index.coo()[1::-1])
    elif is_torch_sparse_tensor(edge_index):
        edges = edge_index.to_sparse_coo().coalesce().indices().flip(0)
    elif not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or edge_index.size(0) != 2:
        found = list(edge_index.shape) if isinstance(edge_index, Tensor) else edge_index
        raise ValueError(f"'edge_index' must have shape [2, edges] or be sparse, got {found}")
    elif edge_index.is_floating_point():
        raise ValueError(f"'edge_index' must hold integers, got {edge_index.dtype}")
    else:
        edges = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
        edges = edges.long() if flow == "source_to_target" else edges.long().flip(0)
    if edges.numel() > 0:
        lowest, highest = torch.stack(edges.aminmax()).tolist()
        if lowest < 0 or highest >= num_nodes:
            raise ValueError(
                f"'edge_index' names nodes {lowest} to {highest}, but there are {num_nodes}"
            )
    return edges


def _table_edges_shapes(table: Tensor, loops: str, flip: bool) -> list[Tensor]:
    return [table.new_empty(2, unknown_size()), table.new_empty(len(table) + 1)]


_table_edges = register("table_edges", cpu.table_edges, _table_edges_shapes)


_sort_edges = register(
    "sort_edges",
    cpu.sort_edges,
    lambda edges, nodes, loops: [edges.new_empty(3, unknown_size()), edges.new_empty(nodes + 1)],
)


def table_edges(
    table: Tensor, loops: str = "keep", flip: bool = False, full: bool = False
) -> list[Tensor]:
    """Sources and targets ``[2, E]`` from each target's row of sources, and the rows' offsets.

    Rows end in -1 where they are short. If the targets were among the points searched, ``loops``
    may "drop" each from its row or put it "first". Where duplicates have crowded it out, the row's
    last entry goes instead. ``flip`` lists the targets first. If the rows are known to be ``full``,
    nothing waits for the device.
    """
    if has_kernel(table):
        return _table_edges(table, loops, flip)
    itself = torch.arange(len(table), device=table.device)[:, None]
    if loops != "keep":
        table = torch.where(
            (table[:, :-1] == itself).cumsum(dim=1) > 0, table[:, 1:], table[:, :-1]
        )
    if loops == "first":
        table = torch.cat([itself, table], dim=1)
    if full:
        ends = [table.flatten(), itself.expand_as(table).flatten()]
    else:
        target, column = (table >= 0).nonzero(as_tuple=True)
        ends = [table[target, column], target]
    return [torch.stack(ends[::-1] if flip else ends), counts_to_ptr((table >= 0).sum(dim=1))]


class Neighborhoods(NamedTuple):
    """Edges sorted by target: node ``i`` receives edges ``ptr[i]:ptr[i + 1]``.

    ``edge_id`` is each edge's position in the list that it came from, or -1 for an added loop.
    ``degree`` is every node's, where they are known to be equal.
    """

    source: Tensor
    target: Tensor
    ptr: Tensor
    edge_id: Tensor | None = None
    degree: int | None = None

    @staticmethod
    def of_table(table: Tensor, loops: str = "keep", full: bool = False) -> "Neighborhoods":
        """See :func:`table_edges`."""
        (source, target), ptr = table_edges(table, loops, full=full)
        degree = table.size(1) - (loops == "drop") if full else None
        return Neighborhoods(source, target, ptr, None, degree)

    @staticmethod
    def of_edges(edges: Tensor, num_nodes: int, loops: str = "keep") -> "Neighborhoods":
        """From checked edges. ``loops`` is "keep", "drop", or "first" for one at each node."""
        if has_kernel(edges):
            (source, target, edge_id), ptr = _sort_edges(edges.long(), num_nodes, loops)
            return Neighborhoods(source, target, ptr, edge_id)
        source, target = edges
        edge_id = torch.arange(source.numel(), device=edges.device)
        loop_id = edge_id.new_full((num_nodes,), -1)
        if loops != "keep" and (is_loop := source == target).any():
            loop_id = loop_id.scatter_reduce(0, source[is_loop], edge_id[is_loop], "amax")
            edge_id = edge_id[~is_loop]
            source, target = source[edge_id], target[edge_id]
        if loops == "first":
            nodes = torch.arange(num_nodes, device=edges.device)
            source, target = torch.cat([nodes, source]), torch.cat([nodes, target])
            edge_id = torch.cat([loop_id, edge_id])
        if (target[1:] < target[:-1]).any():
            target, order = target.sort(stable=True)
            source, edge_id = source[order], edge_id[order]
        ptr = counts_to_ptr(target.bincount(minlength=num_nodes))
        return Neighborhoods(source, target, ptr, edge_id)

    def of_targets(self, nodes: slice) -> "Neighborhoods":
        """The edges into a range of nodes, which are numbered from its start."""
        ptr = self.ptr[nodes.start : nodes.stop + 1]
        edges = slice(int(ptr[0]), int(ptr[-1]))
        return Neighborhoods(self.source[edges], self.target[edges] - nodes.start, ptr - ptr[0])

    def edge_index(self) -> Tensor:
        return torch.stack([self.source, self.target])

    def ends(self, at_source: Tensor, at_target: Tensor) -> tuple[Tensor, Tensor]:
        return at_source.index_select(0, self.source), at_target.index_select(0, self.target)

    def total(self, values: Tensor) -> Tensor:
        """For each edge, the sum of a value over the edges that share its target."""
        sums = values.new_zeros(self.ptr.numel() - 1).index_add(0, self.target, values)
        return sums.index_select(0, self.target)

    def mean(self, values: Tensor) -> Tensor:
        return self.total(values) / self.ptr.diff().index_select(0, self.target)

    def normalize(self, weights: Tensor) -> Tensor:
        return weights / self.total(weights)


def sparse_pattern(graph: Neighborhoods) -> sparse.csr_array:
    """The graph as a SciPy matrix of ones, with a row for each target."""
    source, ptr = graph.source.cpu().numpy(), graph.ptr.cpu().numpy()
    return sparse.csr_array((np.ones(len(source)), source, ptr), shape=(len(ptr) - 1,) * 2)


def components(graph: Neighborhoods) -> Tensor:
    """Each node's connected component, whichever way the edges point, numbered by lowest node."""

    def label(graph: Neighborhoods) -> Tensor:
        if has_kernel(source := graph.source.cpu()):
            return cpu.components(source, graph.ptr.cpu())
        return torch.from_numpy(connected_components(sparse_pattern(graph), connection="weak")[1])

    return untransformed(label, graph).to(graph.ptr)


_neighbor_sum = register_differentiable(
    "neighbor_sum",
    cpu.neighbor_sum,
    cpu.neighbor_sum_backward,
    lambda x, weight, source, ptr: [x.new_empty(ptr.numel() - 1, x.size(1))],
    differentiable=1,
)


def neighbor_sum(x: Tensor, graph: Neighborhoods, weight: Tensor) -> Tensor:
    r""":math:`\sum_j w_{ij} \mathbf{x}_j` for each node, with no tensor of messages."""
    values = precise(x)
    weight = weight.to(values.dtype)
    if has_kernel(x) and not weight.requires_grad:
        return _neighbor_sum(values, weight, graph.source, graph.ptr).to(x.dtype)
    if transforming():  # The fused sum has first derivatives only.
        messages = weight[:, None] * values.index_select(0, graph.source)
        out = messages.new_zeros(graph.ptr.numel() - 1, x.size(1))
        return out.index_add(0, graph.target, messages).to(x.dtype)
    out = F.embedding_bag(
        graph.source, values, graph.ptr[:-1], mode="sum", per_sample_weights=weight
    )
    return out.to(x.dtype)
