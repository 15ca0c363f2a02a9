"""Batch norm with ReLU over ``[rows, channels]``, in runs of rows that fit the nearest cache."""

import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks
from pyg_spectral.ops.cpu.simd import LANES, full, load, maximum, store, where
from pyg_spectral.ops.dispatch import working_dtype
from pyg_spectral.ops.memory import contiguous, empty

_ROWS_PER_TASK = 512


@Kernel
def _moments(task: int, x: ndarray, sums: ndarray) -> None:
    """Sums differences from the task's first row, whose squares do not cancel."""
    first = task * _ROWS_PER_TASK
    for row in range(first, min(first + _ROWS_PER_TASK, len(x))):
        for c in range(0, x.shape[1], LANES):
            difference = load(x, (row, c)) - load(x, (first, c))
            accumulate(sums, (task, 0, c), difference)
            accumulate(sums, (task, 1, c), difference * difference)


@Kernel
def _forward(
    task: int, x: ndarray, mean: ndarray, gain: ndarray, bias: ndarray, out: ndarray
) -> None:
    for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(x))):
        for c in range(0, x.shape[1], LANES):
            value = (load(x, (row, c)) - load(mean, (c,))) * load(gain, (c,)) + load(bias, (c,))
            store(out, (row, c), maximum(0, value))


@Kernel
def _backward(
    task: int,
    grad: ndarray,
    x: ndarray,
    mean: ndarray,
    gain: ndarray,
    bias: ndarray,
    sums: ndarray,
    grad_x: ndarray,
) -> None:
    """Without ``grad_x``, fills the task's sums. With it, takes their share off each gradient."""
    for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, len(x))):
        for c in range(0, x.shape[1], LANES):
            centred = load(x, (row, c)) - load(mean, (c,))
            active = centred * load(gain, (c,)) + load(bias, (c,)) > 0
            upstream = where(active, load(grad, (row, c)), full(mean, 0))
            if len(grad_x):
                upstream -= load(sums, (0, 0, c)) + centred * load(sums, (0, 1, c))
                store(grad_x, (row, c), upstream * load(gain, (c,)))
            else:
                accumulate(sums, (task, 0, c), upstream)
                accumulate(sums, (task, 1, c), upstream * centred)


def _sums(x: Tensor) -> Tensor:
    return x.new_zeros(blocks(len(x), _ROWS_PER_TASK), 2, x.size(1), dtype=working_dtype(x))


def moments(x: Tensor) -> Tensor:
    """The channels' means and variances."""
    sums = _sums(x)
    _moments(len(sums), x.numel() // 4, x, sums)
    counts = (len(x) - torch.arange(0, len(x), _ROWS_PER_TASK)).clamp(max=_ROWS_PER_TASK)[:, None]
    offsets = sums[:, 0] / counts
    means = x[::_ROWS_PER_TASK] + offsets
    mean = (means * counts).sum(dim=0) / len(x)
    squares = sums[:, 1] + counts * ((means - mean).square() - offsets.square())
    return torch.stack([mean, squares.sum(dim=0).clamp(min=0) / len(x)])


def normalize(
    x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor, training: bool
) -> list[Tensor]:
    out = empty(x, *x.shape)
    _forward(
        blocks(len(x), _ROWS_PER_TASK), x.numel() // 4, x, mean, weight * inverse_std, bias, out
    )
    return [out]


def normalize_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    inverse_std: Tensor,
    training: bool,
) -> list[Tensor]:
    sums, grad_x = _sums(x), empty(x, *x.shape)
    shared = len(sums), x.numel() // 4, contiguous(grad), x, mean, weight * inverse_std, bias
    _backward(*shared, sums, grad_x[:0])
    grad_bias, moment = sums[:, 0].sum(dim=0), sums[:, 1].sum(dim=0)
    shares = torch.stack([grad_bias, moment * inverse_std.square()]) * (training / max(1, len(x)))
    _backward(*shared, shares[None], grad_x)
    return [grad_x, moment * inverse_std, grad_bias]
