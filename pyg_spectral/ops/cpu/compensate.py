"""GSC's affine map, Laplacian, gate and softmax pooling, with no tensor of messages.

``weights`` is ``[4, 2, channels]``: the affine map's scale and shift and the gate's scale and
shift, each for the difference half and the centre half. Node ``i``'s Laplacian starts at
``laplacians[offsets[i]]``, and ``injection`` weighs each edge's gated response.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.exponentials import exp, sigmoid
from pyg_spectral.ops.cpu.graph import AHEAD, FAR_ROWS, blocked_zeros, prefetch_block, unblock
from pyg_spectral.ops.cpu.prefetch import prefetch
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate_whole, blocks, helper, scratch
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
from pyg_spectral.ops.memory import empty, zeros

MEAN_SQUARE_FLOOR = 1e-12
STD_EPSILON = 1e-5

_NODES_PER_TASK = 32
# What is kept of each edge while its node is worked on.
_INPUT, _AFFINE, _RESPONSE, _OPENING, _MESSAGE, _WEIGHT, _GRADIENT, _FIELDS = range(8)


@helper
def _pool_sized(
    node: int,
    size: int,
    half: int,
    c: int,
    scale: float,
    inputs: tuple,
    work: ndarray,
) -> tuple[Any, Any]:
    """Returns 16 pooled channels and the softmax's normaliser."""
    x, weights, injection, laplacians, offsets, source, ptr, multiply = inputs
    start, offset = ptr[node], offsets[node]
    centre = load(x, (node, c))
    gamma, beta = load(weights, (0, half, c)), load(weights, (1, half, c))
    slope, shift = load(weights, (2, half, c)), load(weights, (3, half, c))
    for j in range(size):
        value = centre if half else (load(x, (source[start + j], c)) - centre) * scale
        store_whole(work, (j, _INPUT, 0), value)
        store_whole(work, (j, _AFFINE, 0), value * gamma + beta)
    largest = full(x, -np.inf)
    for j in range(size):
        response = full(x, 0)
        for m in range(size):
            response += (
                load_whole(work, (m, _AFFINE, 0)) * laplacians[np.uint64(offset + j * size + m)]
            )
        opening = sigmoid(response * slope + shift)
        gated = response * opening if multiply else opening
        message = load_whole(work, (j, _AFFINE, 0)) + gated * injection[start + j]
        store_whole(work, (j, _RESPONSE, 0), response)
        store_whole(work, (j, _OPENING, 0), opening)
        store_whole(work, (j, _MESSAGE, 0), message)
        largest = maximum(largest, message)
    total = pooled = full(x, 0)
    for j in range(size):
        weight = exp(load_whole(work, (j, _MESSAGE, 0)) - largest)
        store_whole(work, (j, _WEIGHT, 0), weight)
        total, pooled = total + weight, pooled + weight * load_whole(work, (j, _MESSAGE, 0))
    normalizer = 1 / total
    return pooled * normalizer, normalizer


@helper
def _pool(
    node: int, size: int, half: int, c: int, scale: float, inputs: tuple, work: ndarray
) -> tuple[Any, Any]:
    if size == 4:  # The paper's size. Once it is known, the short loops unroll.
        return _pool_sized(node, 4, half, c, scale, inputs, work)
    return _pool_sized(node, size, half, c, scale, inputs, work)


@Kernel
def _forward(
    task: int,
    x: ndarray,
    weights: ndarray,
    injection: ndarray,
    laplacians: ndarray,
    offsets: ndarray,
    source: ndarray,
    ptr: ndarray,
    normalize: bool,
    multiply: bool,
    widest: int,
    out: ndarray,
    scales: ndarray,
) -> None:
    work = scratch(x, widest * _FIELDS).reshape(widest, _FIELDS, LANES)
    inputs = x, weights, injection, laplacians, offsets, source, ptr, multiply
    for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(x))):
        squares, size = full(x, 0), ptr[node + 1] - ptr[node]
        for edge in range(ptr[node], ptr[node + 1]):
            if len(x) > FAR_ROWS:
                prefetch(x, source[min(edge + AHEAD, len(source) - 1)] * x.shape[1], x.shape[1])
            for c in range(0, x.shape[1], LANES):
                difference = load(x, (source[edge], c)) - load(x, (node, c))
                squares += difference * difference
        mean_square = lane_sum(squares) / (size * x.shape[1])
        std = np.sqrt(max(mean_square, MEAN_SQUARE_FLOOR))
        scales[node] = 1 / (std + STD_EPSILON) if normalize else 1
        for half in range(2):
            for c in range(0, x.shape[1], LANES):
                pooled, _ = _pool(node, size, half, c, scales[node], inputs, work)
                store(out, (node, half, c), pooled)


