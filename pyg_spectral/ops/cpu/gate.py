"""The group gate, with one group in each vector lane."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import (
    Kernel,
    accumulate,
    allocator,
    blocks,
    helper,
    matrix,
    scratch,
)
from pyg_spectral.ops.cpu.simd import LANES, full, lane_sum, load, sigmoid, sqrt, store

NORM_EPSILON = 1e-5

# Several vectors go through each step together, so that their long latencies overlap.
_TILE = 8
_GROUPS_PER_TILE = _TILE * LANES
_GROUPS_PER_TASK = 16 * _GROUPS_PER_TILE


@helper
def _read(x: ndarray, start: int, columns: ndarray) -> None:
    filled = np.uint64(min(_GROUPS_PER_TILE, len(x) - start))
    for i in range(x.shape[1]):
        for group in range(filled):
            columns[i, group] = x[np.uint64(start) + group, i]
        for group in range(filled, np.uint64(_GROUPS_PER_TILE)):
            columns[i, group] = 0


@helper
def _write(x: ndarray, start: int, columns: ndarray) -> None:
    for i in range(x.shape[1]):
        for group in range(np.uint64(min(_GROUPS_PER_TILE, len(x) - start))):
            x[np.uint64(start) + group, i] = columns[i, group]


@helper
def _affine(inputs: ndarray, weight: ndarray, bias: ndarray, row: int, v: int) -> Any:
    total = full(inputs, bias[row])
    for i in range(len(inputs)):
        total += load(inputs, (i, v)) * weight[row, i]
    return total


@helper
def _evaluate(parameters: tuple, tiles: tuple) -> None:
    w1, b1, scale, shift, w2, b2 = parameters
    inputs, normed, inverse_std, hidden, outputs = tiles
    width = len(b1)
    for v in range(0, _GROUPS_PER_TILE, LANES):
        mean = variance = full(inputs, 0)
        for h in range(width):
            value = _affine(inputs, w1, b1, h, v)
            store(normed, (h, v), value)
            mean += value * (1 / width)
        for h in range(width):
            centred = load(normed, (h, v)) - mean
            store(normed, (h, v), centred)
            variance += centred * centred
        store(inverse_std, (0, v), 1 / sqrt(variance * (1 / width) + NORM_EPSILON))
    for h in range(width):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            store(normed, (h, v), load(normed, (h, v)) * load(inverse_std, (0, v)))
            value = load(normed, (h, v)) * scale[h] + shift[h]
            store(hidden, (h, v), value * sigmoid(value))
    for o in range(len(b2)):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            store(outputs, (o, v), _affine(hidden, w2, b2, o, v))
        for v in range(0, _GROUPS_PER_TILE, LANES):
            store(outputs, (o, v), sigmoid(load(outputs, (o, v))))


@allocator
def _carve(room: ndarray, size: int, width: int) -> tuple:
    a, b, c, d = size, size + width, size + width + 1, size + 2 * width + 1
    return room[:a], room[a:b], room[b:c], room[c:d], room[d:]


@helper
def _affine_backward(
    inputs: ndarray, weight: ndarray, grads: ndarray, sums: ndarray, at: int, out: ndarray
) -> int:
    """Adds the weight's and the bias's gradients to ``sums[at:]``, and returns where they end."""
    rows, columns = weight.shape
    for row in range(rows):
        d_bias = full(inputs, 0)
        for v in range(0, _GROUPS_PER_TILE, LANES):
            d_bias += load(grads, (row, v))
        accumulate(sums, (at + rows * columns + row, 0), d_bias)
        for i in range(columns):
            d_weight = full(inputs, 0)
            for v in range(0, _GROUPS_PER_TILE, LANES):
                d_weight += load(grads, (row, v)) * load(inputs, (i, v))
            accumulate(sums, (at + row * columns + i, 0), d_weight)
    for i in range(columns):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            total = full(inputs, 0)
            for row in range(rows):
                total += load(grads, (row, v)) * weight[row, i]
            store(out, (i, v), total)
    return at + rows * (columns + 1)


@Kernel
def _forward(
    task: int,
    x: ndarray,
    w1: ndarray,
    b1: ndarray,
    scale: ndarray,
    shift: ndarray,
    w2: ndarray,
    b2: ndarray,
    out: ndarray,
) -> None:
    width, size = w1.shape
    rows = 2 * (size + width) + 1
    tiles = _carve(matrix(x, rows, _GROUPS_PER_TILE), size, width)
    stop = min((task + 1) * _GROUPS_PER_TASK, len(x))
    for start in range(task * _GROUPS_PER_TASK, stop, _GROUPS_PER_TILE):
        _read(x, start, tiles[0])
        _evaluate((w1, b1, scale, shift, w2, b2), tiles)
        _write(out, start, tiles[4])


@Kernel
def _backward(
    task: int,
    grad: ndarray,
    x: ndarray,
    w1: ndarray,
    b1: ndarray,
    scale: ndarray,
    shift: ndarray,
    w2: ndarray,
    b2: ndarray,
    grad_x: ndarray,
    grad_parameters: ndarray,
) -> None:
    width, size = w1.shape
    rows = 3 * (size + width) + 1
    room = matrix(x, rows, _GROUPS_PER_TILE)
    grads, tiles = room[:size], _carve(room[size + width :], size, width)
    d_hidden, sums = room[size : size + width], scratch(x, grad_parameters.shape[1])
    inputs, normed, inverse_std, hidden, outputs = tiles
    norm_at, stop = width * (size + 1), min((task + 1) * _GROUPS_PER_TASK, len(x))
    for start in range(task * _GROUPS_PER_TASK, stop, _GROUPS_PER_TILE):
        _read(x, start, inputs)
        _read(grad, start, grads)
        _evaluate((w1, b1, scale, shift, w2, b2), tiles)
        for o in range(size):
            for v in range(0, _GROUPS_PER_TILE, LANES):
                opening = load(outputs, (o, v))
                store(grads, (o, v), load(grads, (o, v)) * opening * (1 - opening))
        _affine_backward(hidden, w2, grads, sums, norm_at + 2 * width, d_hidden)
        for v in range(0, _GROUPS_PER_TILE, LANES):
            mean = projection = full(x, 0)
            for h in range(width):
                unit = load(normed, (h, v))
                value = unit * scale[h] + shift[h]
                opening = sigmoid(value)
                d_value = load(d_hidden, (h, v)) * opening * (1 + value * (1 - opening))
                accumulate(sums, (norm_at + h, 0), d_value * unit)
                accumulate(sums, (norm_at + width + h, 0), d_value)
                store(d_hidden, (h, v), d_value * scale[h])
                mean, projection = mean + d_value * scale[h], projection + d_value * scale[h] * unit
            for h in range(width):
                removed = (mean + projection * load(normed, (h, v))) * (1 / width)
                store(
                    d_hidden, (h, v), (load(d_hidden, (h, v)) - removed) * load(inverse_std, (0, v))
                )
        _affine_backward(inputs, w1, d_hidden, sums, 0, grads)
        _write(grad_x, start, grads)
    for i in range(len(sums)):
        grad_parameters[task, i] = lane_sum(load(sums, (i, 0)))


def gate(
    x: Tensor, w1: Tensor, b1: Tensor, scale: Tensor, shift: Tensor, w2: Tensor, b2: Tensor
) -> list[Tensor]:
    out = x.new_empty(x.shape)
    _forward(blocks(len(x), _GROUPS_PER_TASK), 4 * x.numel(), x, w1, b1, scale, shift, w2, b2, out)
    return [out]


def gate_backward(
    grad: Tensor,
    x: Tensor,
    w1: Tensor,
    b1: Tensor,
    scale: Tensor,
    shift: Tensor,
    w2: Tensor,
    b2: Tensor,
) -> list[Tensor]:
    parameters = w1, b1, scale, shift, w2, b2
    sizes = [p.numel() for p in parameters]
    grad_x, parts = x.new_empty(x.shape), x.new_empty(blocks(len(x), _GROUPS_PER_TASK), sum(sizes))
    _backward(len(parts), 8 * x.numel(), grad, x, *parameters, grad_x, parts)
    pairs = zip(parts.split(sizes, dim=1), parameters, strict=True)
    return [grad_x, *(part.sum(dim=0).view(p.shape) for part, p in pairs)]
