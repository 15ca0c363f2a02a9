"""Descriptors of points that are weighted sums of their squared eigenvectors."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pyg_spectral.spectral.eigen import component_spectra
from pyg_spectral.spectral.graph import Graph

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


def signature(graph: Graph, count: int, log_weights: LogWeights, normalize: bool) -> Tensor:
    """``[nodes, scales]``, from the lowest ``count`` frequencies of each component.

    Normalised, each column has a mean of 1 over each component.
    """
    laplacian, null = graph.laplacian()
    mass = torch.from_numpy(null).square()
    out = mass.new_empty(graph.size, log_weights(mass.new_ones(1, 1, 1), 1, 1).size(2))
    for start, stop in graph.ptr.unique().unfold(0, 2, 1).tolist() if graph.size else ():
        own = slice(start, stop)
        spectra, main, largest = [], mass.new_ones(2), 0.0
        for nodes, values, vectors in component_spectra(laplacian[own, own], null[own], count):
            values[:, 0] = 0
            areas = mass[start + nodes].sum(dim=1)
            if values.size(1) > 1 and areas.max() > largest:
                main, largest = values[areas.argmax(), :count], float(areas.max())
            spectra.append((start + nodes, values, vectors, areas))
        high = float(main[-1])
        for nodes, values, vectors, areas in spectra:
            weights = log_weights(values[:, :, None], max(float(main[1]), 1e-12 * high), high)
            weights = weights.softmax(dim=1) * areas[:, None, None] if normalize else weights.exp()
            out[nodes] = vectors.square() @ weights / mass[nodes][:, :, None]
    return out
