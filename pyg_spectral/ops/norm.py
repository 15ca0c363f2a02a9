"""Batch norm with ReLU."""

import torch
from torch import Tensor, nn

from pyg_spectral.ops.cpu import norm as cpu
from pyg_spectral.ops.dispatch import readable, register, register_differentiable, working_dtype

_moments = register(
    "moments", cpu.moments, lambda x: x.new_empty(2, x.size(1), dtype=working_dtype(x))
)
_normalize = register_differentiable(
    "norm_relu", cpu.normalize, cpu.normalize_backward, lambda x, *rest: [x.new_empty(x.shape)], 3
)


def batch_norm_relu(x: Tensor, norm: nn.BatchNorm1d, training: bool) -> Tensor:
    """The kernel for the module and ReLU on ``[rows, channels]``. It keeps only ``x``."""
    mean, variance, count = norm.running_mean, norm.running_var, norm.num_batches_tracked
    assert mean is not None and variance is not None and count is not None
    if training:
        count.add_(1)
    momentum = 1 / max(1, int(count)) if norm.momentum is None else norm.momentum
    values, dtype = readable(x), working_dtype(x)
    moments = _moments(values.detach()) if training else torch.stack([mean, variance]).to(dtype)
    if training:
        mean.lerp_(moments[0].to(mean.dtype), momentum)
        variance.lerp_(moments[1].to(mean.dtype) * (x.size(0) / (x.size(0) - 1)), momentum)
    weight, bias = norm.weight.to(dtype), norm.bias.to(dtype)
    return _normalize(
        values, weight, bias, moments[0], (moments[1] + norm.eps).rsqrt(), training
    ).to(x.dtype)
