"""Laplacians of undirected graphs."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.graph import edge_list


def indefinite() -> ValueError:
    return ValueError(
        "The negative weights give this graph a negative frequency. Only weights such as a "
        "mesh's cotangents, whose Laplacian has none, may be negative."
    )


def check_weights(weight: Tensor, edges: int, signed: bool) -> None:
    if weight.shape != (edges,):
        raise ValueError(f"'edge_weight' must have shape [{edges}], got {list(weight.shape)}")
    if not weight.isfinite().all():
        raise ValueError("'edge_weight' must be finite")
    if not signed and (weight < 0).any():
        raise ValueError(
            "'edge_weight' must not be negative, unless it holds cotangents and 'mass' is given"
        )


def check_one_normalization(normalization: str | None, mass: Tensor | None) -> None:
    if mass is not None and normalization is not None:
        raise ValueError("Masses already normalise the Laplacian: leave 'normalization' out")


def checked_mass(mass: Tensor, nodes: int) -> Tensor:
    if mass.shape != (nodes,):
        raise ValueError(f"'mass' must have shape [{nodes}], got {list(mass.shape)}")
    if not ((mass > 0) & mass.isfinite()).all():
        raise ValueError("'mass' must be positive and finite")
    return mass


def adjacency_matrix(
    edges: Tensor, weight: Tensor | None, num_nodes: int, signed: bool = False
) -> sparse.csr_array:
    """The float64 adjacency, symmetrised by "or": a pair gets the stronger of its two weights."""
    source, target = edges.cpu().numpy().astype(np.int32 if num_nodes < 2**31 else np.int64)
    if weight is None:
        values = np.ones(len(source), np.int32)
    else:
        check_weights(weight := weight.detach().cpu(), len(source), signed)
        values = weight.double().numpy()
    matrix = sparse.csr_array((values, (target, source)), shape=(num_nodes, num_nodes))
    if signed:
        return matrix.maximum(matrix.T).maximum(0) + matrix.minimum(matrix.T).minimum(0)
    return matrix.maximum(matrix.T).astype(np.float64)


def divide_by_mass(matrix: sparse.csr_array, mass: np.ndarray) -> None:
    """Scales rows and columns alike, which keeps the matrix symmetric."""
    scale = mass**-0.5
    matrix.data *= np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices]


def laplacian_matrix(adjacency: sparse.csr_array, normalization: str | None) -> sparse.csr_array:
    if (loops := adjacency.diagonal()).any():
        adjacency = adjacency - sparse.diags_array(loops)
    degree = adjacency.sum(axis=1)
    matrix = sparse.csr_array(sparse.diags_array(degree, shape=adjacency.shape) - adjacency)
    if normalization == "sym":
        divide_by_mass(matrix, np.where(degree > 0, degree, 1))
    elif normalization is not None:
        raise ValueError(f"'normalization' must be None or 'sym', got {normalization!r}")
    return matrix


def submatrix(matrix: sparse.csr_array, nodes: np.ndarray) -> sparse.csr_array:
    """The rows and columns of nodes that have no outside edges, in the order given."""
    rows, place = matrix[nodes], np.empty(matrix.shape[0], matrix.indices.dtype)
    place[nodes] = np.arange(len(nodes))
    return sparse.csr_array((rows.data, place.take(rows.indices), rows.indptr), (len(nodes),) * 2)


def entries_of(matrix: sparse.csr_array) -> tuple[Tensor, Tensor]:
    """Sources and targets ``[2, E]``, sorted by target, and their values."""
    entries = matrix.tocoo()
    edges = np.stack([entries.col, entries.row], dtype=np.int64)
    return torch.from_numpy(edges), torch.from_numpy(entries.data)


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

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import laplacian
        >>> laplacian(torch.tensor([[0], [1]]), num_nodes=2)[1].tolist()
        [1.0, -1.0, -1.0, 1.0]
    """
    adjacency = adjacency_matrix(*weighted_edges(edge_index, edge_weight, num_nodes), num_nodes)
    return entries_of(laplacian_matrix(adjacency, normalization))
