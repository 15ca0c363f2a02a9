"""Edge lists from tables of neighbours, and weighted sums over incoming edges."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate, blocks
from pyg_spectral.ops.cpu.simd import LANES, full, load, store

_NODES_PER_TASK = 64


@Kernel
def _list_edges(
    task: int, table: ndarray, drop: bool, prepend: bool, ptr: ndarray, edges: ndarray, flip: int
) -> None:
    """Without room for edges, counts each node's into ``ptr``."""
    for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(table))):
        skipped = node if drop else -1
        if edges.size == 0:
            count = 0
            for i in range(table.shape[1]):
                count += (table[node, i] >= 0) & (table[node, i] != skipped)
            ptr[node] = min(count, table.shape[1] - drop) + prepend
            continue
        for edge in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
            edges[1 - flip, edge] = node
        if prepend:
            edges[flip, ptr[node]] = node
        column = np.uint64(0)
        for edge in range(np.uint64(ptr[node] + prepend), np.uint64(ptr[node + 1])):
            column += np.uint64(table[node, column] == skipped)
            edges[flip, edge] = table[node, column]
            column += np.uint64(1)


def table_edges(table: Tensor, loops: str, flip: bool) -> list[Tensor]:
    shared = (
        blocks(len(table), _NODES_PER_TASK),
        table.numel(),
        table,
        loops != "keep",
        loops == "first",
    )
    counts = table.new_empty(len(table))
    _list_edges(*shared, counts, table.new_empty(2, 0), 0)
    ptr = counts_to_ptr(counts)
    edges = table.new_empty(2, int(ptr[-1]))
    if edges.numel():
        _list_edges(*shared, ptr, edges, int(flip))
    return [edges, ptr]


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
