"""The group gate, with one group in each vector lane.

It gates up to three bands at once and sums them, weighted by ``shares``. Band ``k`` is
``sum(mixing[k, j] * signals[j])``, and the signals past the first ``len(mixing)`` are empty.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.exponentials import sigmoid
from pyg_spectral.ops.cpu.runtime import (
    Kernel,
    accumulate_whole,
    allocator,
    blocks,
    helper,
    matrix,
    scratch,
)
from pyg_spectral.ops.cpu.simd import LANES, full, lane_sum, sqrt
from pyg_spectral.ops.cpu.simd import load_whole as load
from pyg_spectral.ops.cpu.simd import store_whole as store
from pyg_spectral.ops.memory import contiguous, empty

NORM_EPSILON = 1e-5

# Several vectors go through each step together, so that their long latencies overlap.
_TILE = 8
_GROUPS_PER_TILE = _TILE * LANES
_GROUPS_PER_TASK = 16 * _GROUPS_PER_TILE


@helper
def _transpose(flat: ndarray, columns: ndarray, groups: int, size: int, write: bool) -> None:
    for group in range(np.uint64(groups)):
        for i in range(size):
            at = group * np.uint64(size) + np.uint64(i)
            if write:
                flat[at] = columns[i, group]
            else:
                columns[i, group] = flat[at]


@helper
def _move(x: ndarray, start: int, columns: ndarray, write: bool) -> None:
    """Reads a tile's groups from the flat ``x`` into columns, or writes them back."""
    size = len(columns)
    flat, groups = x[start * size :], min(_GROUPS_PER_TILE, len(x) // size - start)
    if size == 6:  # A known size turns into vector shuffles.
        _transpose(flat, columns, groups, 6, write)
    elif size == 8:
        _transpose(flat, columns, groups, 8, write)
    else:
        _transpose(flat, columns, groups, size, write)
    for i in range(0 if write else size):
        for group in range(groups, _GROUPS_PER_TILE):
            columns[i, group] = 0


@helper
def _add(out: ndarray, tile: ndarray, factor: float, keep: bool) -> None:
    """Adds a multiple of a tile to ``out``, or unless told to ``keep`` that, replaces it."""
    for i in range(len(out)):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            value = load(tile, (i, v)) * factor
            store(out, (i, v), value + load(out, (i, v)) if keep else value)


@helper
def _mix(signals: ndarray, factors: ndarray, out: ndarray) -> None:
    size, started = len(out), False
    for j in range(len(factors)):
        if factors[j] != 0:
            _add(out, signals[j * size :], factors[j], started)
            started = True


@helper
def _affine(inputs: ndarray, count: int, weight: ndarray, bias: ndarray, row: int, v: int) -> Any:
    total = full(inputs, bias[row])
    for i in range(count):
        total += load(inputs, (i, v)) * weight[row, i]
    return total


@helper
def _evaluate_sized(parameters: tuple, tiles: tuple, width: int, size: int) -> None:
    w1, b1, scale, shift, w2, b2 = parameters
    inputs, normed, inverse_std, hidden, outputs = tiles
    for v in range(0, _GROUPS_PER_TILE, LANES):
        mean = variance = full(inputs, 0)
        for h in range(width):
            value = _affine(inputs, size, w1, b1, h, v)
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
    for o in range(size):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            store(outputs, (o, v), _affine(hidden, width, w2, b2, o, v))
        for v in range(0, _GROUPS_PER_TILE, LANES):
            store(outputs, (o, v), sigmoid(load(outputs, (o, v))))


@helper
def _evaluate(parameters: tuple, tiles: tuple) -> None:
    width, size = parameters[0].shape
    if width == 3 and size == 6:  # The paper's sizes. Once they are known, the short loops unroll.
        _evaluate_sized(parameters, tiles, 3, 6)
    else:
        _evaluate_sized(parameters, tiles, width, size)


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
        accumulate_whole(sums, (at + rows * columns + row, 0), d_bias)
        for i in range(columns):
            d_weight = full(inputs, 0)
            for v in range(0, _GROUPS_PER_TILE, LANES):
                d_weight += load(grads, (row, v)) * load(inputs, (i, v))
            accumulate_whole(sums, (at + row * columns + i, 0), d_weight)
    for i in range(columns):
        for v in range(0, _GROUPS_PER_TILE, LANES):
            total = full(inputs, 0)
            for row in range(rows):
                total += load(grads, (row, v)) * weight[row, i]
            store(out, (i, v), total)
    return at + rows * (columns + 1)


@helper
def _gate_backward(
    parameters: tuple, tiles: tuple, grads: ndarray, d_hidden: ndarray, sums: ndarray
) -> None:
    """Turns the gradient before the last sigmoid into the input's, and sums the parameters'."""
    w1, _, scale, shift, w2, _ = parameters
    inputs, normed, inverse_std, hidden, _ = tiles
    width, size = w1.shape
    norm_at = width * (size + 1)
    _affine_backward(hidden, w2, grads, sums, norm_at + 2 * width, d_hidden)
    for v in range(0, _GROUPS_PER_TILE, LANES):
        mean = projection = full(inputs, 0)
        for h in range(width):
            unit = load(normed, (h, v))
            value = unit * scale[h] + shift[h]
            opening = sigmoid(value)
            d_value = load(d_hidden, (h, v)) * opening * (1 + value * (1 - opening))
            accumulate_whole(sums, (norm_at + h, 0), d_value * unit)
            accumulate_whole(sums, (norm_at + width + h, 0), d_value)
            store(d_hidden, (h, v), d_value * scale[h])
            mean, projection = mean + d_value * scale[h], projection + d_value * scale[h] * unit
        for h in range(width):
            removed = (mean + projection * load(normed, (h, v))) * (1 / width)
            store(d_hidden, (h, v), (load(d_hidden, (h, v)) - removed) * load(inverse_std, (0, v)))
    _affine_backward(inputs, w1, d_hidden, sums, 0, grads)


@Kernel
def _forward(task: int, *arrays: ndarray) -> None:
    signals, parameters, (shares, mixing, out) = arrays[:3], arrays[3:9], arrays[9:]
    width, size = parameters[0].shape
    tiles = _carve(matrix(out, 2 * (size + width) + 1, _GROUPS_PER_TILE), size, width)
    raw, total = matrix(out, 3 * size, _GROUPS_PER_TILE), matrix(out, size, _GROUPS_PER_TILE)
    stop = min((task + 1) * _GROUPS_PER_TASK, len(out) // size)
    for start in range(task * _GROUPS_PER_TASK, stop, _GROUPS_PER_TILE):
        for j in range(len(mixing)):
            _move(signals[j], start, raw[j * size : (j + 1) * size], False)
        for k in range(len(mixing)):
            _mix(raw, mixing[k], tiles[0])
            _evaluate(parameters, tiles)
            _add(total, tiles[4], shares[k], k > 0)
        _move(out, start, total, True)


@Kernel
def _backward(task: int, grad: ndarray, *arrays: ndarray) -> None:
    signals, parameters, (shares, mixing) = arrays[:3], arrays[3:9], arrays[9:11]
    grad_signals, grad_parameters = arrays[11:14], arrays[14]
    (width, size), count = parameters[0].shape, len(mixing)
    tiles = _carve(matrix(grad, 2 * (size + width) + 1, _GROUPS_PER_TILE), size, width)
    raw, d_bands = (
        matrix(grad, 3 * size, _GROUPS_PER_TILE),
        matrix(grad, 3 * size, _GROUPS_PER_TILE),
    )
    upstream, d_hidden = matrix(grad, size, _GROUPS_PER_TILE), matrix(grad, width, _GROUPS_PER_TILE)
    sums = scratch(grad, grad_parameters.shape[1])
    stop = min((task + 1) * _GROUPS_PER_TASK, len(grad) // size)
    for start in range(task * _GROUPS_PER_TASK, stop, _GROUPS_PER_TILE):
        _move(grad, start, upstream, False)
        for j in range(count):
            _move(signals[j], start, raw[j * size : (j + 1) * size], False)
        for k in range(count):
            _mix(raw, mixing[k], tiles[0])
            _evaluate(parameters, tiles)
            grads, d_share = d_bands[k * size : (k + 1) * size], full(grad, 0)
            for o in range(size):
                for v in range(0, _GROUPS_PER_TILE, LANES):
                    opening = load(tiles[4], (o, v))
                    gated = load(upstream, (o, v)) * opening
                    d_share += gated
                    store(grads, (o, v), gated * (1 - opening) * shares[k])
            accumulate_whole(sums, (len(sums) - count + k, 0), d_share)
            _gate_backward(parameters, tiles, grads, d_hidden, sums)
        for j in range(count):
            _mix(d_bands, mixing[:, j], upstream)
            _move(grad_signals[j], start, upstream, True)
    for i in range(len(sums)):
        grad_parameters[task, i] = lane_sum(load(sums, (i, 0)))


def _tasks(x: Tensor, w1: Tensor) -> int:
    return blocks(x.numel() // w1.size(1), _GROUPS_PER_TASK)


def _flat(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(contiguous(x).view(-1) for x in tensors)


def gate(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    w1: Tensor,
    b1: Tensor,
    scale: Tensor,
    shift: Tensor,
    w2: Tensor,
    b2: Tensor,
    shares: Tensor,
    mixing: Tensor,
) -> list[Tensor]:
    out, parameters = empty(a, *a.shape), (w1, b1, scale, shift, w2, b2)
    _forward(
        _tasks(a, w1), 4 * a.numel(), *_flat(a, b, c), *parameters, shares, mixing, *_flat(out)
    )
    return [out]


def gate_backward(
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    w1: Tensor,
    b1: Tensor,
    scale: Tensor,
    shift: Tensor,
    w2: Tensor,
    b2: Tensor,
    shares: Tensor,
    mixing: Tensor,
) -> list[Tensor]:
    learned = w1, b1, scale, shift, w2, b2, shares
    sizes, grads = [p.numel() for p in learned], tuple(empty(x, *x.shape) for x in (a, b, c))
    parts = a.new_empty(_tasks(a, w1), sum(sizes))
    inputs = *_flat(grad, a, b, c), *learned, mixing
    _backward(len(parts), 8 * a.numel(), *inputs, *_flat(*grads), parts)
    pairs = zip(parts.split(sizes, dim=1), learned, strict=True)
    return [*grads, *(part.sum(dim=0).view(p.shape) for part, p in pairs)]
