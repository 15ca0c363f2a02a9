"""The lowest eigenpairs of one large connected graph, by shift-invert block Lanczos.

A single Lanczos vector, as in ARPACK, sees a repeated eigenvalue only by luck of rounding. A block
at least as wide as the number of pairs wanted sees every copy that matters.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

_SAME_RELATIVE, _SAME_ABSOLUTE = 1e-7, 1e-12
_SHIFT = 1e-9
_RESIDUAL = 1e-8
_SPARE_VECTORS = 2
_MAX_STEPS = 100


def first_of_group(values: Tensor) -> Tensor:
    """For each sorted eigenvalue, the index of the first one that equals it up to rounding."""
    tolerance = _SAME_RELATIVE * values[..., 1:].abs() + _SAME_ABSOLUTE * values[..., -1:].abs()
    is_new = F.pad(values.diff() > tolerance, (1, 0))
    return (is_new * torch.arange(values.size(-1))).cummax(dim=-1).values


def _new_directions(block: Tensor, known: Tensor) -> Tensor:
    """Orthonormal rows that span what the block's rows add to the known ones."""
    block = F.normalize(block, dim=1, eps=1e-300)
    for smallest in 1e-22, 0.25:
        block = block - (block @ known.T) @ known
        squares, rotation = torch.linalg.eigh(block @ block.T)
        keep = squares > max(smallest, 1e-15 * float(squares[-1]))
        block = (rotation[:, keep] / squares[keep].sqrt()).T @ block
        if len(block) == 0:
            break
    return block


def lowest_eigenpairs(
    laplacian: sparse.csr_array, count: int, signal: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    size = laplacian.shape[0]
    shift = _SHIFT * laplacian.diagonal().mean()
    # The matrix is positive definite, so it needs no pivoting and keeps its symmetric ordering.
    factor = splu(
        sparse.csc_array(laplacian + shift * sparse.eye_array(size)),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )

    def solve(rows: Tensor) -> Tensor:
        return torch.from_numpy(factor.solve(rows.numpy().T).T)

    # The inverse magnifies the null vector hugely. Setting it aside keeps the rest well scaled.
    null = torch.ones(1, size, dtype=torch.float64)
    for _ in range(_MAX_STEPS):
        before, null = null, F.normalize(solve(null), dim=1)
        if torch.dist(before, null) < 1e-11:
            break

    def search(block: Tensor) -> tuple[Tensor, Tensor]:
        basis, used = null.new_empty(1 + 8 * len(block), size), 1
        basis[0], block = null, _new_directions(block, null)
        projected = null.new_zeros(0, 0)
        for _ in range(_MAX_STEPS):
            width = len(block)
            if used + width > len(basis):
                basis = torch.cat([basis, torch.empty_like(basis)])
            basis[used : used + width], used = block, used + width
            image = solve(block)
            overlaps = image @ basis[:used].T
            projected = F.pad(projected, (0, width, 0, width))
            projected[-width:] = overlaps[:, 1:]
            inverses, mixtures = (x.flip(-1) for x in torch.linalg.eigh(projected))
            values = F.pad(1 / inverses.clamp(min=1e-300) - shift, (1, 0))
            wanted = int((first_of_group(values[: 8 * width + count]) < count).sum()) - 1
            remainder = image.addmm_(overlaps, basis[:used], alpha=-1)
            residuals = (mixtures[-width:, :wanted].T @ remainder).norm(dim=1)
            converged = (residuals <= _RESIDUAL * inverses[:wanted]).all()
            if converged or len(block := _new_directions(remainder, basis[:used])) == 0:
                vectors = torch.cat([null, mixtures[:, :wanted].T @ basis[1:used]])
                return values[: wanted + 1].clamp(min=0), vectors.T
        raise ValueError(
            f"The lowest {count} frequencies of a graph of {size:,} nodes lie too close together "
            "to separate. Use a Chebyshev filter (chebyshev_filter)."
        )

    start = torch.from_numpy(
        np.random.default_rng(0).standard_normal((count + _SPARE_VECTORS, size))
    )
    values, vectors = search(start)
    if signal is not None and len(values) > len(start):
        # The last eigenspace may be wider than the block. Starting from the signal finds its share.
        values, vectors = search(torch.cat([start, signal.T]))
    return values, vectors
