"""The processes of a run: one, or many under ``torchrun`` or ``accelerate launch``."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch


@cache
def accelerator() -> Any:
    from accelerate import Accelerator  # Slow to import, and prediction does not need it.

    # Without CUDA, the CPU's kernels beat another device's references.
    return Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no")


def gather[T](items: list[T]) -> list[T]:
    """All processes' items, in the processes' order."""
    from accelerate.utils import gather_object

    return gather_object(items) if accelerator().num_processes > 1 else items


def on_main[T](function: Callable[[], T]) -> T:
    """Runs on the first process, and gives all of them its result or its complaint."""
    result, error = None, None
    if accelerator().is_main_process:
        try:
            result = function()
        except (ValueError, OSError) as caught:
            error = caught
    result, error = gather([(result, error)])[0]
    if error is not None:
        raise error
    return result  # type: ignore[return-value]


@contextmanager
def main_first() -> Iterator[None]:
    """Lets each machine's first process build the caches that the others then open."""
    state = accelerator()
    if not state.is_local_main_process:
        state.wait_for_everyone()
    try:
        yield
    finally:  # Also after a complaint, which the others then meet for themselves.
        if state.is_local_main_process:
            state.wait_for_everyone()


def end_with_parent(worker: int) -> None:
    """A loader's worker would outlive a killed run, and keep its memory and its folder's lock."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def share_buffers(model: torch.nn.Module) -> None:
    """Gives every process the first one's batch-norm statistics, which are the ones saved."""
    if accelerator().num_processes > 1:
        for buffer in model.buffers():
            torch.distributed.broadcast(buffer, 0)
