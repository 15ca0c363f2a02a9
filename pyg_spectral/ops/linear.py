"""Matrix products at the CPU's full rate.

torch multiplies float32 through MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which
torch also ships, is twice as fast there.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.cpu.processor import IS_ZEN
from pyg_spectral.ops.dispatch import has_kernel

_ONEDNN_IS_FASTER = (
    IS_ZEN
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
)
# Without AVX-512, torch's bfloat16 products are twenty times slower than its float32 ones.
_BFLOAT16_IS_SLOW = torch.backends.cpu.get_cpu_capability() == "AVX2"
# oneDNN compiles code for each new shape, which a small product does not repay.
_SMALLEST_PRODUCT = 1 << 20


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    try:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    except (AttributeError, RuntimeError):
        # That operator is private. The public way copies its operands, and so is slower.
        return F.linear(x.to_mkldnn(), weight, bias).to_dense()


def is_ordinary(tensor: Tensor | None) -> bool:
    """Quantised, sharded and sparse tensors bring their own products."""
    return tensor is None or (
        (type(tensor) in (Tensor, torch.nn.Parameter) or torch.compiler.is_compiling())
        and tensor.layout == torch.strided
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if not (weight.is_contiguous() or weight.T.is_contiguous()):
            weight = weight.contiguous()
        return _onednn_linear(x.contiguous(), weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_x = linear(grad, weight.T) if ctx.needs_input_grad[0] else None
        grad, x, grad_weight = grad.flatten(0, -2), x.flatten(0, -2), None
        if ctx.needs_input_grad[1]:  # The first factor is copied, so it is the narrower one.
            grad_weight = (
                linear(grad.T, x.T) if grad.size(1) <= x.size(1) else linear(x.T, grad.T).T
            )
        return grad_x, grad_weight, grad.sum(dim=0) if ctx.needs_input_grad[2] else None


def _autocast_in_float32(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        out = F.linear(x.float(), weight, None if bias is None else bias.float())
    return out.to(torch.get_autocast_dtype("cpu"))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``torch.nn.functional.linear``."""
    if (
        (_ONEDNN_IS_FASTER or _BFLOAT16_IS_SLOW)
        and not torch.compiler.is_compiling()
        and has_kernel(x)
        and is_ordinary(x)
        and is_ordinary(weight)
        and weight.is_cpu
        and weight.dtype == torch.float32
    ):
        if torch.is_autocast_enabled("cpu"):
            if _BFLOAT16_IS_SLOW and x.is_floating_point() and x.dtype != torch.float64:
                return _autocast_in_float32(x, weight, bias)
        elif (
            _ONEDNN_IS_FASTER
            and torch.backends.mkldnn.enabled
            and x.dim() > 1
            and x.dtype == torch.float32
            and x.size(-1) == weight.size(1)
            and x.numel() * weight.size(0) >= _SMALLEST_PRODUCT
        ):
            return _Product.apply(x, weight, bias)
    return F.linear(x, weight, bias)
