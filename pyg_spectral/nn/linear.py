"""The linear layer that the models use."""

from typing import Any

from torch import Tensor, nn

from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.ops.linear import linear


class Linear(Layer, nn.Linear):
    r""":class:`torch.nn.Linear`, through the faster of torch's two CPU libraries.

    An :obj:`in_features` of :obj:`-1` is taken from the first call.

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import Linear
        >>> Linear(-1, 5)(torch.randn(2, 3)).shape
        torch.Size([2, 5])
    """

    @lazy_widths(in_features=lambda shape, _: shape("weight")[1])
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)

    @property
    def in_channels(self) -> int:
        return self.in_features

    @property
    def out_channels(self) -> int:
        return self.out_features

    def reset_own_parameters(self) -> None:
        nn.Linear.reset_parameters(self)

    def forward(self, input: Tensor) -> Tensor:
        self.settle_widths(in_features=input.size(-1))
        return linear(input, self.weight, self.bias)
