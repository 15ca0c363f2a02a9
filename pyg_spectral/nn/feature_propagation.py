"""Upsampling of features for segmentation."""

from collections.abc import Sequence

from torch import Tensor, nn

from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import NormReLU, PointMLP
from pyg_spectral.ops.neighbors import knn_interpolate


class FeaturePropagation(nn.Module):
    r"""The upsampling step of *PointNet++*: interpolates from the three nearest coarse points,
    appends the fine points' own features, and applies a :class:`PointMLP`.

    Args:
        in_channels (int): The coarse features' width.
        skip_channels (int): The fine features' width, or :obj:`0` if they are :obj:`None`.
        channels (Sequence[int]): The layers' widths.
        power (float): Weights are :math:`1 / (d^{power} + 10^{-8})`. (default: :obj:`2.0`)

    Shapes:
        - **input:** coarse features :math:`(M, C_{in})`, coordinates :math:`(M, D)` and batch
          vector :math:`(M)`; then the same three for the :math:`N` fine points
        - **output:** features :math:`(N, C_{out})`
    """

    def __init__(
        self, in_channels: int, skip_channels: int, channels: Sequence[int], power: float = 2.0
    ) -> None:
        super().__init__()
        self.power = power
        self.lin_coarse = Linear(in_channels, channels[0], bias=False)
        self.lin_skip = Linear(skip_channels, channels[0], bias=False) if skip_channels else None
        self.norm = NormReLU(channels[0])
        self.mlp = PointMLP(channels)

    def reset_parameters(self) -> None:
        for child in self.lin_coarse, self.lin_skip, self.norm, self.mlp:
            if child is not None:
                child.reset_parameters()

    def forward(
        self,
        x: Tensor,
        pos: Tensor,
        batch: Tensor | None,
        x_skip: Tensor | None,
        pos_skip: Tensor,
        batch_skip: Tensor | None,
    ) -> Tensor:
        # Interpolation is linear, so the first layer can run on the few coarse points.
        coarse = self.lin_coarse(x)
        out = knn_interpolate(coarse, pos, pos_skip, batch, batch_skip, power=self.power, eps=1e-8)
        if self.lin_skip is not None:
            out = out + self.lin_skip(x_skip)
        return self.mlp(self.norm(out))
