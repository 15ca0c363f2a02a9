"""Compiles kernels and runs their tasks on one thread or on torch's threads."""

import logging
import os
import sys
import threading
import zlib
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from pyg_spectral.ops.cpu.simd import LANES, load, load_whole, store, store_whole
from pyg_spectral.ops.memory import contiguous

# Below this many elementary steps, waking the threads costs more than it saves.
_PARALLEL_WORK = 50_000
_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# Numba's threads abort in a forked child, and clash with torch's OpenMP runtime on macOS.
_threads_are_safe = sys.platform != "darwin"
# Numba's fallback threading layer aborts when two Python threads enter it.
_threads_in_use = threading.Lock()


def _after_fork() -> None:
    global _threads_are_safe
    _threads_are_safe = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def helper(function: Callable) -> Any:
    """Compiles a step of a kernel without reference counting, so it must return no array."""
    return numba.njit(_nrt=False, forceinline=True, fastmath=False, **_INTERNAL)(function)


def allocator(function: Callable) -> Any:
    """Compiles a step of a kernel that returns arrays."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


@helper
def accumulate(array: Any, index: Any, value: Any) -> None:
    store(array, index, load(array, index) + value)


@helper
def accumulate_whole(array: Any, index: Any, value: Any) -> None:
    store_whole(array, index, load_whole(array, index) + value)


@allocator
def scratch(like: Any, rows: int) -> Any:
    """Zeroed room for ``rows`` vectors, aligned so that none straddles two cache lines."""
    room = np.zeros((rows + 1) * LANES, like.dtype)
    skip = -np.int64(room.ctypes.data) % 64 // room.itemsize
    return room[skip : skip + rows * LANES].reshape(rows, LANES)


@allocator
def matrix(like: Any, rows: int, columns: int) -> Any:
    """Zeroed room whose rows are padded to whole vectors."""
    vectors = (columns + LANES - 1) // LANES
    return scratch(like, rows * vectors).reshape(rows, vectors * LANES)


def blocks(size: int, block: int = LANES) -> int:
    return -(-size // block)


@cache
def _source_stamp() -> str:
    """Numba notices edits to one file only, and kernels span several."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


@cache
def _announce_compiling() -> None:
    logging.getLogger("pyg_spectral").warning(
        "Compiling pyg_spectral's CPU kernels: a few seconds each, once for this machine."
    )


class _CompileListener(event.Listener):
    """Numba raises this event only when its cache has nothing."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__code__ is _run_tasks.__code__:
            _announce_compiling()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())


def _run_tasks(count: int, args: tuple) -> None:
    for index in numba.prange(count):
        _task(np.int64(index), *args)  # type: ignore[name-defined]  # noqa: F821


def _as_array(tensor: Tensor) -> np.ndarray:
    tensor = contiguous(tensor.detach())
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class Kernel:
    """A function ``task(index, *arrays)`` whose calls for different indices are independent.

    Call it with the number of tasks, an estimate of the total work and the tensors, which the
    tasks see as C-contiguous arrays. How work is cut into tasks never depends on the number of
    threads, so neither does the result.
    """

    def __init__(self, task: Callable, fuse_multiply_add: bool = True) -> None:
        self._name = f"{task.__module__.rpartition('.')[2]}.{task.__name__}"
        fastmath = {"contract"} if fuse_multiply_add else False
        self._task = numba.njit(fastmath=fastmath, **_INTERNAL)(task)

    def _build(self, parallel: bool) -> Any:
        driver = FunctionType(_run_tasks.__code__, {**globals(), "_task": self._task})
        # The cache is keyed by name, not by options, so each build needs its own.
        driver.__qualname__ = (
            f"{self._name}_{'parallel' if parallel else 'serial'}_{_source_stamp()}"
        )
        try:
            return numba.njit(parallel=parallel, nogil=True, cache=True)(driver)
        except RuntimeError:  # No folder is writable.
            return numba.njit(parallel=parallel, nogil=True)(driver)

    @cached_property
    def serial(self) -> Any:
        return self._build(parallel=False)

    @cached_property
    def parallel(self) -> Any:
        return self._build(parallel=True)

    def __call__(self, count: int, work: int, *args: Any) -> None:
        arrays = tuple(_as_array(a) if isinstance(a, Tensor) else a for a in args)
        threads = torch.get_num_threads()
        worthwhile = threads > 1 and count > 1 and work >= _PARALLEL_WORK
        if not (worthwhile and _threads_are_safe and _threads_in_use.acquire(blocking=False)):
            self.serial(count, arrays)
            return
        try:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            self.parallel(count, arrays)
        finally:
            _threads_in_use.release()
            if torch.get_num_threads() != threads:  # Starting Numba's threads resets torch's.
                torch.set_num_threads(threads)


def exact_kernel(task: Callable) -> Kernel:
    """A kernel that rounds each product as torch does, so that both see the same ties."""
    return Kernel(task, fuse_multiply_add=False)
