"""Predicting for millions of rows: in blocks that stay in the cache, with batch norm folded."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_linear_bn_weights

from pyg_spectral.nn import Linear, PointMLP
from pyg_spectral.nn.layer import is_plain
from pyg_spectral.nn.point_mlp import BatchNorm
from pyg_spectral.ops.dispatch import has_kernel
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.memory import in_blocks

Step = Callable[[Tensor], Tensor]
MANY_ROWS = 50_000
_WIDTH = 24  # Narrower than the rows, so that blocks are long enough to repay their many calls.
_KINDS = PointMLP, Linear, BatchNorm, nn.Sequential, nn.ReLU, nn.Dropout, nn.Identity


def _treats_rows_alone(module: nn.Module) -> bool:
    has_statistics = not isinstance(module, BatchNorm) or module.running_mean is not None
    return is_plain(module, *_KINDS) and has_statistics and not module.training


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for child in module:
            yield from _leaves(child)
    else:
        yield module


def _folded(module: nn.Module) -> Step:
    layers: list[Any] = list(_leaves(module))
    steps: list[Step] = []
    while layers:
        layer = layers.pop(0)
        if isinstance(layer, Linear) and layers and isinstance(norm := layers[0], BatchNorm):
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            weight, bias = fuse_linear_bn_weights(layer.weight, layer.bias, *statistics)  # type: ignore[arg-type]
            steps.append(partial(linear, weight=weight, bias=bias))
            del layers[0]
        elif isinstance(layer, nn.ReLU) and steps:
            steps.append(torch.relu_)
        elif not isinstance(layer, nn.Dropout | nn.Identity):
            steps.append(layer)
    return lambda x: reduce(lambda value, step: step(value), steps, x)


def by_rows(step: Callable[..., Tensor], like: Tensor, *parts: nn.Module) -> Tensor:
    """``step(rows, *parts)`` for all rows of ``like``: in blocks, where nobody can tell."""
    if (
        not torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and has_kernel(like)
        and len(like) > MANY_ROWS
        and all(_treats_rows_alone(module) for part in parts for module in part.modules())
    ):
        folded = list(map(_folded, parts))
        return in_blocks(lambda rows: step(rows, *folded), len(like), _WIDTH)
    return step(slice(None), *parts)


def join(x: Tensor, *others: Tensor) -> Tensor:
    return torch.cat([x, *(other.to(x.dtype) for other in others)], dim=1) if others else x


def apply_joined(module: nn.Module, *columns: Tensor) -> Tensor:
    return by_rows(lambda rows, run: run(join(*(x[rows] for x in columns))), columns[0], module)
