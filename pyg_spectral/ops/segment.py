"""Reductions over the consecutive rows ``ptr[i]:ptr[i + 1]``. Empty segments give zeros."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.batching import ptr_to_batch
from pyg_spectral.ops.capture import transforming
from pyg_spectral.ops.cpu import segment as cpu
from pyg_spectral.ops.dispatch import (
    has_kernel,
    precise,
    readable,
    register,
    register_differentiable,
    working_dtype,
)
from pyg_spectral.ops.memory import is_large

_argmax = register(
    "segment_argmax", cpu.argmax, lambda x, ptr: ptr.new_empty(ptr.numel() - 1, x.size(1))
)
_linear_max = register_differentiable(
    "linear_max",
    cpu.linear_max,
    cpu.linear_max_backward,
    lambda x, weight, ptr, input_grad: [
        weight.new_empty(ptr.numel() - 1, weight.size(0)) for _ in range(2)
    ],
    differentiable=2,
)


def segment_mean(x: Tensor, ptr: Tensor) -> Tensor:
    if transforming():  # The fused mean has first derivatives only.
        sums = x.new_zeros(ptr.numel() - 1, x.size(1)).index_add(0, ptr_to_batch(ptr, len(x)), x)
        return sums / ptr.diff().clamp(min=1)[:, None]
    rows = torch.arange(x.size(0), device=x.device)
    return F.embedding_bag(rows, precise(x), ptr[:-1], mode="mean").to(x.dtype)


def _argmax_reference(x: Tensor, ptr: Tensor) -> Tensor:
    segment = ptr_to_batch(ptr, x.size(0))[:, None].expand_as(x)
    largest = x.new_full((ptr.numel() - 1, x.size(1)), -torch.inf)
    largest = largest.scatter_reduce(0, segment, x, "amax")
    rows = torch.arange(x.size(0), device=x.device)[:, None]
    rows = torch.where((x == largest.gather(0, segment)) | x.isnan(), rows, x.size(0))
    winners = ptr.new_zeros(largest.shape)
    return winners.scatter_reduce(0, segment, rows, "amin", include_self=False)


def segment_argmax(x: Tensor, ptr: Tensor) -> Tensor:
    """For each segment and channel, the first row that holds the maximum."""
    return (_argmax if has_kernel(x) else _argmax_reference)(precise(x.detach()), ptr)


def segment_max(x: Tensor, ptr: Tensor) -> Tensor:
    if not torch.compiler.is_exporting() and x.size(0) == 0:
        return x.sum(dim=0).expand(ptr.numel() - 1, -1)
    return x.gather(0, segment_argmax(x, ptr)).masked_fill((ptr.diff() == 0)[:, None], 0)


def linear_max(x: Tensor, weight: Tensor, ptr: Tensor) -> Tensor:
    """``segment_max(x @ weight.T)``. The kernel keeps only the winners for the gradient."""
    if not has_kernel(x):
        return segment_max(F.linear(x, weight), ptr)
    values = precise(x) if x.size(1) % 2 else readable(x)  # bfloat16 is multiplied in pairs.
    out = _linear_max(values, weight.to(working_dtype(x)), ptr, x.requires_grad)
    narrowed = torch.is_autocast_enabled("cpu") and x.dtype != torch.float64
    return out.to(torch.get_autocast_dtype("cpu") if narrowed else x.dtype)


class _AddToRuns(torch.autograd.Function):
    """Through a view, autograd would copy the whole gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shared: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.runs = shared.size(0)
        x.unflatten(0, (ctx.runs, -1)).add_(shared[:, None])
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad.unflatten(0, (ctx.runs, -1)).sum(dim=1)


def add_to_runs(x: Tensor, shared: Tensor, size: int) -> Tensor:
    """Adds each row of ``shared`` to ``size`` rows of ``x``, which it may overwrite."""
    if has_kernel(x) and is_large(*x.shape):
        return _AddToRuns.apply(x, shared)
    return (x.unflatten(0, (-1, size)) + shared[:, None]).flatten(0, 1)
