"""The lowest eigenpairs of one large connected graph.

Lanczos runs on a function of the Laplacian that makes them the largest, and far apart. That is the
shifted inverse where the Cholesky factor is sparse, as on surfaces. Where it would fill in, as for
volumes and social graphs, it is a Chebyshev polynomial. For many frequencies, keeping the basis
orthogonal costs more than the solves, and the inverse's cube needs a third fewer vectors.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.cpu.bases import SAME_ABSOLUTE, SAME_RELATIVE
from pyg_spectral.ops.cpu.krylov import empty_blocks, recur
from pyg_spectral.ops.cpu.simd import LANES
from pyg_spectral.spectral.cholesky import Factor, local_order
from pyg_spectral.spectral.lanczos import Lanczos, NoConvergenceError
from pyg_spectral.spectral.laplacian import indefinite, submatrix

MAX_VOLUME_NODES = 1_000_000

_RESIDUAL = 2e-8
# Eigenvalues this close may look like one to the search.
_CROWDED = 1e-5
# Beyond this many operations for each entry of the matrix, the polynomial is faster than a factor.
_WORK_PER_ENTRY = 4e4
_MAX_SHIFTS = 4
_FEWEST_TO_CUBE = 48
# How far zero may stand out in the cube before its rounding shows in the other frequencies.
_CUBE_RANGE = 1e6
_GAIN_AT_ZERO = 30
_MAX_DEGREE = 2000
_MAX_BASIS_VALUES = 1 << 30


def first_of_group(values: Tensor) -> Tensor:
    """For each sorted eigenvalue, the index of the first one that equals it up to rounding."""
    tolerance = SAME_RELATIVE * values[..., 1:].abs() + SAME_ABSOLUTE * values[..., -1:].abs()
    is_new = F.pad(values.diff() > tolerance, (1, 0))
    return (is_new * torch.arange(values.size(-1))).cummax(dim=-1).values


class _Function(NamedTuple):
    """A function of the Laplacian that falls over the wanted frequencies, for nodes in an order."""

    order: ndarray
    top: float  # A bound on all frequencies.
    apply: Callable[[ndarray], None]
    frequencies: Callable[[ndarray], ndarray]  # The inverse.
    factor: Factor | None = None
    is_cubed: bool = False


def _polynomial(
    matrix: sparse.csr_array, order: ndarray, cut: float, top: float, degree: int
) -> _Function:
    """The polynomial that stays within 1 from ``cut`` to ``top``, and rises fastest below."""
    middle, half = (top + cut) / 2, (top - cut) / 2
    doubled = (middle * sparse.eye_array(len(order), format="csr") - matrix) * (2 / half)
    (spare,) = empty_blocks(1, len(order))

    def apply(block: ndarray) -> None:
        term, before = block, spare
        before[:] = 0
        for step in range(degree):
            recur(doubled.indptr, doubled.indices, doubled.data, term, before)
            term, before = before, term
            if step == 0:
                term /= 2
        block[:] = term

    def frequencies(gains: ndarray) -> ndarray:
        beyond = np.cosh(np.arccosh(gains.clip(min=1)) / degree)
        return middle - half * (gains if degree == 1 else beyond)

    return _Function(order, top, apply, frequencies)


def _fitted_polynomial(matrix: sparse.csr_array, count: int, top: float) -> _Function:
    """Lowers the cut for as long as short searches prove that the wanted frequencies lie below."""
    if matrix.shape[0] > MAX_VOLUME_NODES:
        raise ValueError(
            f"Unless a graph is as thin as a surface, exact frequencies are limited to "
            f"{MAX_VOLUME_NODES:,} connected points, and this one has {matrix.shape[0]:,}. Use a "
            "Chebyshev filter (chebyshev_filter) or sample the cloud."
        )
    order, last = local_order(matrix), count + count // 4 + 4
    matrix, cut, degree = submatrix(matrix, order), top / 2, 1
    while True:
        function = _polynomial(matrix, order, cut, max(top, 2 * cut), degree)
        search = Lanczos(function.apply, len(order), LANES, last // LANES + 5)
        search.grow(last + 3 * LANES)
        lowest, bound = 1.02 * function.frequencies(search.ritz_pairs()[0])[[0, last]]
        if bound <= 0:
            raise indefinite()
        # A search that has not even found zero has many more frequencies below its bound.
        is_settled = degree > 1 and bound > cut * (1 / 3 if lowest < bound / 50 else 0.9)
        cut = bound
        degree = math.ceil(math.acosh(_GAIN_AT_ZERO) / 2 * max(2, top / cut) ** 0.5)
        if degree > _MAX_DEGREE:
            raise NoConvergenceError
        if is_settled:
            return _polynomial(matrix, order, cut, max(top, 2 * cut), degree)


def _typical_frequency(matrix: sparse.csr_array, null: ndarray) -> float:
    """That of a node of average mass whose edges are of the weaker kind."""
    rows = np.arange(0, len(null), 1 + len(null) // 4096)
    sample = matrix[rows].tocoo()
    weights = abs(sample.data) * null[rows[sample.row]] * null[sample.col]
    return 4 * float(np.quantile(weights[weights > 0], 0.3) / np.square(null).mean())


def _frequencies_below(factor: Factor, shift: float, null: ndarray) -> float:
    """Estimates the sum of shift / (frequency + shift) over all frequencies but zero."""
    probes, null = np.random.default_rng(0).random((len(null), LANES)), null[factor.order]
    probes -= 0.5
    images = probes.copy()
    factor.solve(images)
    at_zero = np.einsum("n,nc->c", null, probes) * np.einsum("n,nc->c", null, images)
    total = np.einsum("nc,nc->", probes, images) - at_zero.sum() / np.square(null).sum()
    return max(12 * shift * total / LANES, 1e-12)


def _best_function(matrix: sparse.csr_array, null: ndarray, count: int) -> _Function:
    top, typical = abs(matrix).sum(axis=1).max(), _typical_frequency(matrix, null)
    max_work = _WORK_PER_ENTRY * matrix.nnz * (1 + top / typical) ** 0.5
    share = 0.4 if count >= _FEWEST_TO_CUBE else len(null) ** -0.5
    shift, below = share * typical * count / len(null), 1.0
    # Too large a shift crowds the wanted frequencies, and under too small a one zero drowns them.
    for _ in range(_MAX_SHIFTS):
        shift /= below
        if (factor := Factor.of(matrix, shift, max_work)) is None:
            return _fitted_polynomial(matrix, count, top)
        if 1e-4 < (below := _frequencies_below(factor, shift, null)) < count + 1:
            break
    assert factor is not None
    return _Function(
        factor.order, top, factor.solve, lambda x: 1 / x.clip(min=1e-300) - shift, factor
    )


def _cubed(function: _Function) -> _Function:
    def apply(block: ndarray) -> None:
        for _ in range(3):
            function.apply(block)

    return function._replace(
        apply=apply, frequencies=lambda gains: function.frequencies(np.cbrt(gains)), is_cubed=True
    )


def _search(
    function: _Function, count: int, width: int, signal: ndarray | None = None
) -> tuple[ndarray, ndarray]:
    nodes = len(function.order)
    usual = 2 * count + 19 * count**0.5 + 4 * LANES
    usual = max(2 * width, int(usual * 2 / 3 if function.is_cubed else usual))
    # On a small graph a check costs more than a step, so the first one had better pass.
    checks_are_cheap = usual**2 < 2 * nodes
    dimension = min(3 * usual // 4 if checks_are_cheap else usual, nodes - width - 3 * LANES)
    most = min(_MAX_BASIS_VALUES // nodes, max(8 * count + 100 * LANES, 40 * width))
    search = Lanczos(function.apply, nodes, width, 3 * usual // 2 // LANES, signal)
    while dimension <= most:
        search.grow(dimension)
        gains, mixtures, residuals = search.ritz_pairs()
        if function.is_cubed and gains[0] > _CUBE_RANGE * gains[count - 1]:
            break
        values = function.frequencies(gains).clip(min=0)
        near = torch.from_numpy(values.clip(max=2 * values[count - 1] + 1e-300))
        wanted = int((first_of_group(near) < count).sum())
        errors = np.linalg.norm(residuals[:, :wanted], axis=0)
        if (errors <= _RESIDUAL * gains[:wanted]).all():
            if (
                function.frequencies(gains[:1])[0]
                < -1e-6 * values[count - 1] - 1e-12 * function.top
            ):
                raise indefinite()
            # One more application of the function costs nothing, and removes rough errors.
            coordinates = np.vstack([mixtures[:, :wanted], residuals[:, :wanted] / gains[:wanted]])
            return values[:wanted], search.vectors(coordinates)
        dimension = search.dimension + (1 if checks_are_cheap else dimension // 12)
    raise NoConvergenceError


def _pairs(function: _Function, count: int, signal: Tensor | None) -> tuple[Tensor, Tensor]:
    values, vectors = _search(function, count, LANES)
    if (values[LANES - 1 :] <= values[: 1 - LANES] * (1 + _CROWDED)).any():
        # More copies may hide. Of an eigenspace that is wider still, this finds the signal's share.
        start = None if signal is None else signal.numpy()[function.order]
        values, vectors = _search(function, count, count + 2, start)
    if function.factor is not None:
        raised = np.einsum("n,nk,nk->k", function.factor.padding, vectors, vectors)
        values = np.maximum.accumulate((values - raised).clip(min=0))
    values[0], place = 0, np.empty_like(function.order)
    place[function.order] = np.arange(len(place))
    return torch.from_numpy(values), torch.from_numpy(vectors.take(place, axis=0))


def lowest_eigenpairs(
    matrix: sparse.csr_array, null: ndarray, count: int, signal: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """See :func:`component_spectra`. ``null`` is an eigenvector of frequency zero."""
    function = _best_function(matrix, null, count)
    solves_are_cheap = function.factor and len(function.factor.panels) < count * len(null)
    if count >= _FEWEST_TO_CUBE and solves_are_cheap:
        with suppress(NoConvergenceError):
            return _pairs(_cubed(function), count, signal)
    return _pairs(function, count, signal)
