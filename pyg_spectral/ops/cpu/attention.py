"""Attention within ragged clouds, block by block, with queries in the vector lanes.

``qkv`` is ``[points, 3, heads, width]``. ``shift`` is added to every head's values. A task is one
head of one cloud. Scores are logarithms to base 2. Products take their factors in the precision
of ``qkv``; sums and the softmax have that of ``shift``.
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.exponentials import LOG2_E, exp2
from pyg_spectral.ops.cpu.matmul import (
    fill,
    from_row,
    left_factor,
    multiply,
    paired_factor,
    store_two,
)
from pyg_spectral.ops.cpu.runtime import Kernel, helper, matrix
from pyg_spectral.ops.cpu.simd import (
    LANES,
    full,
    lane_sum,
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


@helper
def _transpose(out: ndarray, x: ndarray, rows: int, columns: int, scale: float) -> None:
    for i in range(rows):
        for j in range(columns):
            out[j, i] = x[i, j] * scale


@Kernel
def _forward(
    task: int,
    qkv: ndarray,
    shift: ndarray,
    ptr: ndarray,
    result: ndarray,
    out: ndarray,
    statistics: ndarray,
) -> None:
    heads, width = qkv.shape[2:]
    head, start, stop = task % heads, ptr[task // heads], ptr[task // heads + 1]
    keys, values = matrix(qkv, stop - start, width), matrix(shift, stop - start, width)
    queries, mixed = matrix(shift, width, _QUERIES), matrix(shift, width, _QUERIES)
    scores, running = matrix(shift, _KEYS, _QUERIES), matrix(shift, 2, _QUERIES)
    rows, value_pairs = matrix(shift, _QUERIES, width), paired_factor(values, qkv)
    query_pairs, score_pairs = paired_factor(queries, qkv), paired_factor(scores, qkv)
    _pack(qkv, shift, start, head, keys, values)
    fill(value_pairs, values, len(values))
    scale, one = shift.dtype.type(width**-0.5 * LOG2_E), shift.dtype.type(1)
    for first in range(start, stop, _QUERIES):
        count = min(_QUERIES, stop - first)
        for i in range(_QUERIES):
            running[0, i], running[1, i] = -np.inf, 0
            for d in range(0, width, LANES):
                store_whole(rows, (i, d), load(qkv, (first + min(i, count - 1), 0, head, d)))
        _transpose(queries, rows, _QUERIES, width, scale)
        fill(query_pairs, queries, width)
        for block in range(0, stop - start, _KEYS):
            size = min(_KEYS, stop - start - block)
            multiply(scores, keys[block:], query_pairs, size, width, False)
            for i in range(0, _QUERIES, LANES):
                if size % 2:  # Keys go two at a time.
                    store_whole(scores, (size, i), full(shift, -np.inf))
                largest, total = load_whole(running, (0, i)), full(shift, 0)
                for j in range(0, size, 2):
                    larger = maximum(load_whole(scores, (j, i)), load_whole(scores, (j + 1, i)))
                    largest = maximum(largest, larger)
                for j in range(0, size, 2):
                    a = exp2(load_whole(scores, (j, i)) - largest, qkv)
                    b = exp2(load_whole(scores, (j + 1, i)) - largest, qkv)
                    store_two(score_pairs, j, i, a, b)
                    total += a + b
                correction = exp2(load_whole(running, (0, i)) - largest, shift)
                store_whole(running, (0, i), largest)
                store_whole(running, (1, i), load_whole(running, (1, i)) * correction + total)
                for d in range(width):
                    store_whole(mixed, (d, i), load_whole(mixed, (d, i)) * correction)
            multiply(mixed, from_row(value_pairs, block).T, score_pairs, width, size, block > 0)
        _transpose(rows, mixed, width, count, one)
        for i in range(count):
            statistics[head, first + i] = running[0, i] + np.log2(running[1, i])
            for d in range(0, width, LANES):
                mean = load_whole(rows, (i, d)) * (one / running[1, i])
                store(out, (first + i, head, d), mean)
                store(result, (first + i, head, d), mean - load(shift, (first + i, d)))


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
    keys, values = matrix(shift, stop - start, width), matrix(qkv, stop - start, width)
    d_keys, d_values = matrix(shift, stop - start, width), matrix(shift, stop - start, width)
    queries, query_rows = matrix(shift, width, _QUERIES), matrix(shift, _QUERIES, width)
    grads, grad_rows = matrix(shift, width, _QUERIES), matrix(shift, _QUERIES, width)
    weights, d_scores = matrix(shift, _KEYS, _QUERIES), matrix(shift, _KEYS, _QUERIES)
    d_queries, offsets = matrix(shift, width, _QUERIES), matrix(shift, 2, _QUERIES)
    left_keys, key_pairs = left_factor(keys, qkv), paired_factor(keys, qkv)
    query_pairs, query_row_pairs = paired_factor(queries, qkv), paired_factor(query_rows, qkv)
    grad_pairs, grad_row_pairs = paired_factor(grads, qkv), paired_factor(grad_rows, qkv)
    left_d_scores, d_score_pairs = left_factor(d_scores, qkv), paired_factor(d_scores, qkv)
    left_weights = left_factor(weights, qkv)
    _pack(qkv, shift, start, head, keys, values)
    fill(left_keys, keys, len(keys))
    fill(key_pairs, keys, len(keys))
    scale, to_doublings = shift.dtype.type(width**-0.5), shift.dtype.type(width**-0.5 * LOG2_E)
    for first in range(start, stop, _QUERIES):
        count = min(_QUERIES, stop - first)
        for i in range(count):
            overlaps = full(shift, 0)
            for d in range(0, width, LANES):
                store_whole(query_rows, (i, d), load(qkv, (first + i, 0, head, d)))
                store_whole(grad_rows, (i, d), load(grad, (first + i, head, d)))
                overlaps += load_whole(grad_rows, (i, d)) * load(out, (first + i, head, d))
            offsets[0, i], offsets[1, i] = statistics[head, first + i], lane_sum(overlaps)
        _transpose(queries, query_rows, count, width, to_doublings)
        _transpose(grads, grad_rows, count, width, shift.dtype.type(1))
        fill(query_pairs, queries, width)
        fill(grad_pairs, grads, width)
        fill(query_row_pairs, query_rows, count)
        fill(grad_row_pairs, grad_rows, count)
        for block in range(0, stop - start, _KEYS):
            size = min(_KEYS, stop - start - block)
            multiply(weights, left_keys[block:], query_pairs, size, width, False)
            multiply(d_scores, values[block:], grad_pairs, size, width, False)
            for i in range(0, _QUERIES, LANES):
                log_total, overlaps = load_whole(offsets, (0, i)), load_whole(offsets, (1, i))
                if size % 2:
                    store_whole(weights, (size, i), full(shift, -np.inf))
                for j in range(0, size, 2):
                    a = exp2(load_whole(weights, (j, i)) - log_total, qkv)
                    b = exp2(load_whole(weights, (j + 1, i)) - log_total, qkv)
                    d_a = a * (load_whole(d_scores, (j, i)) - overlaps)
                    d_b = b * (load_whole(d_scores, (j + 1, i)) - overlaps)
                    store_two(left_weights, j, i, a, b)
                    store_two(left_d_scores, j, i, d_a, d_b)
                    store_two(d_score_pairs, j, i, d_a, d_b)
            multiply(d_queries, from_row(key_pairs, block).T, d_score_pairs, width, size, block > 0)
            multiply(d_keys[block:], left_d_scores, query_row_pairs, size, count, True)
            multiply(d_values[block:], left_weights, grad_row_pairs, size, count, True)
        _transpose(query_rows, d_queries, width, count, scale)
        for i in range(count):
            for d in range(0, width, LANES):
                store(grad_qkv, (first + i, 0, head, d), load_whole(query_rows, (i, d)))
    for j in range(stop - start):
        for d in range(0, width, LANES):
            store(grad_qkv, (start + j, 1, head, d), load(d_keys, (j, d)) * scale)
            store(grad_qkv, (start + j, 2, head, d), load(d_values, (j, d)))


def outputs(qkv: Tensor, shift: Tensor, ptr: Tensor) -> list[Tensor]:
    """Room for the result, for it before the query's shift is taken off, and for log-sums."""
    points, _, heads, width = qkv.shape
    result, out = (like.new_empty(points, heads, width) for like in (qkv, shift))
    return [result, out, shift.new_empty(heads, points)]


def attend(qkv: Tensor, shift: Tensor, ptr: Tensor) -> list[Tensor]:
    found = outputs(qkv, shift, ptr)
    _forward((ptr.numel() - 1) * qkv.size(2), 8 * qkv.numel(), qkv, shift, ptr, *found)
    return found


def attend_backward(
    grad: Tensor, qkv: Tensor, shift: Tensor, ptr: Tensor, out: Tensor, statistics: Tensor
) -> list[Tensor]:
    grad_qkv, tasks = qkv.new_empty(qkv.shape), (ptr.numel() - 1) * qkv.size(2)
    _backward(tasks, 8 * qkv.numel(), grad, qkv, shift, ptr, out, statistics, grad_qkv)
    return [grad_qkv, (grad_qkv[:, 2] - grad).sum(dim=1).to(shift.dtype)]
