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
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.spectral.lanczos import first_of_group, lowest_eigenpairs

MAX_DENSE_NODES = 4096
MAX_SPARSE_NODES = 2_000_000

_ALWAYS_DENSE_NODES = 400
_CLEAR_SKEW = 1e-6


def check_dense_size(nodes: int, alternative: str) -> None:
    if nodes > MAX_DENSE_NODES:
        raise ValueError(
            f"A full Fourier basis is limited to {MAX_DENSE_NODES:,} nodes a graph, and one has "
            f"{nodes:,}. Use {alternative}."
        )


def settle(values: Tensor, vectors: Tensor) -> Tensor:
    """Removes a solver's freedom from eigenvectors ``[batch, nodes, count]``.

    Each is signed so that its cubes sum to a positive value, which ignores node order. What a
    symmetry leaves open, a sign or the basis of a repeated eigenvalue, is decided by a fixed
    signal on the nodes. That ignores the input's order too, once nodes are in canonical order.
    """
    nodes, count = vectors.shape[1:]
    probe = torch.arange(1, nodes + 1, dtype=vectors.dtype).div(nodes).sqrt()[:, None]
    group = first_of_group(values)
    repeats = (group != torch.arange(count)).any(dim=1)
    if repeats.any():
        chosen, group = vectors[repeats], group[repeats]
        mixing = (chosen.mT @ (probe * chosen)) * (group[:, :, None] == group[:, None])
        # The probe lies in (0, 1], so these offsets keep the groups apart and in order.
        rotation = eigh(mixing + torch.diag_embed(2.0 * group))[1]
        vectors = vectors.index_put((repeats,), chosen @ rotation)
    skew = vectors.pow(3).sum(dim=1, keepdim=True)
    if (unclear := skew.abs() < _CLEAR_SKEW).any():
        skew = torch.where(unclear, probe.T.exp() @ vectors, skew)
    return vectors * torch.where(skew < 0, -1.0, 1.0)


def dense_blocks(laplacian: sparse.csr_array, nodes: Tensor) -> Tensor:
    """The diagonal blocks of groups ``[batch, size]`` of nodes that have no outside edges."""
    batch, size = nodes.shape
    rows, place = laplacian[nodes.flatten().numpy()], np.empty(laplacian.shape[0], np.int32)
    place[nodes.numpy()] = np.arange(size)
    blocks = sparse.csr_array((rows.data, place[rows.indices], rows.indptr), (batch * size, size))
    return torch.from_numpy(blocks.toarray()).view(batch, size, size)


def component_spectra(
    laplacian: sparse.csr_array, count: int, signal: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields nodes ``[b, n]``, eigenvalues ``[b, m]`` and eigenvectors ``[b, n, m]`` of components.

    Each has its lowest ``count`` pairs, and enough more that no repeated eigenvalue is cut. Of a
    very large eigenspace, a large component may give only a part that holds all of ``signal``'s
    share in it.
    """
    if laplacian.shape[0] == 0:
        return
    labels = connected_components(laplacian, connection="strong")[1]
    labels = torch.from_numpy(labels).long()
    order, sizes = labels.argsort(stable=True), labels.bincount()
    largest = int(sizes.max())
    if largest > MAX_SPARSE_NODES:
        raise ValueError(
            f"Exact spectra are limited to {MAX_SPARSE_NODES:,} connected points, and this graph "
            f"has {largest:,}. Use a Chebyshev filter (chebyshev_filter) or sample the cloud."
        )
    if count > MAX_DENSE_NODES // 16:
        check_dense_size(largest, "fewer frequencies or a Chebyshev filter (chebyshev_filter)")
    for _, rows in equal_size_groups(counts_to_ptr(sizes)):
        nodes = order[rows]
        if nodes.size(1) <= max(_ALWAYS_DENSE_NODES, 16 * count):
            values, vectors = eigh(dense_blocks(laplacian, nodes))
            needed = int((first_of_group(values) < count).sum(dim=1).max())
            yield nodes, values[:, :needed].clamp(min=0), vectors[:, :, :needed]
            continue
        for members in nodes:
            block = laplacian[members.numpy()][:, members.numpy()]
            values, vectors = lowest_eigenpairs(
                block, count, None if signal is None else signal[members]
            )
            yield members[None], values[None], vectors[None]