@Kernel
def _backward(
    block: int,
    grad: ndarray,
    x: ndarray,
    weights: ndarray,
    injection: ndarray,
    laplacians: ndarray,
    offsets: ndarray,
    source: ndarray,
    ptr: ndarray,
    multiply: bool,
    widest: int,
    scales: ndarray,
    grad_x: ndarray,
    grad_weights: ndarray,
    grad_injection: ndarray,
    grad_log_scales: ndarray,
) -> None:
    """Tasks own channels, not nodes, so no two write to the same place."""
    c = block * LANES
    work = scratch(x, widest * _FIELDS).reshape(widest, _FIELDS, LANES)
    inputs = x, weights, injection, laplacians, offsets, source, ptr, multiply
    sums = scratch(x, 8).reshape(4, 2, LANES)
    for node in range(len(x)):
        start, size, offset = ptr[node], ptr[node + 1] - ptr[node], offsets[node]
        for edge in range(start + AHEAD, min(start + size + AHEAD, len(source))):
            prefetch(x, source[edge] * x.shape[1] + c, LANES)
            prefetch_block(grad_x, block, source[edge])
        d_centre = d_log_scale = full(x, 0)
        for half in range(2):
            pooled, normalizer = _pool(node, size, half, c, scales[node], inputs, work)
            upstream = load(grad, (node, half, c)) * normalizer
            gamma, slope = load(weights, (0, half, c)), load(weights, (2, half, c))
            d_gamma = d_beta = d_slope = d_shift = full(x, 0)
            for j in range(size):
                response, opening = (
                    load_whole(work, (j, _RESPONSE, 0)),
                    load_whole(work, (j, _OPENING, 0)),
                )
                excess = load_whole(work, (j, _MESSAGE, 0)) - pooled
                d_message = upstream * load_whole(work, (j, _WEIGHT, 0)) * (1 + excess)
                gated = response * opening if multiply else opening
                grad_injection[block, start + j] += lane_sum(d_message * gated)
                d_gated = d_message * injection[start + j]
                d_logit = d_gated * gated * (1 - opening)
                d_response = d_logit * slope + d_gated * opening if multiply else d_logit * slope
                d_slope, d_shift = d_slope + d_logit * response, d_shift + d_logit
                store_whole(work, (j, _MESSAGE, 0), d_message)
                store_whole(work, (j, _GRADIENT, 0), d_response)
            for m in range(size):
                d_affine, value = (
                    load_whole(work, (m, _MESSAGE, 0)),
                    load_whole(work, (m, _INPUT, 0)),
                )
                for j in range(size):
                    entry = laplacians[np.uint64(offset + j * size + m)]
                    d_affine += load_whole(work, (j, _GRADIENT, 0)) * entry
                d_gamma, d_beta = d_gamma + d_affine * value, d_beta + d_affine
                d_value = d_affine * gamma
                if half:
                    d_centre += d_value
                elif source[start + m] != node:
                    d_log_scale += d_value * value
                    d_centre -= d_value * scales[node]
                    accumulate_whole(grad_x, (block, source[start + m], 0), d_value * scales[node])
            accumulate_whole(sums, (0, half, 0), d_gamma)
            accumulate_whole(sums, (1, half, 0), d_beta)
            accumulate_whole(sums, (2, half, 0), d_slope)
            accumulate_whole(sums, (3, half, 0), d_shift)
        accumulate_whole(grad_x, (block, node, 0), d_centre)
        grad_log_scales[block, node] = lane_sum(d_log_scale)
    for kind in range(4):
        for half in range(2):
            store(grad_weights, (kind, half, c), load_whole(sums, (kind, half, 0)))


@Kernel
def _backward_std(
    block: int, x: ndarray, source: ndarray, ptr: ndarray, factors: ndarray, grad_x: ndarray
) -> None:
    for node in range(len(x)):
        centre, d_centre = load(x, (node, block * LANES)), full(x, 0)
        for edge in range(ptr[node], ptr[node + 1]):
            soon = source[min(edge + AHEAD, len(source) - 1)]
            prefetch(x, soon * x.shape[1] + block * LANES, LANES)
            prefetch_block(grad_x, block, soon)
            share = (load(x, (source[edge], block * LANES)) - centre) * factors[node]
            accumulate_whole(grad_x, (block, source[edge], 0), share)
            d_centre -= share
        accumulate_whole(grad_x, (block, node, 0), d_centre)


def _widest(ptr: Tensor) -> int:
    return int(ptr.diff().max())


def pool(
    x: Tensor,
    weights: Tensor,
    injection: Tensor,
    laplacians: Tensor,
    offsets: Tensor,
    source: Tensor,
    ptr: Tensor,
    normalize: bool,
    multiply: bool,
) -> list[Tensor]:
    out, scales = empty(x, x.size(0), 2, x.size(1)), x.new_empty(x.size(0))
    _forward(
        *(blocks(len(x), _NODES_PER_TASK), source.numel() * x.size(1), x, weights, injection),
        *(laplacians, offsets, source, ptr, normalize, multiply, _widest(ptr), out, scales),
    )
    return [out.flatten(1), scales]


def pool_backward(
    grad: Tensor,
    x: Tensor,
    weights: Tensor,
    injection: Tensor,
    laplacians: Tensor,
    offsets: Tensor,
    source: Tensor,
    ptr: Tensor,
    normalize: bool,
    multiply: bool,
    scales: Tensor,
) -> list[Tensor]:
    grad_x, grad_weights = blocked_zeros(x), x.new_empty(weights.shape)
    tasks, work = len(grad_x), source.numel() * x.size(1)
    grad_injection, grad_log_scales = zeros(x, tasks, len(source)), x.new_empty(tasks, len(x))
    _backward(
        *(tasks, work, grad.unflatten(1, (2, -1)), x, weights, injection, laplacians, offsets),
        *(source, ptr, multiply, _widest(ptr), scales),
        *(grad_x, grad_weights, grad_injection, grad_log_scales),
    )
    if normalize:
        std = 1 / scales - STD_EPSILON
        factors = -grad_log_scales.sum(dim=0) * scales / (std * ptr.diff() * x.size(1))
        floored = std <= 1.001 * MEAN_SQUARE_FLOOR**0.5
        _backward_std(tasks, work, x, source, ptr, factors.masked_fill(floored, 0), grad_x)
    grad_injection = torch.sum(grad_injection, dim=0, out=empty(x, len(source)))
    return [unblock(grad_x, x.size(1)), grad_weights, grad_injection]
