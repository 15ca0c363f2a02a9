"""Numba kernels. Each mirrors a plain-torch reference in the package above."""
