"""A tiny two-layer gate, shared by every group of adjacent channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.cpu import gate as cpu
from pyg_spectral.ops.dispatch import has_kernel, precise, register_differentiable

_gate = register_differentiable(
    "group_gate", cpu.gate, cpu.gate_backward, lambda x, *rest: [x.new_empty(x.shape)], 7
)


def _gate_reference(
    x: Tensor, w1: Tensor, b1: Tensor, scale: Tensor, shift: Tensor, w2: Tensor, b2: Tensor
) -> Tensor:
    hidden = F.layer_norm(F.linear(x, w1, b1), b1.shape, scale, shift, cpu.NORM_EPSILON)
    return torch.sigmoid(F.linear(F.silu(hidden), w2, b2))


def group_gate(x: Tensor, *parameters: Tensor) -> Tensor:
    """Linear, LayerNorm, SiLU, linear and sigmoid, given the three layers' weights and biases."""
    groups = x.reshape(-1, parameters[0].size(1))
    if not has_kernel(x):
        return _gate_reference(groups, *parameters).view(x.shape)
    groups = precise(groups)
    return _gate(groups, *(p.to(groups.dtype) for p in parameters)).view(x.shape).to(x.dtype)
