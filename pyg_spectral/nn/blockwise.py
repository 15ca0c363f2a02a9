"""Runs a layer's row-by-row steps on a large input in blocks; see ``ops/memory.py``."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from pyg_spectral.nn.layer import is_plain
from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.dispatch import has_kernel, refuse_second_derivative
from pyg_spectral.ops.memory import empty, in_blocks, is_large, row_blocks


def suits_blocks(layer: nn.Module, x: Tensor, *children: nn.Module) -> bool:
    """Blocks call these children many times, which nobody must be able to tell.

    The layer's own weights must be parameters: pruning and parametrisations compute theirs.
    """
    return (
        is_large(*x.shape)
        and has_kernel(x)
        and not (is_parametrized(layer) or layer._forward_pre_hooks)
        and all(is_plain(child, nn.LayerNorm, Linear) for child in children)
    )


class _Step(nn.Module):
    """Lets ``functional_call`` run any of a layer's steps."""

    def __init__(self, layer: nn.Module, step: Callable[..., Tensor]) -> None:
        super().__init__()
        self.layer, self.step = layer, step

    def forward(self, *rows: Tensor) -> Tensor:
        return self.step(*rows)


class _Blockwise(torch.autograd.Function):
    """Keeps only the inputs, and repeats each block's steps for its gradient."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx: Any, step: _Step, names: list[str], *tensors: Tensor) -> Tensor:
        ctx.step, ctx.names, rows = step, names, tensors[len(names) :]
        ctx.save_for_backward(*tensors)
        ctx.size = len(rows[0]), rows[0][0].numel()
        return in_blocks(lambda block: step(*(x[block] for x in rows)), *ctx.size)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, grad: Tensor) -> tuple:
        if torch.is_grad_enabled():
            refuse_second_derivative()
        tensors, count = ctx.saved_tensors, len(ctx.names)
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        totals: list[Any] = [None] * len(tensors)
        for block in row_blocks(*ctx.size):
            leaves = [(x if i < count else x[block]).detach() for i, x in enumerate(tensors)]
            sources = [leaves[i].requires_grad_() for i in wanted]
            with torch.enable_grad():
                weights = dict(zip(ctx.names, leaves, strict=False))
                out = torch.func.functional_call(ctx.step, weights, tuple(leaves[count:]))
            if not out.requires_grad:
                break
            parts = torch.autograd.grad(out, sources, grad[block], allow_unused=True)
            for i, part in zip(wanted, parts, strict=True):
                if part is not None and i < count:
                    totals[i] = part if totals[i] is None else totals[i] + part
                elif part is not None:
                    if totals[i] is None:
                        totals[i] = empty(part, *tensors[i].shape)
                    totals[i][block] = part
        return None, None, *totals


def blockwise(layer: nn.Module, step: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """``step(*rows)``, for a step of the layer that treats each row alone."""
    runner = _Step(layer, step)
    weights = dict(runner.named_parameters())
    return _Blockwise.apply(runner, list(weights), *weights.values(), *rows)
