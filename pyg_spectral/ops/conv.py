"""Short grouped convolutions along a sequence of tokens."""

from typing import Any

from torch import Tensor

from pyg_spectral.ops.cpu import conv as cpu
from pyg_spectral.ops.dispatch import readable, register_differentiable, working_dtype

_conv = register_differentiable(
    "token_conv", cpu.conv, cpu.conv_backward, lambda x, *rest: [x.new_empty(x.shape)], 3
)


def token_conv(x: Tensor, weight: Tensor, bias: Any, silu: bool = False) -> Tensor:
    """The kernel for ``[batch, length, channels]`` and a grouped ``Conv1d``'s weights.

    The length is kept by zeros, with the larger share on the right. The result is
    ``[batch, length, groups, channels in a group]``.
    """
    channels, size, taps = weight.shape
    groups = channels // size
    planar = readable(x).unflatten(2, (groups, size)).mT.contiguous()
    weight = weight.to(working_dtype(x)).view(groups, size, size, taps).permute(3, 1, 2, 0)
    bias = bias.to(weight.dtype).view(groups, size).T
    return _conv(planar, weight, bias, silu).mT.to(x.dtype)
