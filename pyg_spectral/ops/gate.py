"""The kernel behind :class:`~pyg_spectral.nn.SpectralGate`, whose layers are its reference."""

from collections.abc import Sequence

from torch import Tensor

from pyg_spectral.ops.cpu import gate as cpu
from pyg_spectral.ops.dispatch import precise, register_differentiable

_gate = register_differentiable(
    "group_gate", cpu.gate, cpu.gate_backward, lambda x, *rest: [x.new_empty(x.shape)], 10
)


def group_gate(
    signals: Sequence[Tensor], mixing: Tensor, shares: Tensor, parameters: Sequence[Tensor]
) -> Tensor:
    """The gates of the bands ``mixing @ signals``, summed with weights ``shares``.

    A gate is linear, LayerNorm, SiLU, linear and sigmoid, with these layers' weights and biases.
    """
    three = [precise(x) for x in signals]
    three += [three[0].new_empty(0) for _ in range(3 - len(three))]
    return _gate(*three, *(p.to(three[0].dtype) for p in (*parameters, shares, mixing)))
