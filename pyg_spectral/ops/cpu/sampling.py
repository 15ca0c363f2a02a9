"""Farthest point sampling. A chosen point's gap becomes -1, so it is not chosen again."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import exact_kernel, helper, scratch
from pyg_spectral.ops.cpu.simd import (
    LANES,
    bits,
    full,
    lane_max,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
)
from pyg_spectral.ops.cpu.tree import (
    LEAF,
    MAX_DEPTH,
    NO_ROW,
    NODES_PER_LEAF,
    box_distance,
    build_forest,
    squared_distances,
)

# A tree repays its construction when clouds and samples are both this large.
_TREE_POINTS, _TREE_SAMPLES = 6000, 400


@exact_kernel
def _sample_all(
    cloud: int, pos: ndarray, ptr: ndarray, out_ptr: ndarray, first: ndarray, out: ndarray
) -> None:
    start, size = ptr[cloud], ptr[cloud + 1] - ptr[cloud]
    num_blocks, dims = (size + LANES - 1) // LANES, pos.shape[1]
    axes = scratch(pos, num_blocks * dims).reshape(num_blocks, dims, LANES)
    gaps = scratch(pos, num_blocks)
    for i in range(num_blocks * LANES):
        gaps[i // LANES, i % LANES] = np.inf if i < size else -1
    for i in range(size):
        for axis in range(dims):
            axes[i // LANES, axis, i % LANES] = pos[start + i, axis]
    row = first[cloud]
    for at in range(out_ptr[cloud], out_ptr[cloud + 1]):
        out[at] = row
        gaps[(row - start) // LANES, (row - start) % LANES] = -1
        widest = full(pos, -1)
        for block in range(num_blocks):
            gap = minimum(squared_distances(axes, block, 0, pos, row), load(gaps, (block, 0)))
            store(gaps, (block, 0), gap)
            widest = maximum(widest, gap)
        target = lane_max(widest)
        for block in range(num_blocks):
            hits = bits(load(gaps, (block, 0)) == target)
            if hits:
                row = start + block * LANES + lowest_bit(hits)
                break


@helper
def _update_leaf(
    leaves: ndarray, rows: ndarray, gaps: ndarray, offset: int, leaf: int, pos: ndarray, row: int
) -> tuple[float, int, int]:
    """Returns the leaf's widest gap, with that point's row and slot."""
    widest = full(pos, -1)
    for slot in range(0, LEAF, LANES):
        at = (leaf * LEAF + slot) // LANES
        gap = minimum(squared_distances(leaves, offset + leaf, slot, pos, row), load(gaps, (at, 0)))
        store(gaps, (at, 0), gap)
        widest = maximum(widest, gap)
    target, best_row, best_slot = lane_max(widest), NO_ROW, 0
    for slot in range(leaf * LEAF, (leaf + 1) * LEAF, LANES):
        hits = bits(load(gaps, (slot // LANES, 0)) == target)
        while hits:
            hit = slot + lowest_bit(hits)
            hits &= hits - 1
            if rows[offset * LEAF + hit] < best_row:
                best_row, best_slot = rows[offset * LEAF + hit], hit
    return target, best_row, best_slot


@exact_kernel
def _sample_tree(
    cloud: int,
    pos: ndarray,
    ptr: ndarray,
    out_ptr: ndarray,
    first_row: ndarray,
    leaf_ptr: ndarray,
    leaves: ndarray,
    rows: ndarray,
    boxes: ndarray,
    out: ndarray,
) -> None:
    """Each node knows its widest gap, and a sample farther away than that cannot change it."""
    offset, num_leaves = leaf_ptr[cloud], leaf_ptr[cloud + 1] - leaf_ptr[cloud]
    size, row, slot = ptr[cloud + 1] - ptr[cloud], first_row[cloud], 0
    gaps = scratch(pos, num_leaves * LEAF // LANES)
    for i in range(num_leaves * LEAF):
        gaps[i // LANES, i % LANES] = np.inf if i < size else -1
        if i < size and rows[offset * LEAF + i] == row:
            slot = i
    widest = np.full(NODES_PER_LEAF * num_leaves, np.inf, pos.dtype)
    winner = np.empty((NODES_PER_LEAF * num_leaves, 2), np.int64)
    stack, visited = np.empty((MAX_DEPTH, 3), np.int64), np.empty(num_leaves, np.int64)
    for at in range(out_ptr[cloud], out_ptr[cloud + 1]):
        out[at] = row
        gaps[slot // LANES, slot % LANES] = -1
        stack[0, 0], stack[0, 1], stack[0, 2] = 1, 0, num_leaves
        depth, num_visited = 1, 0
        while depth > 0:
            depth -= 1
            node, first, last = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            distance = box_distance(boxes, NODES_PER_LEAF * offset + node, pos, row)
            holds_sample = first <= slot // LEAF < last
            if distance >= widest[node] and not holds_sample and widest[node] < np.inf:
                continue
            if last - first == 1:
                widest[node], winner[node, 0], winner[node, 1] = _update_leaf(
                    leaves, rows, gaps, offset, first, pos, row
                )
                continue
            visited[num_visited] = node
            num_visited += 1
            middle = (first + last) // 2
            stack[depth, 0], stack[depth, 2] = 2 * node, middle
            stack[depth + 1, 0], stack[depth + 1, 1], stack[depth + 1, 2] = (
                2 * node + 1,
                middle,
                last,
            )
            depth += 2
        for i in range(num_visited - 1, -1, -1):
            node = visited[i]
            a, b = 2 * node, 2 * node + 1
            tie = (widest[b] == widest[a]) & (winner[b, 0] < winner[a, 0])
            best = a + ((widest[b] > widest[a]) | tie)
            widest[node] = widest[best]
            winner[node, 0], winner[node, 1] = winner[best, 0], winner[best, 1]
        row, slot = winner[1, 0], winner[1, 1]


def sample(pos: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, total: int) -> Tensor:
    out, clouds = ptr.new_empty(total), ptr.numel() - 1
    work = pos.size(0) * total // (4 * clouds)
    if ptr.diff().max() >= _TREE_POINTS and out_ptr.diff().max() >= _TREE_SAMPLES:
        _sample_tree(clouds, work, pos, ptr, out_ptr, first, *build_forest(pos, ptr)[:4], out)
    else:
        _sample_all(clouds, work, pos, ptr, out_ptr, first, out)
    return out
