"""Weighted sums over incoming edges."""

from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks
from pyg_spectral.ops.cpu.simd import LANES, full, load, store

_NODES_PER_TASK = 64


@Kernel
def _gather(
    task: int, x: ndarray, weight: ndarray, source: ndarray, ptr: ndarray, out: ndarray
) -> None:
    for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(out))):
        for c in range(0, x.shape[1], 2 * LANES):
            first = second = full(x, 0)
            for edge in range(ptr[node], ptr[node + 1]):
                first += load(x, (source[edge], c)) * weight[edge]
                second += load(x, (source[edge], c + LANES)) * weight[edge]
            store(out, (node, c), first)
            store(out, (node, c + LANES), second)


@Kernel
def _scatter(
    block: int, grad: ndarray, weight: ndarray, source: ndarray, ptr: ndarray, out: ndarray
) -> None:
    """Tasks own channels, not nodes, so no two write to the same place."""
    for node in range(len(grad)):
        value = load(grad, (node, block * LANES))
        for edge in range(ptr[node], ptr[node + 1]):
            accumulate(out, (block, source[edge], 0), value * weight[edge])


def neighbor_sum(x: Tensor, weight: Tensor, source: Tensor, ptr: Tensor) -> list[Tensor]:
    out = x.new_empty(ptr.numel() - 1, x.size(1))
    work = source.numel() * blocks(x.size(1))
    _gather(blocks(len(out), _NODES_PER_TASK), work, x, weight, source, ptr, out)
    return [out]


def neighbor_sum_backward(
    grad: Tensor, x: Tensor, weight: Tensor, source: Tensor, ptr: Tensor
) -> list[Tensor]:
    out = blocked_zeros(x)
    _scatter(len(out), source.numel() * len(out), grad, weight, source, ptr, out)
    return [unblock(out, x.size(1))]


def blocked_zeros(like: Tensor) -> Tensor:
    """``[blocks, rows, 16]``, which keeps the threads' writes out of each other's cache lines."""
    return like.new_zeros(blocks(like.size(1)), like.size(0), LANES)


def unblock(blocked: Tensor, channels: int) -> Tensor:
    return blocked.transpose(0, 1).flatten(1)[:, :channels].contiguous()
