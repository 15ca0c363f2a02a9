"""k-d trees over a batch of clouds, with leaves that fill whole vectors.

Node 1 is a cloud's root and node ``i`` has children ``2i`` and ``2i + 1``. A node that covers
leaves ``first:last`` gives the lower ``(last - first) // 2`` of them to its first child.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.cpu.runtime import exact_kernel, helper
from pyg_spectral.ops.cpu.simd import LANES, full, load_whole

LEAF = 2 * LANES
NODES_PER_LEAF = 4
MAX_DEPTH = 64
NO_ROW = np.iinfo(np.int64).max


class Forest(NamedTuple):
    leaf_ptr: Tensor  # Each cloud's leaves. Its nodes start at NODES_PER_LEAF times its first leaf.
    leaves: Tensor  # [leaves, dimensions, LEAF] coordinates; NaN in spare slots.
    rows: Tensor  # [leaves * LEAF] each slot's row in the input.
    boxes: Tensor  # [nodes, dimensions, 2] lower and upper bounds.
    lowest_row: Tensor  # [nodes], which lets a search skip ties.


@helper
def _squares(axes: ndarray, block: int, slot: int, pos: ndarray, row: int, dims: int) -> Any:
    total = full(axes, 0)
    for axis in range(dims):
        difference = load_whole(axes, (block, axis, slot)) - pos[np.uint64(row), axis]
        total += difference * difference
    return total


@helper
def squared_distances(axes: ndarray, block: int, slot: int, pos: ndarray, row: int) -> Any:
    """From ``pos[row]`` to 16 points that are stored one axis after another."""
    if pos.shape[1] == 3:  # A known count unrolls.
        return _squares(axes, block, slot, pos, row, 3)
    return _squares(axes, block, slot, pos, row, pos.shape[1])


@helper
def _squared_gap(boxes: ndarray, node: int, pos: ndarray, row: int, axis: int) -> float:
    value, at = pos[np.uint64(row), axis], np.uint64(node)
    gap = min(max(value, boxes[at, axis, 0]), boxes[at, axis, 1]) - value
    return gap * gap


@helper
def box_distance(boxes: ndarray, node: int, pos: ndarray, row: int) -> float:
    """Rounded like a point's squared distance, so it never exceeds that of one in the box."""
    total = _squared_gap(boxes, node, pos, row, 0)
    if pos.shape[1] == 3:
        return (
            total + _squared_gap(boxes, node, pos, row, 1) + _squared_gap(boxes, node, pos, row, 2)
        )
    for axis in range(1, pos.shape[1]):
        total += _squared_gap(boxes, node, pos, row, axis)
    return total


@helper
def _partition(keys: ndarray, rows: ndarray, low: int, high: int, pivot: Any, ties: bool) -> int:
    """Moves smaller keys, and ties on request, to the front without a branch to mispredict."""
    front = np.uint64(low)
    for at in range(np.uint64(low), np.uint64(high)):
        key, row = keys[at], rows[at]
        keys[at], rows[at] = keys[front], rows[front]
        keys[front], rows[front] = key, row
        front += np.uint64((key < pivot) | (ties & (key == pivot)))
    return int(np.int64(front))


@helper
def _select(keys: ndarray, rows: ndarray, low: int, high: int, nth: int) -> None:
    """Moves the smallest keys before position ``nth``."""
    state = 1
    while low < nth < high:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        third = (high - low) // 3
        at = low + ((state * (high - low - 2 * third)) >> 31)
        a, b, c = keys[at], keys[at + third], keys[at + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _partition(keys, rows, low, high, pivot, False)
        if split == low:
            low = _partition(keys, rows, low, high, pivot, True)
        elif split < nth:
            low = split
        else:
            high = split


@exact_kernel
def _build(
    cloud: int,
    pos: ndarray,
    ptr: ndarray,
    leaf_ptr: ndarray,
    leaves: ndarray,
    rows: ndarray,
    boxes: ndarray,
    lowest_row: ndarray,
) -> None:
    size, dims = ptr[cloud + 1] - ptr[cloud], pos.shape[1]
    if size == 0:
        return
    offset, num_leaves = leaf_ptr[cloud], leaf_ptr[cloud + 1] - leaf_ptr[cloud]
    base, own = NODES_PER_LEAF * offset, rows[offset * LEAF :]
    keys = np.empty(size, pos.dtype)
    for i in range(size):
        own[i] = ptr[cloud] + i
    spans = np.zeros((NODES_PER_LEAF * num_leaves, 2), np.int64)
    spans[1, 1] = num_leaves

    for node in range(1, len(spans)):
        first, last = spans[node, 0], spans[node, 1]
        if last - first < 2:
            continue
        low, high = first * LEAF, min(last * LEAF, size)
        # A sample picks the axis nearly as well, and the bounds come from the leaves afterwards.
        step = max(1, (high - low) // 24)
        widest, widest_extent = 0, -1.0
        for axis in range(dims):
            lower = upper = pos[own[low], axis]
            for i in range(low, high, step):
                lower, upper = min(lower, pos[own[i], axis]), max(upper, pos[own[i], axis])
            if upper - lower > widest_extent:
                widest, widest_extent = axis, upper - lower
        for i in range(np.uint64(low), np.uint64(high)):
            keys[i] = pos[np.uint64(own[i]), widest]
        middle = (first + last) // 2
        _select(keys, own, low, high, middle * LEAF)
        spans[2 * node, 0], spans[2 * node, 1] = first, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, last

    for node in range(len(spans) - 1, 0, -1):
        first, last, at = spans[node, 0], spans[node, 1], base + node
        if last - first > 1:
            child = base + 2 * node
            lowest_row[at] = min(lowest_row[child], lowest_row[child + 1])
            for axis in range(dims):
                boxes[at, axis, 0] = min(boxes[child, axis, 0], boxes[child + 1, axis, 0])
                boxes[at, axis, 1] = max(boxes[child, axis, 1], boxes[child + 1, axis, 1])
        elif last > first:
            low, filled = first * LEAF, min(LEAF, size - first * LEAF)
            lowest_row[at] = NO_ROW
            for slot in range(filled):
                lowest_row[at] = min(lowest_row[at], own[low + slot])
            for axis in range(dims):
                lower = upper = pos[own[low], axis]
                for slot in range(filled):
                    value = leaves[offset + first, axis, slot] = pos[own[low + slot], axis]
                    lower, upper = min(lower, value), max(upper, value)
                boxes[at, axis, 0], boxes[at, axis, 1] = lower, upper


def build_forest(pos: Tensor, ptr: Tensor) -> Forest:
    leaf_ptr = counts_to_ptr((ptr.diff() + LEAF - 1) // LEAF)
    count, dims = int(leaf_ptr[-1]), pos.size(1)
    forest = Forest(
        leaf_ptr,
        pos.new_full((count, dims, LEAF), torch.nan),
        ptr.new_empty(count * LEAF),
        pos.new_empty(NODES_PER_LEAF * count, dims, 2),
        ptr.new_empty(NODES_PER_LEAF * count),
    )
    _build(ptr.numel() - 1, 50 * pos.size(0), pos, ptr, *forest)
    return forest
