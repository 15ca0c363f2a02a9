"""SM3D's SGNet."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.layer import Layer, is_plain, lazy_widths
from pyg_spectral.ops.cpu.gate import NORM_EPSILON
from pyg_spectral.ops.dispatch import has_kernel
from pyg_spectral.ops.gate import group_gate


class SpectralGate(Layer):
    r"""SM3D's spectral gating network (Eq. 14), shared by all groups of adjacent channels.

    .. math::
        \textrm{sigmoid}(\mathbf{W}_2\, \textrm{SiLU}(\textrm{LN}(\mathbf{W}_1 \mathbf{x})))

    Args:
        group_size (int): Channels in a group, or :obj:`-1` for all those of the first call.
            (default: :obj:`6`)
        hidden_channels (int, optional): By default half a group, and at least 3.

    Shapes:
        - **input:** :math:`(*, C)`, where the group size divides :math:`C`
        - **output:** gates :math:`(*, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import SpectralGate
        >>> SpectralGate(group_size=6)(torch.randn(10, 24)).shape
        torch.Size([10, 24])
    """

    @lazy_widths(group_size=lambda shape, _: shape("squeeze.weight")[1])
    def __init__(self, group_size: int = 6, hidden_channels: int | None = None) -> None:
        super().__init__()
        self.group_size = group_size
        hidden_channels = hidden_channels or max(3, group_size // 2)
        self.squeeze = nn.Linear(group_size, hidden_channels)
        self.norm = nn.LayerNorm(hidden_channels)
        self.expand = nn.Linear(hidden_channels, group_size)

    @property
    def in_channels(self) -> int:
        return self.group_size

    out_channels = in_channels

    def fuses(self, x: Tensor) -> bool:
        """Whether :meth:`of_bands` may stand in for the layers."""
        return (
            has_kernel(x)
            and is_plain(self.squeeze, nn.Linear)
            and is_plain(self.norm, nn.LayerNorm)
            and is_plain(self.expand, nn.Linear)
            and self.norm.eps == NORM_EPSILON
            and all(layer.bias is not None for layer in (self.squeeze, self.norm, self.expand))
        )

    def of_bands(self, signals: Sequence[Tensor], mixing: Tensor, shares: Tensor) -> Tensor:
        """The gates of the bands ``mixing @ signals``, summed with weights ``shares``."""
        layers = self.squeeze, self.norm, self.expand
        parameters = [p for layer in layers for p in (layer.weight, layer.bias)]
        return group_gate(signals, mixing, shares, parameters)

    def forward(self, x: Tensor) -> Tensor:
        self.settle_widths(group_size=x.size(-1))
        if x.size(-1) % self.group_size:
            raise ValueError(f"Groups of {self.group_size} do not divide {x.size(-1)} channels")
        if self.fuses(x):
            return self.of_bands([x], x.new_ones(1, 1), x.new_ones(1)).to(x.dtype)
        hidden = self.squeeze(x.unflatten(-1, (x.size(-1) // self.group_size, self.group_size)))
        return self.expand(F.silu(self.norm(hidden))).sigmoid().flatten(-2)
