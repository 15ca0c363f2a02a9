"""Laplacians of undirected graphs."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.graph import edge_list


def adjacency_matrix(edges: Tensor, weight: Tensor | None, num_nodes: int) -> sparse.csr_array:
    """The float64 adjacency, symmetrised by "or": a pair gets the larger of its two weights."""
    source, target = edges.cpu().numpy().astype(np.int32 if num_nodes < 2**31 else np.int64)
    shape = num_nodes, num_nodes
    if weight is None:
        matrix = sparse.csr_array((np.ones(len(source), np.int32), (target, source)), shape=shape)
    else:
        values = weight.detach().cpu().double().numpy()
        if values.shape != source.shape:
            raise ValueError(
                f"'edge_weight' must have shape [{len(source)}], got {list(weight.shape)}"
            )
        if not ((values >= 0) & (values < np.inf)).all():
            raise ValueError("'edge_weight' must be finite and not negative")
        matrix = sparse.csr_array((values, (target, source)), shape=shape)
    return matrix.maximum(matrix.T).astype(np.float64)


def laplacian_matrix(adjacency: sparse.csr_array, normalization: str | None) -> sparse.csr_array:
    if (loops := adjacency.diagonal()).any():
        adjacency = adjacency - sparse.diags_array(loops)
    degree = adjacency.sum(axis=1)
    matrix = sparse.csr_array(sparse.diags_array(degree, shape=adjacency.shape) - adjacency)
    if normalization == "sym":
        scale = np.where(degree > 0, degree, 1) ** -0.5
        matrix.data *= np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices]
    elif normalization is not None:
        raise ValueError(f"'normalization' must be None or 'sym', got {normalization!r}")
    return matrix


def weighted_edges(
    edge_index: Any, edge_weight: Tensor | None, num_nodes: int
) -> tuple[Tensor, Tensor | None]:
    """An edge list with its weights, which a sparse matrix brings along."""
    if edge_weight is None and hasattr(edge_index, "coo"):
        edge_weight = edge_index.coo()[2]
    elif edge_weight is None and getattr(edge_index, "layout", torch.strided) != torch.strided:
        edge_weight = edge_index.to_sparse_coo().coalesce().values()
    return edge_list(edge_index, num_nodes), edge_weight


def laplacian(
    edge_index: Any,
    num_nodes: int,
    edge_weight: Tensor | None = None,
    normalization: str | None = None,
) -> tuple[Tensor, Tensor]:
    r"""The Laplacian :math:`D - W`, or :math:`D^{-1/2} (D - W) D^{-1/2}` with :obj:`"sym"`.

    An edge in either direction links both nodes, with the larger weight if both are given.
    Repeated edges add up, self-loops are ignored, and an isolated node has frequency zero.

    Args:
        edge_index (Tensor or SparseTensor): The graph, in any of PyG's forms.
        num_nodes (int): The number of nodes.
        edge_weight (Tensor, optional): Weights that are not negative. (default: :obj:`None`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)

    Returns:
        The entries' positions :math:`(2, E)`, sorted by the second row, and their float64 values,
        both on the CPU.
    """
    adjacency = adjacency_matrix(*weighted_edges(edge_index, edge_weight, num_nodes), num_nodes)
    entries = laplacian_matrix(adjacency, normalization).tocoo()
    return torch.from_numpy(np.stack([entries.col, entries.row])).long(), torch.from_numpy(
        entries.data
    )
