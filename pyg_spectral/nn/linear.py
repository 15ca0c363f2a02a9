"""The linear layer that the models use."""

from torch import Tensor, nn

from pyg_spectral.ops.linear import linear


class Linear(nn.Linear):
    r""":class:`torch.nn.Linear`, through the faster of torch's two CPU libraries."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
