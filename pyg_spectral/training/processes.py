"""The processes of a run: one, or many under ``torchrun`` or ``accelerate launch``.

Only the process group is shared with a caller's own Accelerator, and none of its settings.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from pyg_spectral.inference.running import choose_device

# The others wait this long while the first process builds a cache.
_PATIENCE = timedelta(days=1)
_LAUNCHERS = "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"


class Place(NamedTuple):
    rank: int
    size: int
    is_first_on_machine: bool

    @property
    def is_main(self) -> bool:
        return self.rank == 0


def place() -> Place:
    """This process's place, once the launched ones have met."""
    is_launched = any(int(os.environ.get(name, 1)) > 1 for name in _LAUNCHERS)
    if is_launched and not dist.is_initialized():
        from accelerate import PartialState  # Slow to import, and one process does not need it.

        PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)
    if not (dist.is_available() and dist.is_initialized()):
        return Place(0, 1, True)
    rank = dist.get_rank()
    return Place(rank, dist.get_world_size(), int(os.environ.get("LOCAL_RANK", rank)) == 0)


def own_device(device: str | torch.device | None) -> torch.device:
    place()  # Meeting also gives each process its GPU.
    chosen = choose_device(device)
    is_any_gpu = chosen.type == "cuda" and chosen.index is None
    return torch.device("cuda", torch.cuda.current_device()) if is_any_gpu else chosen


def gather[T](items: list[T]) -> list[T]:
    """All processes' items, in the processes' order."""
    if (count := place().size) == 1:
        return items
    gathered: list[Any] = [None] * count
    dist.all_gather_object(gathered, items)
    return [item for part in gathered for item in part]


def agreed[T](function: Callable[[], T], runs_here: bool = True) -> T:
    """Gives every process the first complaint of any, so that none waits for one that stopped."""
    result, error = None, None
    try:
        result = function() if runs_here else None
    except (ValueError, OSError) as caught:
        error = caught
    if errors := gather([] if error is None else [error]):
        raise errors[0]
    return result  # type: ignore[return-value]


def on_main[T](function: Callable[[], T]) -> T:
    """Runs on the first process, and gives all of them its result or its complaint."""
    return gather([agreed(function, place().is_main)])[0]


@contextmanager
def main_first() -> Iterator[None]:
    """Lets each machine's first process build the caches that the others then open."""
    is_first = place().is_first_on_machine
    if not is_first:
        gather([])
    try:
        yield
    finally:  # Also after a complaint, which the others then meet for themselves.
        if is_first:
            gather([])


def end_with_parent(worker: int) -> None:
    """A loader's worker would outlive a killed run, and keep its memory and its folder's lock."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def share_buffers(model: torch.nn.Module) -> None:
    """Gives every process the first one's batch-norm statistics, which are the ones saved."""
    if place().size > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
