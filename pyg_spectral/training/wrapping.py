"""Preparing a model for its steps, and leaving it as it came."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn import MessagePassing

from pyg_spectral.models.calling import device_of
from pyg_spectral.training.processes import place
from pyg_spectral.training.settings import Runtime


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers of torch and accelerate, whose names would enter the weights'."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"The model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


def _blocks(model: nn.Module) -> list[nn.Module]:
    """An encoder's blocks or, without any, the outermost message-passing layers."""
    if isinstance(blocks := getattr(getattr(model, "encoder", None), "blocks", None), nn.Module):
        return list(blocks.children())
    return [
        block
        for child in model.children()
        for block in ([child] if isinstance(child, MessagePassing) else _blocks(child))
    ]


def _set_for_now(stack: ExitStack, owner: object, name: str, value: object) -> None:
    own = vars(owner)
    stack.callback(
        partial(own.__setitem__, name, own[name]) if name in own else partial(own.pop, name)
    )
    own[name] = value


@contextmanager
def tf32_products() -> Iterator[None]:
    """Lets CUDA multiply float32 in TF32, unless the caller has chosen a precision."""
    products = torch.backends.cuda.matmul
    if products.fp32_precision != "none":
        yield
        return
    products.allow_tf32 = True  # Unlike the newer setting, it keeps both readable.
    try:
        yield
    finally:
        products.allow_tf32 = False
        products.fp32_precision = "none"


@contextmanager
def for_training(model: nn.Module, runtime: Runtime) -> Iterator[nn.Module]:
    """What to call in a step. The caller's random state is restored afterwards."""
    device = device_of(model)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        for block in _blocks(model) or [model]:
            if runtime.activation_checkpointing:
                again = partial(checkpoint, block.forward, use_reentrant=False)
                _set_for_now(stack, block, "forward", wraps(block.forward)(again))
            if runtime.compile:
                _set_for_now(stack, block, "_compiled_call_impl", None)
                block.compile()
        model.train()
        if place().size == 1:
            yield model
        else:
            is_ours = type(model).__module__.startswith("pyg_spectral.")
            yield DistributedDataParallel(model, find_unused_parameters=not is_ours)
