"""Per-point layers with batch norm."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.norm import batch_norm_relu


class NormReLU(nn.BatchNorm1d):
    """Batch norm, then ReLU. A batch of one row, which has no variance, uses the running one."""

    def forward(self, x: Tensor) -> Tensor:
        return batch_norm_relu(x, self, self.training and x.size(0) > 1)


class PointMLP(nn.Sequential):
    r"""Linear layers, each followed by batch norm, ReLU and optionally dropout.

    Args:
        channels (Sequence[int]): The input's width, then each layer's.
        bias (bool): Give the linear layers biases. (default: :obj:`False`)
        dropout (float): The dropout rate. (default: :obj:`0.0`)

    Shapes:
        - **input:** :math:`(N, C_{in})`
        - **output:** :math:`(N, C_{out})`
    """

    def __init__(self, channels: Sequence[int], bias: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        for width, next_width in pairwise(channels):
            self.extend(
                [Linear(width, next_width, bias), NormReLU(next_width), nn.Dropout(dropout)]
            )

    def reset_parameters(self) -> None:
        for layer in self:
            if isinstance(layer, Linear | NormReLU):
                layer.reset_parameters()
