"""Chooses between an operator's kernel and its reference, and registers kernels with torch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.ops.capture import transforming
from pyg_spectral.ops.cpu.processor import FAST_BFLOAT16

registered: set[str] = set()


class _Choice(threading.local):
    reference_only = False


_choice = _Choice()


@contextmanager
def use_reference() -> Iterator[None]:
    """Runs this thread's operators through their plain-torch references while it is open.

    The kernels give first derivatives only; the references also give higher ones.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import knn_graph, use_reference
        >>> pos = torch.rand(50, 3)
        >>> with use_reference():
        ...     plain = knn_graph(pos, k=4)
        >>> plain.equal(knn_graph(pos, k=4))
        True
    """
    before, _choice.reference_only = _choice.reference_only, True
    try:
        yield
    finally:
        _choice.reference_only = before


def reference_only() -> bool:
    return _choice.reference_only


def has_kernel(tensor: Tensor) -> bool:
    """Whether the Numba kernels apply. Operators with GPU kernels ask ``ops.backends`` instead."""
    return tensor.is_cpu and not (
        _choice.reference_only or transforming() or torch.jit.is_tracing()
    )


def working_dtype(tensor: Tensor) -> torch.dtype:
    """What kernels compute in for this input."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def precise(tensor: Tensor) -> Tensor:
    """The tensor in float32 or better."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def readable(tensor: Tensor) -> Tensor:
    """The tensor for a CPU kernel that also reads bfloat16, where the processor does so well."""
    return tensor if FAST_BFLOAT16 and tensor.dtype == torch.bfloat16 else precise(tensor)


def for_kernels(tensor: Tensor, convert: Callable[[Tensor], Tensor] = precise) -> Tensor:
    """Under autocast, converts a tensor once for all the CPU kernels that will read it."""
    return convert(tensor) if has_kernel(tensor) and torch.is_autocast_enabled("cpu") else tensor


def register(name: str, kernel: Callable, fake: Callable) -> Any:
    """Registers a CPU kernel as a torch operator. ``fake`` gives its results' shapes."""
    op = torch.library.custom_op(
        f"pyg_spectral::{name}", kernel, mutates_args=(), device_types="cpu"
    )
    op.register_fake(fake)
    registered.add(name)
    return op


def refuse_second_derivative(*unused: Any) -> None:
    raise RuntimeError(
        "pyg_spectral's kernels give first derivatives only. For higher ones, use torch.func or "
        "run the forward pass inside 'with pyg_spectral.ops.use_reference():'"
    )


def register_differentiable(
    name: str, forward: Callable, backward: Callable, fake: Callable, differentiable: int
) -> Callable[..., Tensor]:
    """Registers a pair of kernels and returns the operator.

    ``forward(*inputs)`` returns a list: the result, then whatever else the backward pass needs.
    ``backward(grad, *inputs, *rest)`` returns the gradients of the first ``differentiable``
    inputs. Tensors come before other inputs.
    """
    forward_op = register(name, forward, fake)
    backward_op = register(
        f"{name}_backward",
        backward,
        lambda grad, *inputs: [x.new_empty(x.shape) for x in inputs[:differentiable]],
    )

    def remember(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        ctx.num_tensors, ctx.settings = len(tensors), inputs[len(tensors) :]
        ctx.save_for_backward(*tensors, *output[1:])

    def differentiate(ctx: Any, grads: list[Tensor]) -> tuple:
        saved = ctx.saved_tensors
        inputs = (*saved[: ctx.num_tensors], *ctx.settings)
        found = backward_op(grads[0], *inputs, *saved[ctx.num_tensors :])
        return *found, *[None] * (len(inputs) - differentiable)

    backward_op.register_autograd(refuse_second_derivative)
    forward_op.register_autograd(differentiate, setup_context=remember)
    return lambda *inputs: forward_op(*inputs)[0]
