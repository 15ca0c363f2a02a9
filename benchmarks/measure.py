"""Timing, peak memory and the rows of the tables."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from torch.profiler import profile

from pyg_spectral.ops import memory


def seconds(*functions: Callable[[], Any], budget: float = 1.5, least: int = 3) -> list[float]:
    """Each function's best time. They take turns, so a slow spell hits all alike."""
    best, start, rounds = [float("inf")] * len(functions), time.perf_counter(), 0
    while rounds < least or time.perf_counter() - start < budget:
        for i, function in enumerate(functions):
            began = time.perf_counter()
            function()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            best[i] = min(best[i], time.perf_counter() - began)
        rounds += 1
    return best


def peak_megabytes(function: Callable[[], Any], device: str = "cpu") -> float:
    """The most that torch's tensors grow by during the call."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    # The profiler sees only torch's own allocations, so they stand in for the pool's.
    unpooled = patch.object(
        memory.pool, "take", lambda size: torch.empty(size, dtype=torch.uint8).numpy()
    )
    with unpooled, profile(profile_memory=True) as recording:
        function()
    events = [e for e in recording.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))) / 1e6


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        return None


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))


def ms(time: float) -> str:
    return f"{time * 1e3:,.0f} ms" if time >= 0.1 else f"{time * 1e3:.3g} ms"


def race(
    work: str, ours: Callable[[], Any], baselines: dict[str, Callable[[], Any]], budget: float = 1.5
) -> float:
    """Prints our time against each baseline's, and returns ours."""
    own, *others = seconds(ours, *baselines.values(), budget=budget)
    for name, other in zip(baselines, others, strict=True):
        row(work, name, ms(own), ms(other), f"{other / own:.1f}x")
    return own


def race_table() -> None:
    table("Work", "Against", "Ours", "Theirs", "Ratio")


def check_close(ours: torch.Tensor, theirs: Any, tolerance: float = 1e-3) -> None:
    theirs = torch.as_tensor(theirs).to(ours)
    error = (ours - theirs).abs().max() / theirs.abs().max()
    if not error <= tolerance:
        raise SystemExit(f"The results disagree by {error:.2g}, so their times mean nothing")


def plainly(oracle: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call of an oracle, which makes its tensors on the default device."""
    on_gpu = any(getattr(argument, "is_cuda", False) for argument in arguments)

    def call() -> Any:
        with torch.device("cuda") if on_gpu else nullcontext():
            return oracle(*arguments)

    return call
