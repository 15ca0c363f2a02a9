"""Products with a tall basis ``[blocks, nodes, 16]``, and the Chebyshev recurrence on one block."""

import numpy as np
from numpy import ndarray

from pyg_spectral.ops.cpu.matmul import multiply
from pyg_spectral.ops.cpu.prefetch import prefetch
from pyg_spectral.ops.cpu.runtime import Kernel, blocks, scratch
from pyg_spectral.ops.cpu.simd import LANES, full, load_whole, store

_ROWS_PER_TASK = 1024
_ROWS_PER_PRODUCT = 16
_ROWS_AHEAD = 48


@Kernel
def _overlaps(task: int, basis: ndarray, sums: ndarray) -> None:
    start, last = task * _ROWS_PER_TASK, basis[len(basis) - 1]
    stop = min(start + _ROWS_PER_TASK, len(last))
    for i in range(len(basis)):
        block, total = basis[i], sums[task, i]
        for row in range(start, stop, _ROWS_PER_PRODUCT):
            prefetch(block, (row + _ROWS_AHEAD) * LANES, _ROWS_PER_PRODUCT * LANES)
            count = min(_ROWS_PER_PRODUCT, stop - row)
            multiply(total, block[row:].T, last[row:], LANES, count, True)


def overlaps(basis: ndarray) -> ndarray:
    """The products ``[16 * blocks, 16]`` of all vectors with those of the last block."""
    tasks = blocks(basis.shape[1], _ROWS_PER_TASK)
    sums = empty_blocks(tasks, len(basis) * LANES).reshape(tasks, -1, LANES, LANES)
    sums[:] = 0
    _overlaps(len(sums), basis.size, basis, sums)
    return sums.sum(axis=0).reshape(-1, LANES)


@Kernel
def _combine(task: int, basis: ndarray, mixtures: ndarray, out: ndarray) -> None:
    start, total = task * _ROWS_PER_TASK, scratch(out, _ROWS_PER_TASK)
    stop = min(start + _ROWS_PER_TASK, len(out))
    for part in range(len(mixtures)):
        for i in range(len(basis)):
            block, mixture = basis[i], mixtures[part, i]
            for row in range(start, stop, _ROWS_PER_PRODUCT):
                prefetch(block, (row + _ROWS_AHEAD) * LANES, _ROWS_PER_PRODUCT * LANES)
                count = min(_ROWS_PER_PRODUCT, stop - row)
                multiply(total[row - start :], block[row:], mixture, count, LANES, True)
        for row in range(start, stop):
            store(out, (row, part * LANES), load_whole(total, (row - start, 0)))
            store(total, (row - start, 0), full(total, 0))


def combine(basis: ndarray, mixtures: ndarray, out: ndarray) -> None:
    """``out = basis @ mixtures``. An ``out`` of 16 columns may be one of the basis's blocks."""
    parts = empty_blocks(blocks(mixtures.shape[1]), len(mixtures))
    parts[:] = 0
    for part, column in zip(parts, range(0, mixtures.shape[1], LANES), strict=True):
        part[:, : mixtures.shape[1] - column] = mixtures[:, column : column + LANES]
    parts = parts.reshape(len(parts), -1, LANES, LANES)
    _combine(blocks(len(out), _ROWS_PER_TASK), basis.size, basis, parts, out)


@Kernel
def _recur(
    task: int, ptr: ndarray, links: ndarray, entries: ndarray, term: ndarray, before: ndarray
) -> None:
    for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(term))):
        total = load_whole(before, (row, 0)) * -1.0
        for edge in range(np.uint64(ptr[row]), np.uint64(ptr[row + 1])):
            total += load_whole(term, (links[edge], 0)) * entries[edge]
        store(before, (row, 0), total)


def recur(ptr: ndarray, links: ndarray, entries: ndarray, term: ndarray, before: ndarray) -> None:
    """``before = matrix @ term - before``, for a matrix in compressed rows."""
    _recur(blocks(len(term), _ROWS_PER_TASK), len(links), ptr, links, entries, term, before)


def empty_blocks(count: int, nodes: int) -> ndarray:
    """Room in which no vector straddles two cache lines."""
    room = np.empty(count * nodes * LANES + 8)
    skip = -room.ctypes.data % 64 // room.itemsize
    return room[skip : skip - 8].reshape(count, nodes, LANES)
