"""Sparse Cholesky factors, for solves with many right-hand sides."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pyg_spectral.ops.cpu.cholesky import factorize, solve
from pyg_spectral.ops.cpu.dissection import dissect, trace_fronts
from pyg_spectral.ops.cpu.simd import LANES
from pyg_spectral.spectral.laplacian import indefinite, submatrix

_MAX_ENTRIES = 400_000_000
_MAX_FRONT = 12_000
# Keeps the pivots of a singular matrix positive.
_ROUNDING = 4e-15


def local_order(matrix: sparse.csr_array) -> ndarray:
    """An order in which neighbours lie close together in memory."""
    return reverse_cuthill_mckee(matrix, symmetric_mode=True)


def _pattern(matrix: sparse.csr_array) -> tuple[ndarray, ndarray]:
    """SciPy's index types vary, and each would be compiled anew."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)


@dataclass(frozen=True)
class Factor:
    """The factor of a symmetric matrix whose rows and columns have been put in ``order``."""

    order: ndarray
    fronts: tuple
    panels: ndarray
    padding: ndarray  # What was added to the diagonal beside the shift.

    @staticmethod
    def of(matrix: sparse.csr_array, shift: float, max_work: float = np.inf) -> "Factor | None":
        """Factors ``matrix + shift * I``, unless that takes too many operations or bytes."""
        size, local = matrix.shape[0], local_order(matrix)
        padding = _ROUNDING * matrix.diagonal()
        matrix = submatrix(matrix + sparse.diags_array(shift + padding), local)
        order, starts = np.arange(size, dtype=np.int32), np.zeros(size + 1, bool)
        widest = int(min(_MAX_FRONT, max_work ** (1 / 3)))
        dissect(1, 0, *_pattern(matrix), widest, order, starts)
        if not starts[-1]:
            return None
        matrix = submatrix(matrix, order)
        pattern, columns = _pattern(matrix), np.flatnonzero(starts)
        own, front_of = np.diff(columns), starts[:-1].cumsum(dtype=np.int32) - 1
        later = np.zeros_like(own)
        trace_fronts(1, 0, *pattern, front_of, later, np.empty(0, np.int32))

        whole, rest = np.divmod(own, LANES)
        entries = (own * later + LANES**2 * whole * (whole + 1) // 2 + rest * own).sum()
        work = ((own + later) ** 3.0 - later**3.0).sum() / 3
        tallest = int((own + later).max())
        if entries > _MAX_ENTRIES or work > max_work or tallest > _MAX_FRONT:
            return None
        row_ptr = np.concatenate([[0], later.cumsum()])
        rows, panels = np.empty(row_ptr[-1], np.int32), np.empty(entries)
        trace_fronts(1, 0, *pattern, front_of, row_ptr[:-1].copy(), rows)
        fronts, is_definite = (columns, row_ptr, rows, tallest), np.zeros(1, bool)
        factorize(1, 0, *pattern, matrix.data, front_of, *fronts, panels, is_definite)
        if not is_definite[0]:
            raise indefinite()
        return Factor(local[order], fronts, panels, padding[local[order]])

    def solve(self, block: ndarray) -> None:
        """Replaces right-hand sides ``[nodes, 16]``, in this factor's order, by the solutions."""
        solve(1, 0, *self.fronts, self.panels, block)
