"""Small symmetric eigenproblems, one to a task: Householder reflections, then implicit QL.

Eigenvectors are rows, so that every update runs along contiguous vectors. Rows are padded with
zeros to whole vectors.
"""

import math

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, helper, matrix
from pyg_spectral.ops.cpu.simd import (
    LANES,
    full,
    lane_max,
    lane_sum,
    load,
    load_whole,
    maximum,
    store,
)

# Above this size LAPACK's blocked methods win.
MAX_SIZE = 160

_MAX_SWEEPS = 100


@helper
def _dot(a: ndarray, i: int, b: ndarray, j: int, stop: int) -> float:
    total = full(a, 0)
    for c in range(0, stop, LANES):
        total += load_whole(a, (i, c)) * load_whole(b, (j, c))
    return lane_sum(total)


@helper
def _combine_rows(matrix: ndarray, count: int, a: ndarray, i: int, out: ndarray) -> None:
    """out[0] = a[i, :count] @ matrix[:count]."""
    for c in range(0, count, LANES):
        even = odd = full(a, 0)
        for row in range(0, count - 1, 2):
            even += load_whole(matrix, (row, c)) * a[i, row]
            odd += load_whole(matrix, (row + 1, c)) * a[i, row + 1]
        if count % 2:
            even += load_whole(matrix, (count - 1, c)) * a[i, count - 1]
        store(out, (0, c), even + odd)


@helper
def _tridiagonalize(a: ndarray, diagonal: ndarray, beside: ndarray, w: ndarray) -> None:
    """Leaves in row i the vector v whose reflection I - v vᵀ cleared it."""
    size, width = a.shape
    for i in range(size - 1, 0, -1):
        diagonal[i] = a[i, i]
        for c in range(i, width):
            a[i, c] = 0
        norm = math.sqrt(_dot(a, i, a, i, i))
        beside[i - 1] = -math.copysign(norm, a[i, i - 1])
        half_square = norm * (norm + abs(a[i, i - 1]))
        scale = 1 / math.sqrt(half_square) if norm > 1e-100 else 0.0
        a[i, i - 1] -= beside[i - 1]
        for c in range(0, i, LANES):
            store(a, (i, c), load_whole(a, (i, c)) * scale)
        _combine_rows(a, i, a, i, w)
        overlap = _dot(a, i, w, 0, i) / 2
        for c in range(0, i, LANES):
            accumulate(w, (0, c), load_whole(a, (i, c)) * -overlap)
        for c in range(0, i, LANES):
            v_part, w_part = load_whole(a, (i, c)), load_whole(w, (0, c))
            for row in range(i):
                store(
                    a, (row, c), load_whole(a, (row, c)) - v_part * w[0, row] - w_part * a[i, row]
                )
    diagonal[0], beside[size - 1] = a[0, 0], 0


@helper
def _multiply_reflections(a: ndarray, product: ndarray, w: ndarray) -> None:
    for i in range(len(a)):
        product[i, i] = 1
        _combine_rows(product, i, a, i, w)
        for c in range(0, i, LANES):
            w_part = load_whole(w, (0, c))
            for row in range(i):
                store(product, (row, c), load_whole(product, (row, c)) - w_part * a[i, row])


@helper
def _diagonalize(diagonal: ndarray, beside: ndarray, vectors: ndarray, tolerance: float) -> bool:
    size = len(diagonal)
    for low in range(size):
        for sweep in range(_MAX_SWEEPS + 1):
            high = low
            while high < size - 1 and not abs(beside[high]) <= tolerance:
                high += 1
            if high == low:
                break
            if sweep == _MAX_SWEEPS:
                return False
            ratio = (diagonal[low + 1] - diagonal[low]) / (2 * beside[low])
            root = math.copysign(math.sqrt(ratio * ratio + 1), ratio)
            pivot = diagonal[high] - diagonal[low] + beside[low] / (ratio + root)
            sine, cosine, moved = 1.0, 1.0, 0.0
            for i in range(high - 1, low - 1, -1):
                bulge, coupling = sine * beside[i], cosine * beside[i]
                length = beside[i + 1] = math.sqrt(bulge * bulge + pivot * pivot)
                sine, cosine = (bulge / length, pivot / length) if length > 0 else (0.0, 1.0)
                below = diagonal[i + 1] - moved
                mixed = (diagonal[i] - below) * sine + 2 * cosine * coupling
                moved = sine * mixed
                diagonal[i + 1], pivot = below + moved, cosine * mixed - coupling
                for c in range(0, size, LANES):
                    upper, lower = load_whole(vectors, (i, c)), load_whole(vectors, (i + 1, c))
                    store(vectors, (i + 1, c), upper * sine + lower * cosine)
                    store(vectors, (i, c), upper * cosine - lower * sine)
            diagonal[low] -= moved
            beside[low], beside[high] = pivot, 0
    return True


@numba.njit(error_model="numpy")  # Not inlined, as each copy would take seconds to compile.
def decompose(a: ndarray, values: ndarray, rows: ndarray) -> bool:
    """Uses up the padded matrix ``a``. False if it is out of range or does not converge."""
    size = len(a)
    product, w = matrix(a, size, size), matrix(a, 1, size)
    diagonal, beside = np.empty(size), np.empty(size)
    _tridiagonalize(a, diagonal, beside, w)
    _multiply_reflections(a, product, w)
    norm = total = 0.0
    for i in range(size):
        norm = max(norm, abs(diagonal[i]) + abs(beside[i]))
        total += abs(diagonal[i]) + abs(beside[i])
        for j in range(size):
            a[i, j] = product[j, i]
    if not (total < 1e80 and _diagonalize(diagonal, beside, a, norm * 1e-16)):
        return False
    for i in range(size):
        rank = 0
        for j in range(size):
            rank += (diagonal[j] < diagonal[i]) | ((diagonal[j] == diagonal[i]) & (j < i))
        values[rank] = diagonal[i]
        for c in range(0, size, LANES):
            store(rows, (rank, c), load_whole(a, (i, c)))
    return True


@Kernel
def _solve(task: int, matrices: ndarray, values: ndarray, rows: ndarray, solved: ndarray) -> None:
    size = matrices.shape[1]
    a, largest = matrix(matrices, size, size), full(matrices, 0)
    for i in range(size):
        for c in range(0, size, LANES):
            part = load(matrices, (task, i, c))
            largest = maximum(largest, maximum(part, part * -1.0))
            store(a, (i, c), part)
    # Squares of very small entries vanish, so that the matrix would pass for a diagonal one.
    solved[task] = not 0 < lane_max(largest) < 1e-80 and decompose(a, values[task], rows[task])


def eigh(matrices: Tensor) -> list[Tensor]:
    values, rows = matrices.new_empty(matrices.shape[:2]), matrices.new_empty(matrices.shape)
    solved = np.empty(len(matrices), bool)
    _solve(len(matrices), matrices.numel() * matrices.size(1), matrices, values, rows, solved)
    if not solved.all():
        rest = torch.from_numpy(~solved)
        values[rest], vectors = lapack_eigh(matrices[rest])
        rows[rest] = vectors.mT
    return [values, rows]


def lapack_eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Raises if it does not converge, and for entries with which torch's would return NaN."""
    if not matrices.isfinite().all():
        raise ValueError("A matrix to decompose holds NaN or infinite values")
    return torch.linalg.eigh(matrices)
