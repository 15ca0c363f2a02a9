"""Launching Triton kernels."""

from typing import Any

import torch
import triton
import triton.language as tl


def launch(
    kernel: Any, programs: int, device: torch.device, *args: Any, warps: int = 1, fuse: bool = True
) -> None:
    """``fuse`` lets the compiler fuse multiplications with additions."""
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[(programs,)](*args, num_warps=warps, enable_fp_fusion=fuse)


@triton.jit
def _touch(out: tl.tensor) -> None:
    tl.store(out, 1)


def probe(device: torch.device) -> None:
    """Raises where Triton imports but cannot run, as without a C compiler or on an old GPU."""
    launch(_touch, 1, device, torch.empty(1, dtype=torch.int32, device=device))
