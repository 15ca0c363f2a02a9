"""Multifrontal Cholesky factorisation, and solves for 16 right-hand sides at once.

A front is the dense matrix of some consecutive columns and the later rows that they reach. It is
stored in panels of up to 16 columns, each as the matrix that its step of a forward solve applies:
the inverse of its diagonal block, over the negated rest times that inverse. So a solve is nothing
but small matrix products.
"""

import math

import numpy as np
from numpy import ndarray

from pyg_spectral.ops.cpu.matmul import multiply
from pyg_spectral.ops.cpu.prefetch import prefetch
from pyg_spectral.ops.cpu.runtime import Kernel, helper, matrix, scratch
from pyg_spectral.ops.cpu.simd import LANES, full, load, load_whole, store

_VALUES_AHEAD = 2048


@helper
def _invert_factor(panel: ndarray, width: int, inverse: ndarray) -> bool:
    """Sets ``inverse`` to L⁻¹, where L Lᵀ is the panel's top. False if there is no such L."""
    for i in range(width):
        store(inverse, (i, 0), full(inverse, 0))
        inverse[i, i] = 1
        row, pivot = load_whole(inverse, (i, 0)), panel[i, i]
        for j in range(i):
            entry = panel[i, j]
            for c in range(j):
                entry -= panel[i, c] * panel[j, c]
            entry = panel[i, j] = entry * inverse[j, j]
            pivot -= entry * entry
            row -= load_whole(inverse, (j, 0)) * entry
        if not pivot > 0:
            return False
        store(inverse, (i, 0), row * (1 / math.sqrt(pivot)))
    return True


@Kernel
def factorize(
    _: int,
    ptr: ndarray,
    links: ndarray,
    entries: ndarray,
    front_of: ndarray,
    columns: ndarray,
    row_ptr: ndarray,
    rows: ndarray,
    tallest: int,
    panels: ndarray,
    is_definite: ndarray,
) -> None:
    fronts = len(columns) - 1
    # Children are chained by their number plus one.
    first_child, sibling = np.zeros(fronts, np.int64), np.zeros(fronts, np.int64)
    updates, spent = [np.empty(0) for _ in range(fronts)], np.empty(0)
    place, moved = np.empty(len(front_of), np.int64), np.empty(tallest, np.uint64)
    room = matrix(entries, tallest, tallest).ravel()
    panel, scaled = scratch(entries, tallest), scratch(entries, tallest + LANES)
    right, inverse, used = scratch(entries, tallest + LANES), scratch(entries, LANES), 0
    for front in range(fronts):
        start, own = columns[front], columns[front + 1] - columns[front]
        later = rows[row_ptr[front] : row_ptr[front + 1]]
        size = own + len(later)
        dense = room[: size * size].reshape(size, size)
        for i in range(size):
            place[start + i if i < own else later[i - own]] = i
            for c in range(0, i + 1, LANES):
                store(dense, (i, c), full(dense, 0))
        for i in range(own):
            for edge in range(ptr[start + i], ptr[start + i + 1]):
                if links[edge] >= start + i:
                    dense[place[links[edge]], i] += entries[edge]
        child = first_child[front] - 1
        while child >= 0:
            update, at = updates[child], np.uint64(0)
            for i in range(row_ptr[child + 1] - row_ptr[child]):
                moved[i] = place[rows[row_ptr[child] + i]]
                for j in range(np.uint64(i + 1)):
                    dense[moved[i], moved[j]] += update[at + j]
                at += np.uint64(i + 1)
            updates[child], child = spent, sibling[child] - 1

        column = np.int64(0)
        while column < size:
            done, height = min(column, own), size - column
            width = min(LANES, (own if column < own else size) - column)
            for i in range(height):
                store(panel, (i, 0), load(dense, (column + i, column)))
            for i in range(width):
                for c in range(done):
                    right[c, i] = -dense[column + i, c]
            multiply(panel, dense[column:], right, height, done, True)
            if column < own:
                if not _invert_factor(panel, width, inverse):
                    return
                for i in range(width):
                    for c in range(width):
                        right[c, i] = inverse[i, c]
                multiply(scaled[width:], panel[width:], right, height - width, width, False)
                multiply(panel[width:], scaled[width:], inverse, height - width, width, False)
                for i in range(height):
                    for c in range(width):
                        panels[used + c] = inverse[i, c] if i < width else -panel[i, c]
                    used += width
            result = scaled if column < own else panel
            for i in range(height):
                for c in range(np.uint64(width)):
                    dense[column + i, np.uint64(column) + c] = result[i, c]
            column += width

        if len(later):
            update, at = np.empty(len(later) * (len(later) + 1) // 2), np.uint64(0)
            for i in range(len(later)):
                for j in range(np.uint64(i + 1)):
                    update[at + j] = dense[own + i, np.uint64(own) + j]
                at += np.uint64(i + 1)
            parent, updates[front] = front_of[later[0]], update
            sibling[front], first_child[parent] = first_child[parent], front + 1
    is_definite[0] = True


@Kernel
def solve(
    _: int,
    columns: ndarray,
    row_ptr: ndarray,
    rows: ndarray,
    tallest: int,
    panels: ndarray,
    x: ndarray,
) -> None:
    """Replaces ``x`` ``[nodes, 16]`` by the solutions."""
    fronts, used = len(columns) - 1, 0
    local, known = scratch(x, tallest), scratch(x, LANES)
    for turn in range(2 * fronts):
        forward = turn < fronts
        front = turn if forward else 2 * fronts - 1 - turn
        start, own = columns[front], columns[front + 1] - columns[front]
        size, first = own + row_ptr[front + 1] - row_ptr[front], row_ptr[front] - own
        for i in range(size):
            store(local, (i, 0), load_whole(x, (start + i if i < own else rows[first + i], 0)))
        for step in range(0, own, LANES):
            column = step if forward else (own - 1) // LANES * LANES - step
            width, height = min(LANES, own - column), size - column
            at = used if forward else used - width * height
            used = at + width * height if forward else at
            panel = panels[at : at + width * height].reshape(height, width)
            ahead = min(width * height, _VALUES_AHEAD)
            prefetch(panels, used + (_VALUES_AHEAD - ahead if forward else -_VALUES_AHEAD), ahead)
            if forward:
                for i in range(width):
                    store(known, (i, 0), load_whole(local, (column + i, 0)))
                    store(local, (column + i, 0), full(x, 0))
                multiply(local[column:], panel, known, height, width, True)
            else:
                multiply(known, panel.T, local[column:], width, height, False)
                for i in range(width):
                    store(local, (column + i, 0), load_whole(known, (i, 0)))
        for i in range(size if forward else own):
            store(x, (start + i if i < own else rows[first + i], 0), load_whole(local, (i, 0)))
