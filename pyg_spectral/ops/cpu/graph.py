"""Edge lists from tables of neighbours, and weighted sums over incoming edges."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.cpu.prefetch import prefetch
from pyg_spectral.ops.cpu.runtime import Kernel, accumulate_whole, blocks, helper
from pyg_spectral.ops.cpu.simd import LANES, full, load, load_whole, store
from pyg_spectral.ops.memory import empty, zeros

_NODES_PER_TASK = 64
# Among more rows than this, neighbours lie far apart, and are fetched some edges before their use.
FAR_ROWS, AHEAD = 1 << 15, 32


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
    edges = empty(table, 2, int(ptr[-1]))
    if edges.numel():
        _list_edges(*shared, ptr, edges, int(flip))
    return [edges, ptr]


@Kernel
def _deal_edges(
    task: int, edges: ndarray, drop: bool, prepend: bool, slots: ndarray, out: ndarray
) -> None:
    """Moves each edge to its target's next slot. Without room for edges, only counts."""
    for node in range(len(slots) if prepend and out.size else 0):
        out[0, slots[node]], out[1, slots[node]], out[2, slots[node]] = node, node, -1
        slots[node] += 1
    for edge in range(edges.shape[1]):
        source, target = edges[0, edge], edges[1, edge]
        if not (drop and source == target):
            if out.size:
                slot = slots[target]
                out[0, slot], out[1, slot], out[2, slot] = source, target, edge
            slots[target] += 1


def sort_edges(edges: Tensor, nodes: int, loops: str) -> list[Tensor]:
    """Sources, targets and positions in the list ``[3, E]`` by target, and the targets' offsets."""
    shared, counts = (1, 0, edges, loops != "keep", loops == "first"), edges.new_zeros(nodes)
    _deal_edges(*shared, counts, edges.new_empty(3, 0))
    ptr = counts_to_ptr(counts + (loops == "first"))
    out = empty(edges, 3, int(ptr[-1]))
    _deal_edges(*shared, ptr[:-1].clone(), out)
    if loops == "first" and out.size(1) - nodes < edges.size(1):
        own = (edges[0] == edges[1]).nonzero()[:, 0]
        out[2].scatter_reduce_(0, ptr[edges[0, own]], own, "amax")
    return [out, ptr]


@helper
def _root(parent: ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@Kernel
def _label(task: int, source: ndarray, ptr: ndarray, parent: ndarray) -> None:
    """Union-find in which a parent precedes its children, so one last sweep numbers the trees."""
    for node in range(len(parent)):
        own = _root(parent, node)
        for edge in range(ptr[node], ptr[node + 1]):
            if edge + AHEAD < len(source):
                prefetch(parent, source[edge + AHEAD], 1)
            other = _root(parent, source[edge])
            own, later = (own, other) if own < other else (other, own)
            parent[later] = own
    count = 0
    for node in range(len(parent)):
        is_root = parent[node] == node
        parent[node] = count if is_root else parent[parent[node]]
        count += is_root


def components(source: Tensor, ptr: Tensor) -> Tensor:
    labels = torch.arange(len(ptr) - 1, device="cpu")
    _label(1, 0, source, ptr, labels)
    return labels


@Kernel
def _gather(
    task: int, x: ndarray, weight: ndarray, source: ndarray, ptr: ndarray, out: ndarray
) -> None:
    wide, far = x.shape[1] // (4 * LANES) * 4 * LANES, len(x) > FAR_ROWS
    for node in range(task * _NODES_PER_TASK, min((task + 1) * _NODES_PER_TASK, len(out))):
        for edge in range(ptr[node] + AHEAD, min(ptr[node + 1] + AHEAD, len(source)) if far else 0):
            prefetch(x, source[edge] * x.shape[1], x.shape[1])
        for c in range(0, wide, 4 * LANES):  # Four independent sums keep the processor busy.
            a = b = d = e = full(x, 0)
            for edge in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
                row, share = source[edge], weight[edge]
                a += load_whole(x, (row, c)) * share
                b += load_whole(x, (row, c + LANES)) * share
                d += load_whole(x, (row, c + 2 * LANES)) * share
                e += load_whole(x, (row, c + 3 * LANES)) * share
            store(out, (node, c), a)
            store(out, (node, c + LANES), b)
            store(out, (node, c + 2 * LANES), d)
            store(out, (node, c + 3 * LANES), e)
        for c in range(wide, x.shape[1], 2 * LANES):
            a = b = full(x, 0)
            for edge in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
                a += load(x, (source[edge], c)) * weight[edge]
                b += load(x, (source[edge], c + LANES)) * weight[edge]
            store(out, (node, c), a)
            store(out, (node, c + LANES), b)


@helper
def prefetch_block(blocked: ndarray, block: int, row: int) -> None:
    prefetch(blocked, (block * blocked.shape[1] + row) * LANES, LANES)


@Kernel
def _scatter(
    block: int, grad: ndarray, weight: ndarray, source: ndarray, ptr: ndarray, out: ndarray
) -> None:
    """Tasks own channels, not nodes, so no two write to the same place."""
    last_ahead = len(source) - AHEAD if len(grad) > FAR_ROWS else 0
    for node in range(len(grad)):
        value = load(grad, (node, block * LANES))
        for edge in range(np.uint64(ptr[node]), np.uint64(ptr[node + 1])):
            if np.int64(edge) < last_ahead:
                prefetch_block(out, block, source[np.int64(edge) + AHEAD])
            accumulate_whole(out, (block, source[edge], 0), value * weight[edge])


def neighbor_sum(x: Tensor, weight: Tensor, source: Tensor, ptr: Tensor) -> list[Tensor]:
    out = empty(x, ptr.numel() - 1, x.size(1))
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
    return zeros(like, blocks(like.size(1)), like.size(0), LANES)


def unblock(blocked: Tensor, channels: int) -> Tensor:
    out, whole = empty(blocked, blocked.size(1), channels), channels // LANES
    out[:, : whole * LANES].unflatten(1, (whole, LANES)).copy_(blocked[:whole].transpose(0, 1))
    out[:, whole * LANES :] = blocked[-1, :, : channels % LANES] if len(blocked) else 0
    return out
