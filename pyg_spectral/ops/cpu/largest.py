"""Maxima over each node's neighbours, with no tensor of messages."""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.graph import blocked_zeros, unblock
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks, helper
from pyg_spectral.ops.cpu.simd import LANES, full, load, maximum, store, where
from pyg_spectral.ops.memory import empty

_NODES_PER_TASK = 64


@helper
def _largest(x: ndarray, source: ndarray, start: int, stop: int, c: int) -> Any:
    """A NaN wins and stays, so that a diverged model shows."""
    best = full(x, -np.inf if stop > start else 0)
    for edge in range(start, stop):
        value = load(x, (source[edge], c))
        best = where(value == value, maximum(value, best), value)
    return best


@Kernel
def _gather(task: int, x: ndarray, source: ndarray, ptr: ndarray, out: ndarray) -> None:
    for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(out))):
        for c in range(0, x.shape[1], LANES):
            store(out, (node, c), _largest(x, source, ptr[node], ptr[node + 1], c))


@Kernel
def _scatter(
    block: int, grad: ndarray, x: ndarray, source: ndarray, ptr: ndarray, out: ndarray
) -> None:
    """The first neighbour that holds the maximum takes the whole gradient."""
    c, zero = block * LANES, full(x, 0)
    for node in range(len(grad)):
        best, left = _largest(x, source, ptr[node], ptr[node + 1], c), load(grad, (node, c))
        for edge in range(ptr[node], ptr[node + 1]):
            wins = load(x, (source[edge], c)) == best
            accumulate(out, (block, source[edge], 0), where(wins, left, zero))
            left = where(wins, zero, left)


def neighbor_max(x: Tensor, source: Tensor, ptr: Tensor) -> list[Tensor]:
    out = empty(x, ptr.numel() - 1, x.size(1))
    work = source.numel() * blocks(x.size(1))
    _gather(blocks(len(out), _NODES_PER_TASK), work, x, source, ptr, out)
    return [out]


def neighbor_max_backward(grad: Tensor, x: Tensor, source: Tensor, ptr: Tensor) -> list[Tensor]:
    out = blocked_zeros(x)
    _scatter(len(out), source.numel() * len(out), grad, x, source, ptr, out)
    return [unblock(out, x.size(1))]
