"""Descriptors of points that are weighted sums of their squared eigenvectors."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from numpy import ndarray
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.cpu.simd import LANES
from pyg_spectral.spectral.eigen import component_spectra
from pyg_spectral.spectral.graph import Graph
from pyg_spectral.spectral.lowest import first_of_group

# Maps frequencies [components, K, 1] to the logarithms of their weights [components, K, scales],
# given the lowest and the highest frequency above zero of the graph's largest component.
LogWeights = Callable[[Tensor, float, float], Tensor]

# Default times run from when the last frequency has decayed by this factor to when the first has.
_DECAY = 1e4
_WAVE_WIDTH = 0.07


def heat_weights(scales: int, times: Sequence[float] | None) -> LogWeights:
    def log_weights(values: Tensor, low: float, high: float) -> Tensor:
        ends = -math.log10(high), -math.log10(low)
        usual = math.log(_DECAY) * torch.logspace(*ends, scales, dtype=values.dtype)
        return -values * (usual if times is None else values.new_tensor(times))

    return log_weights


def wave_weights(scales: int) -> LogWeights:
    def log_weights(values: Tensor, low: float, high: float) -> Tensor:
        # Where all frequencies are alike, any span will do.
        places = (values.clamp(min=1e-300) / low).log() / max(math.log(high / low), 1e-3)
        centres = torch.linspace(2 * _WAVE_WIDTH, 1 - 2 * _WAVE_WIDTH, scales, dtype=values.dtype)
        return -0.5 * ((places - centres) / _WAVE_WIDTH).square()

    return log_weights


def _whole_groups(values: Tensor, count: int) -> Tensor:
    """The lowest frequencies with all their copies, but for one with more than a search finds."""
    group = first_of_group(values)
    copies = torch.zeros_like(group).scatter_add_(1, group, torch.ones_like(group)).gather(1, group)
    return (group < count) & ((copies <= max(count, LANES - 1)) | (group == 0))


class PieceSpectra:
    """The lowest frequencies of each connected component of one of the graphs.

    ``pieces`` holds the nodes ``[b, n]``, frequencies ``[b, m]``, eigenfunctions ``[b, n, m]`` and
    areas ``[b]`` of components of one size after another. ``main`` is the largest's frequencies.
    """

    def __init__(self, laplacian: sparse.csr_array, null: ndarray, count: int) -> None:
        self.size, self.pieces = len(null), []
        self.main, largest, root = torch.zeros(1, dtype=torch.float64), 0.0, torch.from_numpy(null)
        self._count = count
        for nodes, values, vectors in component_spectra(laplacian, null, count):
            values[:, 0], areas = 0, root[nodes].square().sum(dim=1)
            if values.size(1) > 1 and areas.max() > largest:
                self.main, largest = values[areas.argmax(), :count], float(areas.max())
            self.pieces.append((nodes, values, vectors / root[nodes][:, :, None], areas))

    def signature(self, log_weights: LogWeights, normalize: bool = True) -> Tensor:
        """``[nodes, scales]``. Normalised, each column has a mean of 1 over each component."""
        high = float(self.main[-1]) or 1.0
        low = max(float(self.main[1]), 1e-12 * high) if len(self.main) > 1 else high
        scales = log_weights(self.main[None, :, None], low, high).size(2)
        out = self.main.new_empty(self.size, scales)
        for nodes, values, functions, areas in self.pieces:
            weights = log_weights(values[:, :, None], low, high)
            weights = weights.where(_whole_groups(values, self._count)[:, :, None], -math.inf)
            weights = weights.softmax(dim=1) * areas[:, None, None] if normalize else weights.exp()
            out[nodes] = functions.square() @ weights
        return out


def signature(graph: Graph, count: int, log_weights: LogWeights, normalize: bool) -> Tensor:
    laplacian, null = graph.laplacian()
    graphs = [slice(*ends) for ends in pairwise(graph.ptr.tolist())]
    spectra = (PieceSpectra(laplacian[own, own], null[own], count) for own in graphs)
    return torch.cat([own.signature(log_weights, normalize) for own in spectra])
