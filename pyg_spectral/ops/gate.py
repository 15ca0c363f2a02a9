"""The kernel behind :class:`~pyg_spectral.nn.SpectralGate`, whose layers are its reference."""

from torch import Tensor

from pyg_spectral.ops.cpu import gate as cpu
from pyg_spectral.ops.dispatch import precise, register_differentiable

_gate = register_differentiable(
    "group_gate", cpu.gate, cpu.gate_backward, lambda x, *rest: [x.new_empty(x.shape)], 7
)


def group_gate(x: Tensor, *parameters: Tensor) -> Tensor:
    """Linear, LayerNorm, SiLU, linear and sigmoid, given the three layers' weights and biases."""
    groups = precise(x).reshape(-1, parameters[0].size(1))
    return _gate(groups, *(p.to(groups.dtype) for p in parameters)).view(x.shape).to(x.dtype)
