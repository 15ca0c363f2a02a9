"""Graph Fourier bases and transforms."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from pyg_spectral.ops.batching import Padding, batch_to_ptr, equal_size_groups
from pyg_spectral.ops.capture import uncompiled, untransformed
from pyg_spectral.ops.cpu.bases import small_bases
from pyg_spectral.ops.cpu.eigh import MAX_SIZE
from pyg_spectral.ops.dispatch import precise, reference_only
from pyg_spectral.ops.order import canonical_order
from pyg_spectral.spectral.eigen import (
    ALWAYS_DENSE_NODES,
    check_dense_size,
    component_labels,
    component_spectra,
    dense_spectra,
    settle,
)
from pyg_spectral.spectral.graph import Graph, given_graph
from pyg_spectral.spectral.laplacian import checked_mass, entries_of, weighted_edges


class _Pairs(NamedTuple):
    values: Tensor
    vectors: Tensor
    mask: Tensor


class FourierBasis(_Pairs):
    """The tuple of frequencies ``values`` ``[graphs, K]``, ``vectors`` ``[nodes, K]`` and ``mask``.

    A graph of fewer than ``K`` nodes is padded with zeros, where ``mask`` is false. Beside the
    tuple, ``mass`` holds the masses that the basis was made with, so that :func:`gft` uses them.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import fourier_basis
        >>> values, vectors, mask = fourier_basis(torch.tensor([[0], [1]]), k=3)
        >>> mask
        tensor([[ True,  True, False]])
    """

    mass: Tensor | None = None

    def _replace(self, **fields: Any) -> Self:  # type: ignore[override]
        mass = fields.pop("mass", self.mass)
        basis = super()._replace(**fields)
        basis.mass = mass
        return basis


def _lowest_of_large(
    laplacian: sparse.csr_array, null: np.ndarray, root_mass: Tensor | None, out: Tensor
) -> Tensor:
    """Merges the components' spectra. Of equal frequencies, a larger component's comes first."""
    k, labels = out.size(1), component_labels(laplacian)
    found: list[tuple[Tensor, Tensor, Tensor]] = []
    # Every other component takes one of the lowest places with its own zero.
    count = max(1, k + 1 - max(1, int((labels.bincount() > 1).sum())))
    for nodes, values, vectors in component_spectra(laplacian, null, count, labels=labels):
        nodes, values, vectors = nodes[:k], values[:k], vectors[:k]
        if nodes.size(1) > 1:
            values[:, 0] = 0
        vectors = settle(values, vectors, None if root_mass is None else root_mass[nodes])
        found[:0] = zip(nodes, values[:, :count], vectors, strict=True)
    lowest = torch.cat([values for _, values, _ in found]).sort(stable=True)
    columns = lowest.indices.argsort().split([len(values) for _, values, _ in found])
    for (nodes, _, vectors), places in zip(found, columns, strict=True):
        if len(places := places[places < k]):
            own = vectors[:, : len(places)]
            if own.shape == out.shape:
                out.copy_(own)
            else:
                out[nodes[:, None], places] = own.to(out.dtype)
    return lowest.values[:k]


def basis_of(
    graph: Graph, k: int | None, normalization: str | None, like: Tensor, isolated: float = 0.0
) -> FourierBasis:
    """The basis at the graph's points. ``isolated`` is the frequency of a node without edges."""
    sizes = graph.ptr.diff()
    width = k or max(sizes.tolist(), default=0)
    if k is None:
        check_dense_size(width, "k= for the lowest frequencies, or chebyshev_filter")
    solved = sizes == 0
    fits_kernel = graph.mass is None and normalization in (None, "sym") and not reference_only()
    if fits_kernel and (sizes <= MAX_SIZE).any():
        edges, weights = (x.numpy() for x in entries_of(graph.adjacency))
        results = small_bases(
            edges, weights, graph.ptr.numpy(), width, bool(normalization), isolated
        )
        values, vectors, solved = map(torch.from_numpy, results)
    else:
        values = torch.zeros(len(sizes), width, dtype=torch.float64)
        vectors = torch.from_numpy(np.zeros((graph.size, width)))

    if not (fits_kernel and solved.all()):
        laplacian, null = graph.laplacian(normalization)
        if isolated:
            laplacian = laplacian + sparse.diags_array(isolated * (laplacian.diagonal() == 0))
        root = None if graph.mass is None else torch.from_numpy(null)
        for graphs, nodes in equal_size_groups(graph.ptr):
            graphs, nodes, size = graphs[~solved[graphs]], nodes[~solved[graphs]], nodes.size(1)
            if len(graphs) and size <= max(ALWAYS_DENSE_NODES, width):
                check_dense_size(size, "a smaller k, or chebyshev_filter")
                found, columns = dense_spectra(laplacian, nodes)
                columns = settle(found, columns, None if root is None else root[nodes])
                values[graphs, :size], vectors[nodes, :size] = (
                    found[:, :width],
                    columns[:, :, :width],
                )
                continue
            for i, start in zip(graphs.tolist(), nodes[:, 0].tolist(), strict=True):
                own = slice(start, start + size)
                block = laplacian if size == graph.size else laplacian[own, own]
                own_root = None if root is None else root[own]
                values[i] = _lowest_of_large(block, null[own], own_root, vectors[own])
        if root is not None:
            vectors /= root[:, None]

    mask = (torch.arange(width) < sizes[:, None]).to(like.device)
    basis = FourierBasis(
        values.to(like.dtype).to(like.device), graph.to_points(vectors, like), mask
    )
    if graph.mass is not None:
        mass = graph.mass[graph.node] * (1 if graph.share is None else graph.share)
        basis.mass = mass.to(like.dtype).to(like.device)
    return basis


