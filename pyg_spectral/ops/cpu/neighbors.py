"""Nearest-neighbour and ball searches."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import blocks, exact_kernel, helper
from pyg_spectral.ops.cpu.simd import LANES, bits, lane, lowest_bit
from pyg_spectral.ops.cpu.tree import (
    LEAF,
    MAX_DEPTH,
    NO_ROW,
    NODES_PER_LEAF,
    box_distance,
    build_forest,
    squared_distances,
)

_QUERIES_PER_TASK = 64
# A ball search in index order stops when it is full, so on small clouds it needs no tree.
_SCAN_LIMIT = 4096


@helper
def _before(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@exact_kernel
def _search_tree(
    task: int,
    queries: ndarray,
    clouds: ndarray,
    bound: ndarray,
    by_distance: bool,
    leaf_ptr: ndarray,
    leaves: ndarray,
    rows: ndarray,
    boxes: ndarray,
    lowest_row: ndarray,
    table: ndarray,
) -> None:
    """Keeps the k smallest (key, row) within the bound. The key is the distance, or zero."""
    k, zero = table.shape[1], leaves.dtype.type(0)
    keys, found = np.empty(k, leaves.dtype), np.empty(k, np.int64)
    stack, stack_distance = np.empty((MAX_DEPTH, 3), np.int64), np.empty(MAX_DEPTH, leaves.dtype)
    for query in range(task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(table))):
        offset = leaf_ptr[clouds[query]]
        base, num_leaves = NODES_PER_LEAF * offset, leaf_ptr[clouds[query] + 1] - offset
        count, reach = 0, bound[0]
        worst_key, worst_row = leaves.dtype.type(np.inf), NO_ROW
        stack[0, 0], stack[0, 1], stack[0, 2], stack_distance[0] = 1, 0, num_leaves, zero
        depth = min(num_leaves, 1)
        while depth > 0:
            depth -= 1
            node, first, last = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            distance = stack_distance[depth]
            while distance <= reach and _before(
                distance if by_distance else zero, lowest_row[base + node], worst_key, worst_row
            ):
                if last - first > 1:
                    middle, child = (first + last) // 2, base + 2 * node
                    lower = box_distance(boxes, child, queries, query)
                    upper = box_distance(boxes, child + 1, queries, query)
                    if by_distance and lower != upper:
                        side = upper < lower
                    else:
                        side = lowest_row[child + 1] < lowest_row[child]
                    stack[depth, 0] = 2 * node + 1 - side
                    stack[depth, 1] = first if side else middle
                    stack[depth, 2] = middle if side else last
                    stack_distance[depth] = lower if side else upper
                    depth += 1
                    node, distance = 2 * node + side, upper if side else lower
                    first, last = middle if side else first, last if side else middle
                    continue
                for slot in range(0, LEAF, LANES):
                    distances = squared_distances(leaves, offset + first, slot, queries, query)
                    hits = bits(distances <= reach)
                    while hits:
                        hit = lowest_bit(hits)
                        hits &= hits - 1
                        key = lane(distances, hit) if by_distance else zero
                        row = rows[(offset + first) * LEAF + slot + hit]
                        if not _before(key, row, worst_key, worst_row):
                            continue
                        at = np.uint64(min(count, k - 1))
                        while at > 0:
                            below = at - np.uint64(1)
                            if not _before(key, row, keys[below], found[below]):
                                break
                            keys[at], found[at] = keys[below], found[below]
                            at = below
                        keys[at], found[at] = key, row
                        count = min(count + 1, k)
                        if count == k:
                            worst_key, worst_row = keys[k - 1], found[k - 1]
                            reach = worst_key if by_distance else reach
                break
        for i in range(k):
            table[query, i] = found[i] if i < count else -1


@exact_kernel
def _scan_balls(
    task: int,
    queries: ndarray,
    clouds: ndarray,
    bound: ndarray,
    axes: ndarray,
    ptr: ndarray,
    table: ndarray,
) -> None:
    k = table.shape[1]
    for query in range(task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(table))):
        count, slot, stop = 0, ptr[clouds[query]], ptr[clouds[query] + 1]
        while slot < stop and count < k:
            hits = bits(squared_distances(axes, 0, slot, queries, query) <= bound[0])
            hits &= (1 << min(LANES, stop - slot)) - 1
            while hits and count < k:
                table[query, count] = slot + lowest_bit(hits)
                hits &= hits - 1
                count += 1
            slot += LANES
        for i in range(count, k):
            table[query, i] = -1


def search(
    pos: Tensor, ptr: Tensor, queries: Tensor, clouds: Tensor, k: int, radius: float | None
) -> Tensor:
    table = ptr.new_empty(queries.size(0), k)
    tasks, work = blocks(queries.size(0), _QUERIES_PER_TASK), 500 * queries.size(0)
    if radius is None:
        bound = pos.new_tensor([torch.inf])
    else:
        bound = pos.new_tensor([radius * radius]).nextafter(pos.new_tensor(-1.0))
        if ptr.diff().max() <= _SCAN_LIMIT:
            _scan_balls(tasks, work, queries, clouds, bound, pos.T[None], ptr, table)
            return table
    forest = build_forest(pos, ptr)
    _search_tree(tasks, work, queries, clouds, bound, radius is None, *forest, table)
    return table
