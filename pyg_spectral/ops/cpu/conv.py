"""Grouped convolutions with one group in each vector lane.

``x`` is ``[batch, length, channels in a group, groups]`` and ``weight`` is
``[taps, outputs, inputs, groups]``.
"""

from typing import Any

from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.exponentials import sigmoid
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks, helper, matrix
from pyg_spectral.ops.cpu.simd import LANES, full, load, load_whole, store, store_whole

_TOKENS_PER_TASK = 32


@helper
def _convolve(x: ndarray, weight: ndarray, bias: ndarray, at: tuple, size: int, taps: int) -> Any:
    b, t, o, g = at
    first, total = t - (taps - 1) // 2, load(bias, (o, g))
    for tap in range(taps):
        if 0 <= first + tap < x.shape[1]:
            for i in range(size):
                total += load(weight, (tap, o, i, g)) * load(x, (b, first + tap, i, g))
    return total


@helper
def _forward_sized(
    token: int, inputs: tuple, silu: bool, out: ndarray, size: int, taps: int
) -> None:
    x, weight, bias = inputs
    b, t = token // x.shape[1], token % x.shape[1]
    for o in range(size):
        for g in range(0, x.shape[3], LANES):
            value = _convolve(x, weight, bias, (b, t, o, g), size, taps)
            store(out, (b, t, o, g), value * sigmoid(value) if silu else value)


@Kernel
def _forward(
    task: int, x: ndarray, weight: ndarray, bias: ndarray, silu: bool, out: ndarray
) -> None:
    (taps, size), tokens = weight.shape[:2], len(x) * x.shape[1]
    for token in range(task * _TOKENS_PER_TASK, min((task + 1) * _TOKENS_PER_TASK, tokens)):
        if size == 1 and taps == 4:  # Mamba's sizes. Once they are known, the short loops unroll.
            _forward_sized(token, (x, weight, bias), silu, out, 1, 4)
        else:
            _forward_sized(token, (x, weight, bias), silu, out, size, taps)


@helper
def _backward_sized(b: int, inputs: tuple, silu: bool, grads: tuple, size: int, taps: int) -> None:
    """Row ``t % taps`` of ``recent`` holds the gradient of token ``t`` before the activation."""
    grad, x, weight, bias = inputs
    recent, grad_x, grad_weight, grad_bias = grads
    length, groups, reach = x.shape[1], x.shape[3], (taps - 1) // 2
    for t in range(length + reach):
        for o in range(size):
            for g in range(0, groups, LANES):
                upstream = full(bias, 0)
                if t < length:
                    upstream = load(grad, (b, t, o, g))
                    if silu:
                        value = _convolve(x, weight, bias, (b, t, o, g), size, taps)
                        opening = sigmoid(value)
                        upstream *= opening * (1 + value * (1 - opening))
                store_whole(recent, (t % taps, o, g), upstream)
                accumulate(grad_bias, (b, o, g), upstream)
        # No later token reads token t - reach.
        for i in range(size if t >= reach else 0):
            for g in range(0, groups, LANES):
                value, total = load(x, (b, t - reach, i, g)), full(bias, 0)
                for tap in range(taps):
                    for o in range(size):
                        upstream = load_whole(recent, ((t + taps - tap) % taps, o, g))
                        accumulate(grad_weight, (b, tap, o, i, g), upstream * value)
                        total += upstream * load(weight, (tap, o, i, g))
                store(grad_x, (b, t - reach, i, g), total)


@Kernel
def _backward(
    b: int,
    grad: ndarray,
    x: ndarray,
    weight: ndarray,
    bias: ndarray,
    silu: bool,
    grad_x: ndarray,
    grad_weight: ndarray,
    grad_bias: ndarray,
) -> None:
    taps, size, _, groups = weight.shape
    recent = matrix(bias, taps * size, groups).reshape(taps, size, -1)
    inputs, grads = (grad, x, weight, bias), (recent, grad_x, grad_weight, grad_bias)
    if size == 1 and taps == 4:
        _backward_sized(b, inputs, silu, grads, 1, 4)
    else:
        _backward_sized(b, inputs, silu, grads, size, taps)


def conv(x: Tensor, weight: Tensor, bias: Tensor, silu: bool) -> list[Tensor]:
    out = x.new_empty(x.shape)
    _forward(blocks(x.size(0) * x.size(1), _TOKENS_PER_TASK), x.numel(), x, weight, bias, silu, out)
    return [out]


def conv_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, silu: bool
) -> list[Tensor]:
    grad_x = x.new_empty(x.shape)
    grad_weight, grad_bias = (p.new_zeros(len(x), *p.shape) for p in (weight, bias))
    _backward(len(x), x.numel(), grad, x, weight, bias, silu, grad_x, grad_weight, grad_bias)
    return [grad_x, grad_weight.sum(dim=0), grad_bias.sum(dim=0)]
