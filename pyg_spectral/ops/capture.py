"""Steps whose sizes depend on the data, under torch's compilers and function transforms."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def transforming() -> bool:
    """Whether ``torch.func`` or forward-mode autograd is at work, which kernels cannot serve."""
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def refuse_tracing() -> None:
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace would freeze the sizes of this example into pyg_spectral's operators, "
            "layers and models. Use torch.export or torch.compile"
        )


def refuse_export(subject: str) -> None:
    refuse_tracing()
    if torch.compiler.is_exporting():
        raise RuntimeError(
            f"torch.export cannot capture {subject}: the steps taken depend on the data. The "
            "manual's page on layers lists what can be exported"
        )


def uncompiled[F: Callable](function: F) -> F:
    """Leaves a function to Python under ``torch.compile``, and open to ``torch.export``."""
    eager = torch.compiler.disable(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        refuse_tracing()
        return (function if torch.compiler.is_exporting() else eager)(*args, **kwargs)

    return cast(F, call)


def exportable[F: Callable](shapes: Callable) -> Callable[[F], F]:
    """Makes a function one operator of an exported program, which keeps its checks but gives no
    gradient. ``shapes`` takes the same arguments and gives empty results."""

    def decorate(function: F) -> F:
        @wraps(function)
        def kernel(*args: Any, **kwargs: Any) -> Any:
            fresh = partial(Tensor.clone, memory_format=torch.contiguous_format)
            return tree_map_only(Tensor, fresh, function(*args, **kwargs))

        name = f"pyg_spectral_export::{function.__name__.lstrip('_')}"
        operator = torch.library.custom_op(name, kernel, mutates_args=())
        operator.register_fake(shapes)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            refuse_tracing()
            if not torch.compiler.is_exporting():
                return function(*args, **kwargs)
            args, kwargs = tree_map_only(Tensor, lambda x: x.detach(), (args, kwargs))
            return operator(*args, **kwargs)

        return cast(F, call)

    return decorate


def unknown_size(least: int = 0) -> Any:
    """For ``shapes``: a size that only the data will tell."""
    return torch.library.get_ctx().new_dynamic_size(min=least)


def indices(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.long)


class _Untransformed(torch.autograd.Function):
    """torch.func hands such a function plain tensors."""

    @staticmethod
    def forward(function: Callable, *inputs: Any) -> Any:
        return function(*inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        ctx.function, ctx.inputs = inputs[0], inputs[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        @torch.enable_grad()
        def pull_back(grad: Tensor, x: Tensor, *rest: Any) -> Tensor:
            x = x.detach().requires_grad_()
            return torch.autograd.grad(ctx.function(x, *rest), x, grad, create_graph=True)[0]

        return None, untransformed(pull_back, grad, *ctx.inputs), *[None] * len(ctx.inputs[1:])

    @staticmethod
    def vmap(info: Any, in_dims: tuple, *inputs: Any) -> None:
        raise RuntimeError("vmap cannot map over coordinates or graphs; pass a 'batch' vector")


def untransformed(function: Callable, *inputs: Any) -> Any:
    """Calls code that reads tensors' memory, such as SciPy's, also from within ``torch.func``.

    Its result must be a constant, or linear in the first input.
    """
    if torch._C._are_functorch_transforms_active():
        return _Untransformed.apply(function, *inputs)
    return function(*inputs)
