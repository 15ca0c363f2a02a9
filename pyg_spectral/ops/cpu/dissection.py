"""Nested dissection: an order of a graph's nodes in which its Cholesky factor stays sparse.

A part is cut along one level of a breadth-first search. Its two sides come first and are cut in
turn, and the separator comes last. Separators and the smallest parts are the factor's fronts.
"""

import numpy as np
from numpy import ndarray

from pyg_spectral.ops.cpu.runtime import Kernel, helper

_LEAF = 16
_LOPSIDED = 8
_REMOVED = np.iinfo(np.int32).max
# Good cuts need a depth of about log2(nodes). Beyond this, what is left is not cut.
_MAX_MEAN_DEPTH = 64


@helper
def _search(
    root: int, stamp: int, ptr: ndarray, links: ndarray, level: ndarray, queue: ndarray, head: int
) -> int:
    """Queues the root's component from ``head`` on, and returns where it ends.

    Levels count up from ``stamp``, so whatever is lower has not been seen in this search.
    """
    queue[head], level[root] = root, stamp
    tail = np.uint64(head + 1)
    while head < np.int64(tail):
        node = np.uint64(queue[head])
        head += 1
        further = level[node] + 1
        for edge in range(np.uint64(ptr[node]), np.uint64(ptr[node + np.uint64(1)])):
            other = np.uint64(np.uint32(links[edge]))
            is_new = level[other] < stamp
            queue[tail] = other
            level[other] += (further - level[other]) * is_new
            tail += np.uint64(is_new)
    return head


@helper
def _best_level(level: ndarray, queue: ndarray, size: int) -> tuple[int, int]:
    """The span in the queue of the level that is thinnest for what it parts, or an empty one."""
    best, first, last, start = np.inf, 0, 0, 1
    for stop in range(2, size):
        if level[queue[stop]] != level[queue[start]]:
            cost = (stop - start) / (start * (size - stop))
            if cost < best:
                best, first, last = cost, start, stop
            start = stop
    return first, last


@helper
def _hub_degree(ptr: ndarray, queue: ndarray, size: int) -> int:
    """The degree from which a node is one of the part's few hubs, or zero if it has none."""
    largest = hubs = 0
    for i in range(size):
        largest = max(largest, ptr[queue[i] + 1] - ptr[queue[i]])
    for i in range(size):
        hubs += ptr[queue[i] + 1] - ptr[queue[i]] > largest // 2
    return largest // 2 + 1 if _LOPSIDED * hubs < size else 0


@Kernel
def dissect(
    _: int, ptr: ndarray, links: ndarray, widest: int, order: ndarray, starts: ndarray
) -> None:
    """Rearranges ``order``, and marks in ``starts`` where each front begins.

    It gives up, and leaves the last mark unset, at a front of more than ``widest`` nodes.
    """
    nodes = len(order)
    level, queue = np.zeros(nodes, np.int32), np.empty(nodes + 1, np.int32)
    pending = np.empty((nodes + 2, 2), np.int64)
    pending[0, 0], pending[0, 1] = 0, nodes
    depth, stamp, visits = 1, 1, 0
    while depth > 0:
        depth -= 1
        low, high = pending[depth, 0], pending[depth, 1]
        size, starts[low] = high - low, True
        if size <= _LEAF:
            continue
        visits += size
        found = _search(np.int64(order[low]), stamp, ptr, links, level, queue, np.int64(0))
        if found < size:
            begin = 0
            for i in range(low, high):
                if level[order[i]] < stamp:
                    end = _search(np.int64(order[i]), stamp, ptr, links, level, queue, found)
                    if end - begin > _LEAF:  # Tiny components share a front.
                        pending[depth, 0], pending[depth, 1] = low + begin, low + found
                        depth, begin = depth + 1, found
                    found = end
            pending[depth, 0], pending[depth, 1] = low + begin, high
            depth, stamp = depth + 1, stamp + size
            for i in range(size):
                order[low + i] = queue[i]
            continue

        far = np.int64(queue[size - 1])
        stamp = level[far] + 1
        _search(far, stamp, ptr, links, level, queue, np.int64(0))
        stamp = level[queue[size - 1]] + 1
        first, last = _best_level(level, queue, size)
        near, cut, hub = low, high, 0
        if _LOPSIDED * min(first, size - last) < size:  # Hubs bring everything within a few levels.
            hub = _hub_degree(ptr, queue, size)
        if visits > _MAX_MEAN_DEPTH * nodes:
            last = 0
        elif hub:
            first = last = size
        for i in range(last):
            node = queue[i]
            separates = 0 < hub <= ptr[node + 1] - ptr[node]
            if i >= first:
                for edge in range(ptr[node], ptr[node + 1]):
                    separates |= level[links[edge]] == level[node] + 1
            if separates:
                cut -= 1
                order[cut] = node
            else:
                order[near] = node
                near += 1
        if (high - cut if last else size) > widest:
            return
        if last:
            for i in range(last, size):
                order[near + i - last] = queue[i]
            for i in range(cut, high):
                level[order[i]] = _REMOVED
            pending[depth, 0], pending[depth, 1] = low, near
            pending[depth + 1, 0], pending[depth + 1, 1] = near, cut
            depth, starts[cut] = depth + 2, True
    starts[nodes] = True


@Kernel
def trace_fronts(
    _: int, ptr: ndarray, links: ndarray, front_of: ndarray, ends: ndarray, rows: ndarray
) -> None:
    """Lists each front's later rows of the factor, ascending, from ``ends`` on and moves that on.

    Without room for rows it only counts. A row reaches the fronts of its own entries, and all
    between those and its own in the tree, where a front's parent holds its first later row.
    """
    parent, latest = np.zeros(len(ends), np.int32), np.zeros(len(ends), np.int32)
    for row in range(len(front_of)):
        own = front_of[row]
        for edge in range(ptr[row], ptr[row + 1]):
            front = front_of[links[edge]]
            while front < own and latest[front] != row:
                if len(rows):
                    rows[ends[front]] = row
                ends[front] += 1
                latest[front], parent[front] = row, parent[front] or own
                front = parent[front]
