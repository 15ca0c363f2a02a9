"""Bands between smooth low-pass filters, which need no eigenvectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.ops.batching import ptr_to_batch
from pyg_spectral.spectral.chebyshev import filter_bank
from pyg_spectral.spectral.graph import Graph
from pyg_spectral.spectral.laplacian import entries_of
from pyg_spectral.spectral.polynomials import Response

_WAVELET_TOLERANCE = 1e-6
# The longest default time on a surface, as a share of its area.
_LONGEST_TIME = 0.01


def _bands_between(graph: Graph, x: Tensor, lowpasses: list[Response], **settings: Any) -> Tensor:
    # Only CUDA devices are sure to have float64.
    device = x.device if x.is_cuda and graph.mass is None else "cpu"
    signal, (edges, weight) = graph.to_nodes(x), entries_of(graph.adjacency)
    signal = torch.cat([signal, signal.new_ones(graph.size, 1)], dim=1).to(device)
    batch = ptr_to_batch(graph.ptr, graph.size)
    below = filter_bank(
        signal, edges, lowpasses, edge_weight=weight, batch=batch, mass=graph.mass, **settings
    )
    # Dividing by the gain of a constant keeps a cloud from shrinking towards the origin.
    stacked = torch.stack([part[:, :-1] / part[:, -1:] for part in below], dim=1).cpu()
    return graph.with_rest(stacked.diff(dim=1, prepend=torch.zeros_like(stacked[:, :1])), x)


def _step(cutoff: float, frequencies: Tensor) -> Tensor:
    return frequencies <= frequencies.amin(dim=-1, keepdim=True).clamp(min=cutoff)


def polynomial_bands(graph: Graph, x: Tensor, cutoffs: Sequence[float], order: int) -> Tensor:
    lowpasses: list[Response] = [partial(_step, cutoff) for cutoff in cutoffs]
    return _bands_between(graph, x, lowpasses, order=order, damped=True)


def _heat(time: Tensor, frequencies: Tensor) -> Tensor:
    return torch.exp(-time[:, None] * frequencies)


def default_times(graph: Graph, count: int) -> Tensor:
    """Times ``[graphs, count]``, each four times the last, so that heat spreads twice as far.

    On a surface they follow from its area, and otherwise they start at one hop.
    """
    batch, sizes = ptr_to_batch(graph.ptr, graph.size), graph.ptr.diff()
    steps = 4.0 ** torch.arange(count, dtype=torch.float64)
    if graph.mass is not None:
        return _LONGEST_TIME * batch.bincount(graph.mass, len(sizes))[:, None] * steps / steps[-1]
    degrees = batch.bincount(torch.from_numpy(graph.laplacian()[0].diagonal()), len(sizes))
    return torch.where(degrees > 0, sizes / degrees, 1)[:, None] * steps


def wavelet_bands(graph: Graph, x: Tensor, times: Tensor) -> Tensor:
    """The differences of the signal's diffusions for rising ``times``, smoothest first."""
    lowpasses: list[Response] = [partial(_heat, time) for time in times.flip(1).unbind(1)]
    return _bands_between(graph, x, lowpasses, tolerance=_WAVELET_TOLERANCE)
