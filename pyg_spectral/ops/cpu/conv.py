"""Grouped convolutions with one group in each vector lane.

``x`` is ``[batch, length, channels in a group, groups]`` and ``weight`` is
``[taps, outputs, inputs, groups]``.
"""

from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks, helper, scratch
from pyg_spectral.ops.cpu.simd import LANES, load, sigmoid, store

_TOKENS_PER_TASK = 32


@helper
def _taps(x: ndarray, weight: ndarray, t: int) -> tuple[int, int, int]:
    """The token under tap 0, and the range of taps that fall inside the sequence."""
    first = t - (len(weight) - 1) // 2
    return first, max(0, -first), min(len(weight), x.shape[1] - first)


@helper
def _convolve(
    x: ndarray, weight: ndarray, bias: ndarray, b: int, t: int, o: int, row: ndarray
) -> None:
    """Leaves one output of every group in ``row``. The long loop, over groups, is innermost."""
    first, low, high = _taps(x, weight, t)
    for g in range(0, x.shape[3], LANES):
        store(row, (g // LANES, 0), load(bias, (o, g)))
    for tap in range(low, high):
        for i in range(x.shape[2]):
            for v in range(len(row)):
                product = load(weight, (tap, o, i, v * LANES)) * load(
                    x, (b, first + tap, i, v * LANES)
                )
                accumulate(row, (v, 0), product)


@Kernel
def _forward(
    task: int, x: ndarray, weight: ndarray, bias: ndarray, silu: bool, out: ndarray
) -> None:
    _, length, size, groups = x.shape
    row = scratch(x, (groups + LANES - 1) // LANES)
    for token in range(
        task * _TOKENS_PER_TASK, min((task + 1) * _TOKENS_PER_TASK, len(x) * length)
    ):
        b, t = token // length, token % length
        for o in range(size):
            _convolve(x, weight, bias, b, t, o, row)
            for g in range(0, groups, LANES):
                value = load(row, (g // LANES, 0))
                store(out, (b, t, o, g), value * sigmoid(value) if silu else value)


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
    _, length, size, groups = x.shape
    row = scratch(x, (groups + LANES - 1) // LANES)
    for t in range(length):
        first, low, high = _taps(x, weight, t)
        for o in range(size):
            if silu:
                _convolve(x, weight, bias, b, t, o, row)
            for g in range(0, groups, LANES):
                upstream = load(grad, (b, t, o, g))
                if silu:
                    value = load(row, (g // LANES, 0))
                    opening = sigmoid(value)
                    upstream *= opening * (1 + value * (1 - opening))
                store(row, (g // LANES, 0), upstream)
                accumulate(grad_bias, (b, o, g), upstream)
            for tap in range(low, high):
                for i in range(size):
                    for g in range(0, groups, LANES):
                        at, upstream = (b, first + tap, i, g), load(row, (g // LANES, 0))
                        accumulate(grad_weight, (b, tap, o, i, g), upstream * load(x, at))
                        accumulate(grad_x, at, upstream * load(weight, (tap, o, i, g)))


def conv(x: Tensor, weight: Tensor, bias: Tensor, silu: bool) -> list[Tensor]:
    out = x.new_empty(x.shape)
    _forward(blocks(x.size(0) * x.size(1), _TOKENS_PER_TASK), x.numel(), x, weight, bias, silu, out)
    return [out]


def conv_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, silu: bool
) -> list[Tensor]:
    grad_x = x.new_zeros(x.shape)
    grad_weight, grad_bias = (x.new_zeros(len(x), *p.shape) for p in (weight, bias))
    _backward(len(x), x.numel(), grad, x, weight, bias, silu, grad_x, grad_weight, grad_bias)
    return [grad_x, grad_weight.sum(dim=0), grad_bias.sum(dim=0)]
