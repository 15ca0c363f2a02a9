"""The scan through mamba-ssm's CUDA kernel."""

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    bias: Tensor | None,
    softplus: bool,
) -> Tensor:
    """The kernel wants one type for all sequences, and float32 parameters.

    It keeps the ungated output in that type, which can overflow float16.
    """
    narrow = all(x is None or x.dtype == torch.bfloat16 for x in (u, delta, B, C, z))
    dtype = torch.bfloat16 if narrow else torch.float32
    sequences = [x if x is None else x.to(dtype).contiguous() for x in (u, delta, B, C, z)]
    rates, D, bias = (x if x is None else x.float().contiguous() for x in (A, D, bias))
    y = selective_scan_fn(*sequences[:2], rates, *sequences[2:4], D, sequences[4], bias, softplus)
    return y.to(u.dtype)


def probe(device: torch.device) -> None:
    """Raises where the package imports but its extension is absent or built for another GPU."""
    x = torch.ones(1, 1, 1, 2, dtype=torch.float32, device=device)
    scan(x[0], x[0], -x[0, 0, :, :1], x, x, None, None, None, False)
