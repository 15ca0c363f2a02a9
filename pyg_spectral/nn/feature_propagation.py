"""Upsampling of features for segmentation."""

from collections.abc import Sequence

from torch import Tensor

from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import BatchNorm, PointMLP, norm_relu
from pyg_spectral.ops.batching import width_of
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.neighbors import knn_interpolate


class FeaturePropagation(Layer):
    r"""The upsampling step of `PointNet++ <https://arxiv.org/abs/1706.02413>`_: interpolates from
    the three nearest coarse points, appends the fine points' own features, and applies
    a :class:`PointMLP`.

    Args:
        in_channels (int): The coarse features' width.
        skip_channels (int): The fine features' width, or :obj:`0` if they are :obj:`None`.
        channels (Sequence[int]): The layers' widths.
        power (float): Weights are :math:`1 / (d^{power} + 10^{-8})`. (default: :obj:`2.0`)

    Shapes:
        - **input:** coarse features :math:`(M, C_{in})`, coordinates :math:`(M, D)` and batch
          vector :math:`(M)`; then the same three for the :math:`N` fine points
        - **output:** features :math:`(N, C_{out})`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import FeaturePropagation
        >>> x, pos = torch.randn(10, 6), torch.rand(50, 3)
        >>> FeaturePropagation(6, 3, [16, 8])(x, pos[:10], None, pos, pos, None).shape
        torch.Size([50, 8])
    """

    @lazy_widths(
        in_channels=lambda shape, _: shape("lin_coarse.weight")[1],
        skip_channels=lambda shape, _: shape("lin_skip.weight")[1],
    )
    def __init__(
        self, in_channels: int, skip_channels: int, channels: Sequence[int], power: float = 2.0
    ) -> None:
        super().__init__()
        self.in_channels, self.skip_channels = in_channels, skip_channels
        self.out_channels, self.power = channels[-1], power
        self.lin_coarse = Linear(in_channels, channels[0], bias=False)
        self.lin_skip = Linear(skip_channels, channels[0], bias=False) if skip_channels else None
        self.norm = BatchNorm(channels[0])
        self.mlp = PointMLP(channels)

    def forward(
        self,
        x: Tensor,
        pos: Tensor,
        batch: Tensor | Clouds | None,
        x_skip: Tensor | None,
        pos_skip: Tensor,
        batch_skip: Tensor | Clouds | None,
    ) -> Tensor:
        self.settle_widths(in_channels=x.size(-1), skip_channels=width_of(x_skip))
        # Interpolation is linear, so the first layer can run on the few coarse points.
        coarse = self.lin_coarse(x)
        out = knn_interpolate(coarse, pos, pos_skip, batch, batch_skip, power=self.power, eps=1e-8)
        if self.lin_skip is not None:
            out = out + self.lin_skip(x_skip)
        return self.mlp(norm_relu(self.norm, out))
