"""Attention within ragged clouds, block by block, with queries in the vector lanes.

``qkv`` is ``[points, 3, heads, width]``. ``shift`` is added to every head's values. A task is one
head of one cloud. Scores are logarithms to base 2.
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.matmul import multiply
from pyg_spectral.ops.cpu.runtime import Kernel, helper, matrix
from pyg_spectral.ops.cpu.simd import (
    LANES,
    LOG2_E,
    exp2,
    full,
    load,
    load_whole,
    maximum,
    store,
    store_whole,
)

_QUERIES, _KEYS = 2 * LANES, 96


@helper
def _pack(
    qkv: ndarray, shift: ndarray, start: int, head: int, keys: ndarray, values: ndarray
) -> None:
    for j in range(len(keys)):
        for d in range(0, keys.shape[1], LANES):
            store(keys, (j, d), load(qkv, (start + j, 1, head, d)))
            store(values, (j, d), load(qkv, (start + j, 2, head, d)) + load(shift, (start + j, d)))


@Kernel
def _forward(
    task: int, qkv: ndarray, shift: ndarray, ptr: ndarray, out: ndarray, statistics: ndarray
) -> None:
    heads, width = qkv.shape[2:]
    head, start, stop = task % heads, ptr[task // heads], ptr[task // heads + 1]
    keys, values = matrix(qkv, stop - start, width), matrix(qkv, stop - start, width)
    _pack(qkv, shift, start, head, keys, values)
    queries, mixed = matrix(qkv, width, _QUERIES), matrix(qkv, width, _QUERIES)
    scores, running = matrix(qkv, _KEYS, _QUERIES), matrix(qkv, 2, _QUERIES)
    scale = qkv.dtype.type(width**-0.5 * LOG2_E)
    for first in range(start, stop, _QUERIES):
        count = min(_QUERIES, stop - first)
        for i in range(_QUERIES):
            running[0, i], running[1, i] = -np.inf, 0
            for d in range(width):
                queries[d, i], mixed[d, i] = qkv[first + min(i, count - 1), 0, head, d] * scale, 0
        for block in range(0, stop - start, _KEYS):
            size = min(_KEYS, stop - start - block)
            multiply(scores, keys[block:], queries, size, width, False)
            for i in range(0, _QUERIES, LANES):
                largest, total = load_whole(running, (0, i)), full(qkv, 0)
                for j in range(size):
                    largest = maximum(largest, load_whole(scores, (j, i)))
                for j in range(size):
                    weight = exp2(load_whole(scores, (j, i)) - largest)
                    store_whole(scores, (j, i), weight)
                    total += weight
                correction = exp2(load_whole(running, (0, i)) - largest)
                store_whole(running, (0, i), largest)
                store_whole(running, (1, i), load_whole(running, (1, i)) * correction + total)
                for d in range(width):
                    store_whole(mixed, (d, i), load_whole(mixed, (d, i)) * correction)
            multiply(mixed, values[block:].T, scores, width, size, True)
        for i in range(count):
            normalizer = qkv.dtype.type(1) / running[1, i]
            statistics[head, first + i] = running[0, i] + np.log2(running[1, i])
            for d in range(width):
                out[first + i, head, d] = mixed[d, i] * normalizer


@Kernel
def _backward(
    task: int,
    grad: ndarray,
    qkv: ndarray,
    shift: ndarray,
    ptr: ndarray,
    out: ndarray,
    statistics: ndarray,
    grad_qkv: ndarray,
) -> None:
    heads, width = qkv.shape[2:]
    head, start, stop = task % heads, ptr[task // heads], ptr[task // heads + 1]
    keys, values = matrix(qkv, stop - start, width), matrix(qkv, stop - start, width)
    d_keys, d_values = matrix(qkv, stop - start, width), matrix(qkv, stop - start, width)
    _pack(qkv, shift, start, head, keys, values)
    queries, query_rows = matrix(qkv, width, _QUERIES), matrix(qkv, _QUERIES, width)
    grads, grad_rows = matrix(qkv, width, _QUERIES), matrix(qkv, _QUERIES, width)
    weights, d_scores = matrix(qkv, _KEYS, _QUERIES), matrix(qkv, _KEYS, _QUERIES)
    d_queries, offsets = matrix(qkv, width, _QUERIES), matrix(qkv, 2, _QUERIES)
    scale, to_doublings = qkv.dtype.type(width**-0.5), qkv.dtype.type(width**-0.5 * LOG2_E)
    for first in range(start, stop, _QUERIES):
        count = min(_QUERIES, stop - first)
        for i in range(count):
            overlap = qkv.dtype.type(0)
            for d in range(width):
                query_rows[i, d] = qkv[first + i, 0, head, d] * scale
                queries[d, i] = qkv[first + i, 0, head, d] * to_doublings
                grads[d, i] = grad_rows[i, d] = grad[first + i, head, d]
                overlap += grad[first + i, head, d] * out[first + i, head, d]
            offsets[0, i], offsets[1, i] = statistics[head, first + i], overlap
        for block in range(0, stop - start, _KEYS):
            size = min(_KEYS, stop - start - block)
            multiply(weights, keys[block:], queries, size, width, False)
            multiply(d_scores, values[block:], grads, size, width, False)
            for i in range(0, _QUERIES, LANES):
                log_total, overlaps = load_whole(offsets, (0, i)), load_whole(offsets, (1, i))
                for j in range(size):
                    weight = exp2(load_whole(weights, (j, i)) - log_total)
                    store_whole(weights, (j, i), weight)
                    store_whole(
                        d_scores, (j, i), weight * (load_whole(d_scores, (j, i)) - overlaps)
                    )
            multiply(d_queries, keys[block:].T, d_scores, width, size, block > 0)
            multiply(d_keys[block:], d_scores, query_rows, size, count, True)
            multiply(d_values[block:], weights, grad_rows, size, count, True)
        for i in range(count):
            for d in range(width):
                grad_qkv[first + i, 0, head, d] = d_queries[d, i] * scale
    for j in range(stop - start):
        for d in range(0, width, LANES):
            store(grad_qkv, (start + j, 1, head, d), load(d_keys, (j, d)))
            store(grad_qkv, (start + j, 2, head, d), load(d_values, (j, d)))


def attend(qkv: Tensor, shift: Tensor, ptr: Tensor) -> list[Tensor]:
    points, _, heads, width = qkv.shape
    out, statistics = qkv.new_empty(points, heads, width), qkv.new_empty(heads, points)
    _forward((ptr.numel() - 1) * heads, 8 * qkv.numel(), qkv, shift, ptr, out, statistics)
    return [out - shift[:, None], out, statistics]


def attend_backward(
    grad: Tensor, qkv: Tensor, shift: Tensor, ptr: Tensor, out: Tensor, statistics: Tensor
) -> list[Tensor]:
    grad_qkv, tasks = qkv.new_empty(qkv.shape), (ptr.numel() - 1) * qkv.size(2)
    _backward(tasks, 8 * qkv.numel(), grad, qkv, shift, ptr, out, statistics, grad_qkv)
    return [grad_qkv, (grad_qkv[:, 2] - grad).sum(dim=1)]
