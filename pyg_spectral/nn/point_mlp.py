"""Per-point layers with batch norm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from pyg_spectral.nn.layer import is_plain
from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.dispatch import has_kernel
from pyg_spectral.ops.norm import batch_norm_relu


class BatchNorm(nn.BatchNorm1d):
    """Batch norm in which a batch of one row, which has no variance, uses the running one."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.track_running_stats and input.numel() <= self.num_features:
            statistics = self.running_mean, self.running_var
            return F.batch_norm(input, *statistics, self.weight, self.bias, eps=self.eps)
        return super().forward(input)


def norm_relu(norm: Any, x: Tensor) -> Tensor:
    """``relu(norm(x))`` for ``[rows, channels]``, in one kernel where that is the same."""
    if not is_plain(norm, BatchNorm):
        return norm(x).relu()
    whole = all(part is not None for part in (norm.weight, norm.bias, norm.running_mean))
    fits = x.dim() == 2 and x.size(1) == norm.num_features
    if has_kernel(x) and whole and fits and norm.track_running_stats:
        return batch_norm_relu(x, norm, norm.training and x.size(0) > 1)
    return norm(x).relu_()


class PointMLP(nn.Sequential):
    r"""Linear layers, each followed by batch norm, ReLU and optionally dropout.

    Args:
        channels (Sequence[int]): The input's width, or :obj:`-1` to take it from the first call;
            then each layer's.
        bias (bool): Give the linear layers biases. (default: :obj:`False`)
        dropout (float): The dropout rate. (default: :obj:`0.0`)

    Shapes:
        - **input:** :math:`(N, C_{in})`
        - **output:** :math:`(N, C_{out})`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import PointMLP
        >>> PointMLP([3, 16, 8])(torch.rand(100, 3)).shape
        torch.Size([100, 8])
    """

    def __init__(self, channels: Sequence[int], bias: bool = False, dropout: float = 0.0) -> None:
        super().__init__()
        for width, next_width in pairwise(channels):
            activation = nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
            self.extend([Linear(width, next_width, bias), BatchNorm(next_width), activation])
        self.out_channels = channels[-1]

    @property
    def in_channels(self) -> int:
        return self[0].in_features if len(self) else self.out_channels

    def __getitem__(self, index: int | slice) -> Any:
        found = list(self)[index]
        return nn.Sequential(*found) if isinstance(found, list) else found

    def reset_parameters(self) -> None:
        for layer in self:
            reset(layer)

    def forward(self, input: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        x = input
        while layers:
            layer = layers.pop(0)
            if layers and isinstance(layer, BatchNorm) and _starts_with_relu(layers[0]):
                x, layers = norm_relu(layer, x), [*list(layers[0])[1:], *layers[1:]]
            else:
                x = layer(x)
        return x


def _starts_with_relu(block: Any) -> bool:
    return is_plain(block, nn.Sequential) and is_plain(next(iter(block), None), nn.ReLU)
