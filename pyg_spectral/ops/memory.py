"""Large tensors on the CPU.

From 32 MB on, the C library takes each block fresh from the system, and paging it in costs ten
times as much as writing it. So the large tensors that must exist come from a pool of our own, and
other work goes through blocks of rows. The program's allocator is left as it is.
"""

import math
import mmap
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from pyg_spectral.ops.capture import transforming

_LARGE_BYTES = 32 << 20
_VALUES_IN_A_BLOCK = 1 << 18
# Linux's MADV_FREE and MADV_HUGEPAGE. A Python built against old headers lacks the names.
_FREE_IF_NEEDED, _HUGE_PAGES = 8, 14


def is_large(*shape: int) -> bool:
    """Whether float32 values of this shape would be paged in anew at each use."""
    return not torch.compiler.is_compiling() and 4 * math.prod(shape) >= _LARGE_BYTES


class Pool:
    """Freed blocks, kept for reuse. The system takes their pages back whenever it needs them.

    All blocks together hold at most half as much again as was ever in use at once.
    """

    def __init__(self) -> None:
        # Blocks come back from any thread at any time, so each change is one atomic step.
        self.idle: dict[mmap.mmap, int] = {}
        self.busy: dict[mmap.mmap, int] = {}
        self.peak = 0

    def take(self, size: int) -> np.ndarray:
        fitting = [block for block in self.idle.copy() if size <= len(block) <= 1.25 * size]
        block = next((b for b in sorted(fitting, key=len) if self.idle.pop(b, None)), None)
        if block is None:
            block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            _advise(block, _HUGE_PAGES)
        self.busy[block] = len(block)
        in_use = sum(self.busy.copy().values())
        self.peak = max(self.peak, in_use)
        for oldest in self.idle.copy():
            if in_use + sum(self.idle.copy().values()) > 1.5 * self.peak:
                self.idle.pop(oldest, None)
        array = np.ndarray(size, np.uint8, block)
        weakref.finalize(array, self._give_back, block).atexit = False
        return array

    def _give_back(self, block: mmap.mmap) -> None:
        _advise(block, _FREE_IF_NEEDED)
        self.idle[block] = self.busy.pop(block)


def _advise(block: mmap.mmap, advice: int) -> None:
    with suppress(OSError):  # The kernel was built without it.
        block.madvise(advice)


pool = Pool()


def empty(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty(shape)``."""
    large = is_large(*shape) and like.is_cpu and not transforming()
    if not (large and sys.platform == "linux"):
        return like.new_empty(shape)
    room = pool.take(math.prod(shape) * like.itemsize)
    # Not a view, since autograd adds in place only to a storage's sole owner.
    return torch.frombuffer(room, dtype=like.dtype).resize_(shape)


def zeros(like: Tensor, *shape: int) -> Tensor:
    return empty(like, *shape).zero_()


def copied(tensor: Tensor) -> Tensor:
    return empty(tensor, *tensor.shape).copy_(tensor)


def contiguous(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_contiguous() else copied(tensor)


def row_blocks(rows: int, width: int) -> list[slice]:
    step = max(1, _VALUES_IN_A_BLOCK // max(1, width))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def in_blocks(function: Callable[[slice], Tensor], rows: int, width: int) -> Tensor:
    """Joins the function's results for all blocks of rows, without gradients."""
    first, *rest = row_blocks(rows, width)
    with torch.no_grad():
        head = function(first)
        out = empty(head, rows, *head.shape[1:])
        out[first] = head
        for block in rest:
            out[block] = function(block)
    return out
