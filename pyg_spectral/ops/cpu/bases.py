"""From edges to the settled Fourier basis of each small graph, without a return to Python."""

import math

import numpy as np
from numpy import ndarray

from pyg_spectral.ops.cpu.eigh import MAX_SIZE, decompose
from pyg_spectral.ops.cpu.runtime import Kernel, allocator, helper, matrix

# Eigenvalues are the same within this share of themselves, plus this share of the largest.
SAME_RELATIVE, SAME_ABSOLUTE = 1e-7, 1e-12
CLEAR_SKEW = 1e-6


@helper
def _laplacian(a: ndarray, normalized: bool, isolated: float, scale: ndarray) -> None:
    """Turns directed weights into the Laplacian of their symmetric form."""
    for i in range(len(a)):
        a[i, i] = 0
        for j in range(i):
            a[i, j] = a[j, i] = max(a[i, j], a[j, i])
    for i in range(len(a)):
        degree = 0.0
        for j in range(len(a)):
            degree += a[i, j]
        scale[i] = 1 / math.sqrt(degree) if normalized and degree > 0 else 1.0
        a[i, i] = -degree if degree > 0 else -isolated
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] *= -scale[i] * scale[j]


@allocator
def _turn_to_probe(rows: ndarray, probe: ndarray) -> bool:
    """Chooses the basis of an eigenspace in which multiplying by the probe is diagonal."""
    count, size = rows.shape
    mixing, before = matrix(rows, count, count), rows.copy()
    for i in range(count):
        for j in range(i + 1):
            total = 0.0
            for node in range(size):
                total += rows[i, node] * rows[j, node] * probe[node]
            mixing[i, j] = mixing[j, i] = total
    rotation = np.empty((count, count))
    solved = decompose(mixing, np.empty(count), rotation)
    for i in range(count):
        for node in range(size):
            total = 0.0
            for j in range(count):
                total += rotation[i, j] * before[j, node]
            rows[i, node] = total
    return solved


@helper
def _sign(rows: ndarray, i: int, probe: ndarray) -> float:
    skew = 0.0
    for node in range(len(probe)):
        skew += rows[i, node] * rows[i, node] * rows[i, node]
    if abs(skew) < CLEAR_SKEW:
        skew = 0.0
        for node in range(len(probe)):
            skew += math.exp(probe[node]) * rows[i, node]
    return -1.0 if skew < 0 else 1.0


@Kernel
def _solve(
    graph: int,
    edges: ndarray,
    weights: ndarray,
    edge_ptr: ndarray,
    ptr: ndarray,
    normalized: bool,
    isolated: float,
    values: ndarray,
    vectors: ndarray,
    solved: ndarray,
) -> None:
    start, size = ptr[graph], ptr[graph + 1] - ptr[graph]
    solved[graph] = size == 0 and edge_ptr[graph] == edge_ptr[graph + 1]
    if not 0 < size <= MAX_SIZE:
        return
    a, found, rows = matrix(values, size, size), np.empty(size), np.empty((size, size))
    for edge in range(edge_ptr[graph], edge_ptr[graph + 1]):
        source, target = edges[0, edge] - start, edges[1, edge] - start
        weight = weights[edge] if len(weights) else 1.0
        if not (
            0 <= source < size and 0 <= target < size and (weight == 0 or 1e-80 < weight < 1e80)
        ):
            return
        a[target, source] += weight
    _laplacian(a, normalized, isolated, found)
    if not decompose(a, found, rows):
        return
    probe, width = np.empty(size), min(size, values.shape[1])
    for node in range(size):
        probe[node] = math.sqrt((node + 1) / size)
    first, rounding = 0, SAME_ABSOLUTE * abs(found[size - 1])
    for stop in range(1, size + 1):
        if (
            stop == size
            or found[stop] - found[stop - 1] > SAME_RELATIVE * abs(found[stop]) + rounding
        ):
            if stop > first + 1 and first < width and not _turn_to_probe(rows[first:stop], probe):
                return
            first = stop
    for i in range(width):
        values[graph, i], sign = max(found[i], 0), _sign(rows, i, probe)
        for node in range(size):
            vectors[start + node, i] = sign * rows[i, node]
    solved[graph] = True


def small_bases(
    edges: ndarray,
    weights: ndarray | None,
    ptr: ndarray,
    width: int,
    normalized: bool,
    isolated: float,
) -> tuple[ndarray, ndarray, ndarray]:
    """Padded eigenvalues and eigenvectors, and which graphs they hold.

    The edges must come graph by graph. A graph is left out if it is large, if its edges or weights
    are out of place, or if the solver fails: the general route then solves it or names the fault.
    """
    graphs, edge_ptr = len(ptr) - 1, edges[0].searchsorted(ptr)
    edge_ptr[0], edge_ptr[-1] = 0, edges.shape[1]
    results = np.zeros((graphs, width)), np.zeros((ptr[-1], width)), np.empty(graphs, bool)
    given = np.ascontiguousarray(edges), np.empty(0) if weights is None else weights, edge_ptr, ptr
    _solve(graphs, 1000 * ptr[-1], *given, normalized, isolated, *results)
    return results
