"""Eigenpairs of batches of symmetric matrices."""

import torch
from torch import Tensor

from pyg_spectral.ops.cpu import eigh as cpu
from pyg_spectral.ops.dispatch import has_kernel, register

# Above this size LAPACK's blocked methods win.
_KERNEL_SIZE = 160

_eigh = register("eigh", cpu.eigh, lambda m: [m.new_empty(m.shape[:2]), m.new_empty(m.shape)])


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues and eigenvector columns of ``[batch, n, n]``, without gradients."""
    if has_kernel(matrices) and matrices.size(1) <= _KERNEL_SIZE:
        values, rows = _eigh(matrices.detach())
        return values, rows.mT
    return torch.linalg.eigh(matrices.detach())
