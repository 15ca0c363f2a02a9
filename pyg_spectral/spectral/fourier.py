"""Graph Fourier bases and transforms."""

from typing import Any, NamedTuple

import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral.ops.batching import Padding, batch_to_ptr, equal_size_groups
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.ops.order import canonical_order, invert
from pyg_spectral.spectral.eigen import check_dense_size, component_spectra, dense_blocks, settle
from pyg_spectral.spectral.laplacian import adjacency_matrix, laplacian_matrix, weighted_edges

_WHOLE_GRAPH_NODES = 400


class FourierBasis(NamedTuple):
    """Frequencies ``[graphs, K]``, ascending, and eigenvectors ``[nodes, K]``.

    A graph of fewer than ``K`` nodes is padded with zeros, where ``mask`` is false.
    """

    values: Tensor
    vectors: Tensor
    mask: Tensor


def check_graphs_apart(edges: Tensor, batch: Tensor | None) -> None:
    if batch is not None and (batch[edges[0]] != batch[edges[1]]).any():
        raise ValueError("'edge_index' links nodes that 'batch' puts in different graphs")


def _lowest_of_large(laplacian: sparse.csr_array, k: int) -> tuple[Tensor, Tensor]:
    """Merges the components' spectra. Of equal frequencies, a larger component's comes first."""
    found = []
    for nodes, values, vectors in reversed(list(component_spectra(laplacian, k))):
        values[:, 0] = 0
        for members, own, columns in zip(nodes[:k], values, settle(values, vectors), strict=False):
            found += [(value, members, columns[:, i]) for i, value in enumerate(own[:k].tolist())]
    found = sorted(found, key=lambda pair: pair[0])[:k]
    basis = torch.zeros(laplacian.shape[0], len(found), dtype=torch.float64)
    for i, (_, members, column) in enumerate(found):
        basis[members, i] = column
    return basis.new_tensor([value for value, *_ in found]), basis


@torch.compiler.disable
def fourier_basis(
    edge_index: Any,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    num_nodes: int | None = None,
    k: int | None = None,
    normalization: str | None = None,
    pos: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> FourierBasis:
    r"""The sorted, orthonormal eigenvectors of each graph's :func:`laplacian`.

    Each is signed so that :math:`\sum_i u_i^3 > 0`. On a symmetric graph that leaves some signs,
    and the basis of each repeated eigenvalue, open: with :obj:`pos` these too ignore node order.
    The work is done in float64, without gradients. A full basis is limited to 4,096 nodes a graph.

    Args:
        edge_index (Tensor or SparseTensor): The graph, in any of PyG's forms.
        edge_weight (Tensor, optional): Weights that are not negative. (default: :obj:`None`)
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)
        num_nodes (int, optional): Needed if nothing else shows it. (default: :obj:`None`)
        k (int, optional): Find only the lowest :obj:`k` frequencies. (default: :obj:`None`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)
        pos (Tensor, optional): The nodes' coordinates. (default: :obj:`None`)
        dtype (torch.dtype, optional): The result's type. By default, that of the weights or
            coordinates, and at least float32.
    """
    if k is not None and k < 1:
        raise ValueError(f"'k' must be at least 1, got {k}")
    if num_nodes is None:
        per_node = batch if batch is not None else pos
        num_nodes = maybe_num_nodes(edge_index) if per_node is None else per_node.size(0)
    edges, edge_weight = weighted_edges(edge_index, edge_weight, num_nodes)
    order = torch.arange(num_nodes, device=edges.device)
    ptr = batch_to_ptr(batch, order).cpu()
    check_graphs_apart(edges, batch)
    width = k or max(ptr.diff().tolist(), default=0)
    if k is None:
        check_dense_size(width, "k= for the lowest frequencies, or chebyshev_filter")
    if pos is not None:
        order = canonical_order(pos, batch)
    place = invert(order)
    laplacian = laplacian_matrix(
        adjacency_matrix(place[edges], edge_weight, num_nodes), normalization
    )

    example = edge_weight if edge_weight is not None else pos
    dtype = dtype or (torch.float32 if example is None else precise(example).dtype)
    values = torch.zeros(ptr.numel() - 1, width, dtype=dtype)
    vectors = torch.zeros(num_nodes, width, dtype=dtype)
    for graphs, nodes in equal_size_groups(ptr):
        size = nodes.size(1)
        if size <= max(_WHOLE_GRAPH_NODES, width):
            check_dense_size(size, "a smaller k, or chebyshev_filter")
            found, columns = eigh(dense_blocks(laplacian, nodes))
            values[graphs, :size] = found[:, :width].clamp(min=0).to(dtype)
            vectors[nodes, :size] = settle(found, columns)[:, :, :width].to(dtype)
            continue
        for graph, start in zip(graphs.tolist(), nodes[:, 0].tolist(), strict=True):
            own = slice(start, start + size)
            values[graph], vectors[own] = _lowest_of_large(laplacian[own, own], width)
    mask = torch.arange(width) < ptr.diff()[:, None]
    return FourierBasis(*(x.to(edges.device) for x in (values, vectors[place.cpu()], mask)))


def _padded(basis: FourierBasis | Tensor, batch: Tensor | None) -> tuple[Tensor, Padding]:
    vectors = basis.vectors if isinstance(basis, FourierBasis) else basis
    padding = Padding.of(batch_to_ptr(batch, vectors))
    return padding.pad(vectors), padding


def _product(basis: Tensor, signal: Tensor) -> Tensor:
    signal = precise(signal)
    with torch.autocast(signal.device.type, enabled=False):
        return basis.to(signal.dtype) @ signal


def gft(x: Tensor, basis: FourierBasis | Tensor, batch: Tensor | None = None) -> Tensor:
    r"""The coefficients :math:`\mathbf{U}^{\top} \mathbf{X}` of each graph's signal.

    Args:
        x (Tensor): The signal :math:`(N, F)`.
        basis (FourierBasis or Tensor): A basis, or its eigenvectors :math:`(N, K)`.
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)

    Returns:
        :math:`(\textrm{graphs}, K, F)`, in float32 or better.
    """
    vectors, padding = _padded(basis, batch)
    if x.dim() != 2 or x.size(0) != int(padding.sizes.sum()):
        raise ValueError(f"'x' must have a row of channels for each node, got {list(x.shape)}")
    return _product(vectors.mT, padding.pad(x))


def igft(coefficients: Tensor, basis: FourierBasis | Tensor, batch: Tensor | None = None) -> Tensor:
    r"""The inverse of :func:`gft`: the signal :math:`\mathbf{U} \hat{\mathbf{X}}`."""
    vectors, padding = _padded(basis, batch)
    if coefficients.dim() != 3 or coefficients.shape[:2] != (vectors.size(0), vectors.size(2)):
        raise ValueError(
            f"'coefficients' must have shape [{vectors.size(0)}, {vectors.size(2)}, channels], "
            f"got {list(coefficients.shape)}"
        )
    return padding.unpad(_product(vectors, coefficients))
