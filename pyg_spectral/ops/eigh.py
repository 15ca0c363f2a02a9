"""Eigenpairs of batches of symmetric matrices."""

from torch import Tensor

from pyg_spectral.ops.cpu import eigh as cpu
from pyg_spectral.ops.dispatch import has_kernel, register

_eigh = register("eigh", cpu.eigh, lambda m: [m.new_empty(m.shape[:2]), m.new_empty(m.shape)])


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues and eigenvector columns of ``[batch, n, n]``, without gradients."""
    if has_kernel(matrices) and matrices.size(1) <= cpu.MAX_SIZE:
        values, rows = _eigh(matrices.detach())
        return values, rows.mT
    return cpu.lapack_eigh(matrices.detach())
