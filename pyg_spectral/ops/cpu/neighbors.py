"""Nearest-neighbour and ball searches."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import blocks, exact_kernel, helper, matrix
from pyg_spectral.ops.cpu.simd import LANES, bits, count_bits, full, load_whole, lowest_bit, store
from pyg_spectral.ops.cpu.tree import (
    LEAF,
    MAX_DEPTH,
    NO_ROW,
    NODES_PER_LEAF,
    box_distance,
    build_forest,
    squared_distances,
)
from pyg_spectral.ops.memory import empty

_QUERIES_PER_TASK = 64
# A ball search in index order stops when it is full, so on small clouds it needs no tree.
_SCAN_LIMIT = 4096
_STRIDE = 4 * LANES
_NO_OFFSET = np.iinfo(np.int32).max


@helper
def _sort(keys: ndarray, rows: ndarray, side: int, count: int, by_distance: bool) -> None:
    """Writes one side's candidates to the other, ordered by (key, row).

    A candidate's place is the number of others before it, which takes no branch to count.
    """
    store(keys, (side, count), full(keys, np.inf))
    store(rows, (side, count), full(rows, _NO_OFFSET))
    for i in range(count):
        key, row, place = keys[side, i], rows[side, i], 0
        for j in range(0, count, LANES):
            before = row > load_whole(rows, (side, j))
            if by_distance:
                others = load_whole(keys, (side, j))
                before = (key > others) | ((key == others) & before)
            place += count_bits(bits(before))
        keys[1 - side, np.uint64(place)], rows[1 - side, np.uint64(place)] = key, row


@exact_kernel
def _search_tree(
    task: int,
    queries: ndarray,
    clouds: ndarray,
    bound: ndarray,
    by_distance: bool,
    ptr: ndarray,
    leaf_ptr: ndarray,
    leaves: ndarray,
    rows: ndarray,
    boxes: ndarray,
    lowest_row: ndarray,
    turns: ndarray,
    table: ndarray,
) -> None:
    """Keeps the k smallest (key, row) within the bound. The key is the distance, or zero.

    Candidates pile up unsorted, and are only cut down to k when the pile is high.
    """
    k, zero = table.shape[1], leaves.dtype.type(0)
    pile = k + max(LANES, k // 2)
    keys = matrix(leaves, 2, pile + LEAF + LANES)
    found, distances = np.empty(keys.shape, np.int32), matrix(leaves, 1, LEAF)
    stack, stack_distance = np.empty((MAX_DEPTH, 3), np.int64), np.empty(MAX_DEPTH, leaves.dtype)
    for turn in range(task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(table))):
        query = turns[turn] if len(turns) else turn
        start, offset = ptr[clouds[query]], leaf_ptr[clouds[query]]
        base, num_leaves = NODES_PER_LEAF * offset, leaf_ptr[clouds[query] + 1] - offset
        side, count, ranked, reach, worst_row = 0, 0, 0, bound[0], NO_ROW
        stack[0, 0], stack[0, 1], stack[0, 2], stack_distance[0] = 1, 0, num_leaves, zero
        depth = min(num_leaves, 1)
        while depth > 0:
            depth -= 1
            node, first, last = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            distance = stack_distance[depth]
            while (distance <= reach) & (
                (by_distance & (distance < reach)) | (lowest_row[base + node] < worst_row)
            ):
                if last - first > 1:
                    middle, child = (first + last) // 2, base + 2 * node
                    lower = box_distance(boxes, child, queries, query)
                    upper = box_distance(boxes, child + 1, queries, query)
                    upper_first = upper < lower
                    if lower == upper or not by_distance:
                        upper_first = lowest_row[child + 1] < lowest_row[child]
                    stack[depth, 0] = 2 * node + 1 - upper_first
                    stack[depth, 1] = first if upper_first else middle
                    stack[depth, 2] = middle if upper_first else last
                    stack_distance[depth] = lower if upper_first else upper
                    depth += stack_distance[depth] <= reach
                    node, distance = 2 * node + upper_first, upper if upper_first else lower
                    first, last = middle if upper_first else first, last if upper_first else middle
                    continue
                hits = 0
                for slot in range(0, LEAF, LANES):
                    squares = squared_distances(leaves, offset + first, slot, queries, query)
                    store(distances, (0, slot), squares if by_distance else full(leaves, 0))
                    hits |= bits(squares <= reach) << slot
                while hits:
                    hit = lowest_bit(hits)
                    hits &= hits - 1
                    keys[side, np.uint64(count)] = distances[0, np.uint64(hit)]
                    row = rows[np.uint64((offset + first) * LEAF + hit)]
                    found[side, np.uint64(count)] = row - start
                    count += by_distance | (row < worst_row)
                if count >= (pile if ranked else k):
                    _sort(keys, found, side, count, by_distance)
                    count, ranked, side = k, k, 1 - side
                    worst_row = start + found[side, k - 1]
                    reach = keys[side, k - 1] if by_distance else reach
                break
        if count > ranked:
            _sort(keys, found, side, count, by_distance)
            side = 1 - side
        for i in range(k):
            table[query, i] = start + found[side, i] if i < count else -1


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
            hits = 0
            for lane in range(0, _STRIDE, LANES):
                squares = squared_distances(axes, 0, slot + lane, queries, query)
                hits |= bits(squares <= bound[0]) << lane
            hits &= (1 << (stop - slot)) - 1 if stop - slot < _STRIDE else -1
            for _ in range(min(count_bits(hits), k - count)):
                table[query, np.uint64(count)] = slot + lowest_bit(hits)
                hits &= hits - 1
                count += 1
            slot += _STRIDE
        for i in range(count, k):
            table[query, i] = -1


def search(
    pos: Tensor, ptr: Tensor, queries: Tensor, clouds: Tensor, k: int, radius: float | None
) -> Tensor:
    table = empty(ptr, queries.size(0), k)
    tasks, work = blocks(queries.size(0), _QUERIES_PER_TASK), 500 * queries.size(0)
    if radius is None:
        bound = pos.new_tensor([torch.inf])
    else:
        bound = pos.new_tensor([radius * radius]).nextafter(pos.new_tensor(-1.0))
        if ptr.diff().max() <= _SCAN_LIMIT:
            axes = torch.nn.functional.pad(pos.T, (0, _STRIDE))[None]
            _scan_balls(tasks, work, queries, clouds, bound, axes, ptr, table)
            return table
    forest = build_forest(pos, ptr)
    turns = forest.rows[:0]
    if len(pos) > _SCAN_LIMIT * (len(ptr) - 1) and queries.is_set_to(pos):
        # Leaf by leaf, each query finds in the cache what the one before it read.
        turns = forest.rows[~forest.leaves[:, 0].isnan().flatten()]
    _search_tree(tasks, work, queries, clouds, bound, radius is None, ptr, *forest, turns, table)
    return table
