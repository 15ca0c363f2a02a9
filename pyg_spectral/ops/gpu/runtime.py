"""Launching Triton kernels."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def launch(
    kernel: Any, programs: int, device: torch.device, *args: Any, warps: int = 1, fuse: bool = True
) -> None:
    """``fuse`` lets the compiler fuse multiplications with additions."""
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[(programs,)](*args, num_warps=warps, enable_fp_fusion=fuse)


def on_host(twin: Callable[..., Tensor], pos: Tensor, *rest: Any) -> Tensor:
    """Hands a call to the CPU's kernel, whose tree skips most of a large cloud."""
    return twin(pos.cpu(), *(x.cpu() if isinstance(x, Tensor) else x for x in rest)).to(pos.device)


@triton.jit
def _touch(out: tl.tensor) -> None:
    tl.store(out, 1)


def probe(device: torch.device) -> None:
    """Raises where Triton imports but cannot run, as without a C compiler or on an old GPU."""
    launch(_touch, 1, device, torch.empty(1, dtype=torch.int32, device=device))
