"""Stable lexicographic sorting of each cloud's rows."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from pyg_spectral.ops.cpu.runtime import Kernel, helper

_RUN = 16


@helper
def _precedes(keys: ndarray, a: int, b: int) -> bool:
    for column in range(keys.shape[1]):
        if keys[a, column] != keys[b, column]:
            return keys[a, column] < keys[b, column]
    return False


@helper
def _merge_sort(keys: ndarray, order: ndarray, spare: ndarray, start: int, stop: int) -> None:
    for run in range(start, stop, _RUN):
        for at in range(run + 1, min(run + _RUN, stop)):
            row = order[at]
            while at > run and _precedes(keys, row, order[at - 1]):
                order[at] = order[at - 1]
                at -= 1
            order[at] = row
    width = _RUN
    while width < stop - start:
        for low in range(start, stop - width, 2 * width):
            middle, high = low + width, min(low + 2 * width, stop)
            for at in range(width):
                spare[at] = order[low + at]
            left, right = 0, middle
            while left < width:
                at = low + left + right - middle
                if right < high and _precedes(keys, order[right], spare[left]):
                    order[at] = order[right]
                    right += 1
                else:
                    order[at] = spare[left]
                    left += 1
        width *= 2


@Kernel
def _sort(cloud: int, keys: ndarray, ptr: ndarray, order: ndarray) -> None:
    """Deals the rows into buckets by their first key, which leaves little to compare."""
    start, stop = ptr[cloud], ptr[cloud + 1]
    size = stop - start
    low, high = np.inf, -np.inf
    for row in range(start, stop):
        low, high = min(low, keys[row, 0]), max(high, keys[row, 0])
    scale = (size - 1) / (high - low) if 1e-300 < high - low < np.inf else 0.0
    bucket = np.zeros(size, np.int64)
    ends = np.zeros(size + 1, np.int64)
    for i in range(size):
        if scale > 0:
            bucket[i] = int((keys[start + i, 0] - low) * scale)
        ends[bucket[i] + 1] += 1
    for i in range(size):
        ends[i + 1] += ends[i]
    for i in range(size):
        order[start + ends[bucket[i]]] = start + i
        ends[bucket[i]] += 1
    begin = 0
    for i in range(size):
        if ends[i] - begin > 1:
            _merge_sort(keys, order, bucket, start + begin, start + ends[i])
        begin = ends[i]


def lexsort(keys: Tensor, ptr: Tensor) -> Tensor:
    order = ptr.new_empty(keys.size(0))
    _sort(ptr.numel() - 1, 20 * keys.size(0), keys, ptr, order)
    return order
