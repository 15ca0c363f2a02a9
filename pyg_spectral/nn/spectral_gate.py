"""SM3D's SGNet."""

from torch import Tensor, nn

from pyg_spectral.ops.gate import group_gate


class SpectralGate(nn.Module):
    r"""SM3D's spectral gating network (Eq. 14), shared by all groups of adjacent channels.

    .. math::
        \textrm{sigmoid}(\mathbf{W}_2\, \textrm{SiLU}(\textrm{LN}(\mathbf{W}_1 \mathbf{x})))

    Args:
        group_size (int): Channels in a group. (default: :obj:`6`)
        hidden_channels (int, optional): By default half a group, and at least 3.

    Shapes:
        - **input:** :math:`(*, C)`, where the group size divides :math:`C`
        - **output:** gates :math:`(*, C)`
    """

    def __init__(self, group_size: int = 6, hidden_channels: int | None = None) -> None:
        super().__init__()
        hidden_channels = hidden_channels or max(3, group_size // 2)
        self.squeeze = nn.Linear(group_size, hidden_channels)
        self.norm = nn.LayerNorm(hidden_channels)
        self.expand = nn.Linear(hidden_channels, group_size)

    def reset_parameters(self) -> None:
        for layer in self.squeeze, self.norm, self.expand:
            layer.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        if x.size(-1) % self.squeeze.in_features:
            raise ValueError(
                f"Groups of {self.squeeze.in_features} do not divide {x.size(-1)} channels"
            )
        layers = self.squeeze, self.norm, self.expand
        return group_gate(x, *(p for layer in layers for p in (layer.weight, layer.bias)))