@uncompiled
def fourier_basis(
    edge_index: Any,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    num_nodes: int | None = None,
    k: int | None = None,
    normalization: str | None = None,
    pos: Tensor | None = None,
    dtype: torch.dtype | None = None,
    mass: Tensor | None = None,
) -> FourierBasis:
    r"""The sorted, orthonormal eigenvectors of each graph's :func:`laplacian`.

    Each is signed so that :math:`\sum_i u_i^3 > 0`. On a symmetric graph that leaves some signs,
    and the basis of each repeated eigenvalue, open: with :obj:`pos` these too ignore node order.
    The work is done in float64, without gradients. A full basis is limited to 4,096 nodes a graph.

    With masses, as from :func:`laplace_beltrami`, the vectors solve
    :math:`\mathbf{L} \mathbf{u} = \lambda \mathbf{M} \mathbf{u}`, and each sum over nodes is
    weighted: :math:`\mathbf{U}^{\top} \mathbf{M} \mathbf{U} = \mathbf{I}`.

    Args:
        edge_index (Tensor or SparseTensor): The graph, in any of PyG's forms.
        edge_weight (Tensor, optional): Weights that are not negative, or with :obj:`mass`
            cotangents. (default: :obj:`None`)
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)
        num_nodes (int, optional): Needed if nothing else shows it. (default: :obj:`None`)
        k (int, optional): Find only the lowest :obj:`k` frequencies. (default: :obj:`None`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)
        pos (Tensor, optional): The nodes' coordinates. (default: :obj:`None`)
        dtype (torch.dtype, optional): The result's type. By default, that of the weights or
            coordinates, and at least float32.
        mass (Tensor, optional): Each node's positive mass. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import fourier_basis
        >>> square = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]])
        >>> fourier_basis(square).values.round(decimals=4)
        tensor([[0., 2., 2., 4.]])
    """
    if k is not None and k < 1:
        raise ValueError(f"'k' must be at least 1, got {k}")
    if num_nodes is None:
        per_node = next((x for x in (batch, pos, mass) if x is not None), None)
        num_nodes = maybe_num_nodes(edge_index) if per_node is None else per_node.size(0)
    edges, edge_weight = weighted_edges(edge_index, edge_weight, num_nodes)
    order = None if pos is None else canonical_order(pos, batch)
    example = next((x for x in (edge_weight, mass, pos) if x is not None), None)
    dtype = dtype or (torch.float32 if example is None else precise(example[:0]).dtype)

    def solve(like: Tensor, *graph: Any) -> tuple:
        found = basis_of(given_graph(*graph), k, normalization, like)
        return *found, found.mass

    constants = (x if x is None else x.detach() for x in (edge_weight, mass))
    like = edges.new_empty(0, dtype=dtype)
    *pairs, mass = untransformed(solve, like, edges, *constants, batch, num_nodes, order)
    return FourierBasis(*pairs)._replace(mass=mass)


