"""The lowest eigenpairs of Laplacians, in float64 on the CPU.

GPUs take the same route: their batched solvers are serial above 32 nodes and can fail to converge,
and some have no float64.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from pyg_spectral.ops.batching import counts_to_ptr, equal_size_groups
from pyg_spectral.ops.cpu.bases import CLEAR_SKEW
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.spectral.lanczos import NoConvergenceError
from pyg_spectral.spectral.laplacian import indefinite, submatrix
from pyg_spectral.spectral.lowest import first_of_group, lowest_eigenpairs

MAX_DENSE_NODES = 4096
MAX_SPARSE_NODES = 2_000_000
MAX_FREQUENCIES = 1024
MAX_VECTOR_VALUES = 128_000_000

ALWAYS_DENSE_NODES = 400


def check_dense_size(nodes: int, alternative: str) -> None:
    if nodes > MAX_DENSE_NODES:
        raise ValueError(
            f"A full Fourier basis is limited to {MAX_DENSE_NODES:,} nodes a graph, and one has "
            f"{nodes:,}. Use {alternative}."
        )


def node_probe(nodes: int, dtype: torch.dtype) -> Tensor:
    """The fixed signal ``[nodes, 1]`` of :func:`settle`."""
    return torch.arange(1, nodes + 1, dtype=dtype).div(nodes).sqrt()[:, None]


def settle(values: Tensor, vectors: Tensor, root_mass: Tensor | None = None) -> Tensor:
    """Removes a solver's freedom from eigenvectors ``[batch, nodes, count]``.

    Each is signed so that its cubes sum to a positive value, which ignores node order. What a
    symmetry leaves open, a sign or the basis of a repeated eigenvalue, is decided by a fixed
    signal on the nodes. That ignores the input's order too, once nodes are in canonical order.
    With the masses' roots ``[batch, nodes]`` the sum is an integral, which ignores the sampling.
    """
    nodes, count = vectors.shape[1:]
    probe = node_probe(nodes, vectors.dtype)
    group = first_of_group(values)
    follows = group != torch.arange(count)
    if follows.any():
        # Only repeated eigenvalues' columns turn, with as many others as make the batch even.
        repeated = follows | follows.roll(-1, dims=1)
        width, rows = int(repeated.sum(dim=1).max()), follows.any(dim=1).nonzero()
        columns = (~repeated[rows[:, 0]]).argsort(dim=1, stable=True)[:, :width].sort().values
        chosen, group = vectors.mT[rows, columns].mT, group[rows, columns]
        mixing = (chosen.mT @ (probe * chosen)) * (group[:, :, None] == group[:, None])
        # The probe lies in (0, 1], so these offsets keep the groups apart and in order.
        rotation = eigh(mixing + torch.diag_embed(2.0 * group))[1]
        vectors = vectors.mT.index_put((rows, columns), (chosen @ rotation).mT).mT
    if root_mass is None:
        skew = vectors.pow(3).sum(dim=1, keepdim=True)
    else:
        weight = root_mass.mean(dim=1, keepdim=True) / root_mass
        parts = zip(weight[:, None].split(4096, dim=2), vectors.split(4096, dim=1), strict=True)
        skew = torch.stack([own @ rows.pow(3) for own, rows in parts]).sum(dim=0)
    if (unclear := skew.abs() < CLEAR_SKEW).any():
        skew = torch.where(unclear, probe.T.exp() @ vectors, skew)
    return vectors * torch.where(skew < 0, -1.0, 1.0)


def dense_blocks(laplacian: sparse.csr_array, nodes: Tensor) -> Tensor:
    """The diagonal blocks of groups ``[batch, size]`` of nodes that have no outside edges."""
    batch, size = nodes.shape
    rows, place = laplacian[nodes.flatten().numpy()], np.empty(laplacian.shape[0], np.int32)
    place[nodes.numpy()] = np.arange(size)
    blocks = sparse.csr_array((rows.data, place[rows.indices], rows.indptr), (batch * size, size))
    return torch.from_numpy(blocks.toarray()).view(batch, size, size)


def dense_spectra(laplacian: sparse.csr_array, nodes: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = eigh(dense_blocks(laplacian, nodes))
    if (values[:, 0] < -1e-9 * values[:, -1].abs()).any():
        raise indefinite()
    return values.clamp_(min=0), vectors


def component_labels(laplacian: sparse.csr_array) -> Tensor:
    return torch.from_numpy(connected_components(laplacian, connection="strong")[1]).long()


def _check_sparse_size(nodes: int, count: int) -> None:
    if count > MAX_FREQUENCIES:
        instead = (
            f"at most {MAX_FREQUENCIES:,} frequencies or a Chebyshev filter (chebyshev_filter)"
        )
        check_dense_size(nodes, instead)
    if nodes > (most := min(MAX_SPARSE_NODES, MAX_VECTOR_VALUES // count)) and count < nodes:
        raise ValueError(
            f"{count:,} exact frequencies are limited to {most:,} connected points, and this graph "
            f"has {nodes:,}. Use a Chebyshev filter (chebyshev_filter) or sample the cloud."
        )


def _sparse_spectrum(
    laplacian: sparse.csr_array, null: np.ndarray, count: int, signal: Tensor | None
) -> tuple[Tensor, Tensor]:
    try:
        values, vectors = lowest_eigenpairs(laplacian, null, count, signal)
    except NoConvergenceError:
        if len(null) <= MAX_DENSE_NODES:
            return dense_spectra(laplacian, torch.arange(len(null))[None])
        raise ValueError(
            f"The lowest {count} frequencies of a graph of {len(null):,} nodes did not converge: "
            "they lie too close together for the graph's range of frequencies. Use a Chebyshev "
            "filter (chebyshev_filter) or sample the cloud."
        ) from None
    return values[None], vectors[None]


def component_spectra(
    laplacian: sparse.csr_array,
    null: np.ndarray,
    count: int,
    signal: Tensor | None = None,
    labels: Tensor | None = None,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields nodes ``[b, n]``, eigenvalues ``[b, m]`` and eigenvectors ``[b, n, m]`` of components.

    The smallest come first. Each has its lowest ``count`` pairs, and enough more that no repeated
    eigenvalue is cut. Of a very large eigenspace, a large component may give only a part that
    holds all of ``signal``'s share in it. ``null`` is a vector of frequency zero.
    """
    if laplacian.shape[0] == 0:
        return
    labels = component_labels(laplacian) if labels is None else labels
    order, sizes = labels.argsort(stable=True), labels.bincount()
    _check_sparse_size(int(sizes.max()), count)
    for _, rows in equal_size_groups(counts_to_ptr(sizes)):
        nodes = order[rows]
        is_dense = nodes.size(1) <= max(ALWAYS_DENSE_NODES, min(6 * count, MAX_DENSE_NODES))
        for members in [nodes] if is_dense else nodes[:, None]:
            if is_dense:
                values, vectors = dense_spectra(laplacian, members)
            else:
                own = members[0].numpy()
                block = laplacian if len(sizes) == 1 else submatrix(laplacian, own)
                share = None if signal is None else signal[members[0]]
                values, vectors = _sparse_spectrum(block, null[own], count, share)
            needed = int((first_of_group(values) < count).sum(dim=1).max())
            yield members, values[:, :needed], vectors[:, :, :needed]
