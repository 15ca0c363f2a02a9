"""Graph Fourier analysis: functions on tensors, batched over ragged graphs."""

from pyg_spectral.spectral.bands import band_split, point_graph
from pyg_spectral.spectral.chebyshev import chebyshev_coefficients, chebyshev_filter
from pyg_spectral.spectral.fourier import FourierBasis, fourier_basis, gft, igft
from pyg_spectral.spectral.laplacian import laplacian

__all__ = [
    "FourierBasis",
    "band_split",
    "chebyshev_coefficients",
    "chebyshev_filter",
    "fourier_basis",
    "gft",
    "igft",
    "laplacian",
    "point_graph",
]