def _padded(basis: FourierBasis | Tensor, batch: Tensor | None) -> tuple[Tensor, Padding]:
    vectors = basis.vectors if isinstance(basis, FourierBasis) else basis
    padding = Padding.of(batch_to_ptr(batch, vectors))
    return padding.pad(vectors), padding


def _product(basis: Tensor, signal: Tensor) -> Tensor:
    signal = precise(signal)
    with torch.autocast(signal.device.type, enabled=False):
        return basis.to(signal.dtype) @ signal


def gft(
    x: Tensor, basis: FourierBasis | Tensor, batch: Tensor | None = None, mass: Tensor | None = None
) -> Tensor:
    r"""The coefficients :math:`\mathbf{U}^{\top} \mathbf{M} \mathbf{X}` of each graph's signal.

    Args:
        x (Tensor): The signal :math:`(N, F)`.
        basis (FourierBasis or Tensor): A basis, or its eigenvectors :math:`(N, K)`.
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)
        mass (Tensor, optional): The masses that the basis was made with. A :class:`FourierBasis`
            brings its own. (default: :obj:`None`)

    Returns:
        :math:`(\textrm{graphs}, K, F)`, in float32 or better.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import fourier_basis, gft
        >>> basis = fourier_basis(torch.tensor([[0, 1, 2], [1, 2, 3]]))
        >>> gft(torch.ones(4, 1), basis).flatten().abs().round(decimals=4)
        tensor([2., 0., 0., 0.])
    """
    vectors, padding = _padded(basis, batch)
    if x.dim() != 2 or x.size(0) != int(padding.sizes.sum()):
        raise ValueError(f"'x' must have a row of channels for each node, got {list(x.shape)}")
    if mass is None and isinstance(basis, FourierBasis):
        mass = basis.mass
    if mass is not None:
        x = precise(x)
        x = x * checked_mass(mass, x.size(0)).to(x.dtype)[:, None]
    return _product(vectors.mT, padding.pad(x))


def igft(
    coefficients: Tensor,
    basis: FourierBasis | Tensor,
    batch: Tensor | None = None,
    mass: Tensor | None = None,
) -> Tensor:
    r"""The inverse of :func:`gft`: the signal :math:`\mathbf{U} \hat{\mathbf{X}}`.

    It takes the arguments of :func:`gft`, although the masses do not enter this sum.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import fourier_basis, gft, igft
        >>> basis, x = fourier_basis(torch.tensor([[0, 1], [1, 2]])), torch.rand(3, 2)
        >>> torch.allclose(igft(gft(x, basis), basis), x, atol=1e-5)
        True
    """
    vectors, padding = _padded(basis, batch)
    if mass is not None:
        checked_mass(mass, int(padding.sizes.sum()))
    if coefficients.dim() != 3 or coefficients.shape[:2] != (vectors.size(0), vectors.size(2)):
        raise ValueError(
            f"'coefficients' must have shape [{vectors.size(0)}, {vectors.size(2)}, channels], "
            f"got {list(coefficients.shape)}"
        )
    return padding.unpad(_product(vectors, coefficients))
