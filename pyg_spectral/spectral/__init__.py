"""Graph Fourier analysis: functions on tensors, batched over ragged graphs."""

from pyg_spectral.spectral.bands import band_split, point_graph
from pyg_spectral.spectral.chebyshev import chebyshev_filter
from pyg_spectral.spectral.fourier import FourierBasis, fourier_basis, gft, igft
from pyg_spectral.spectral.laplacian import laplacian
from pyg_spectral.spectral.polynomials import chebyshev_coefficients
from pyg_spectral.spectral.surface import LaplaceBeltrami, laplace_beltrami

__all__ = [
    "FourierBasis",
    "LaplaceBeltrami",
    "band_split",
    "chebyshev_coefficients",
    "chebyshev_filter",
    "fourier_basis",
    "gft",
    "igft",
    "laplace_beltrami",
    "laplacian",
    "point_graph",
]
