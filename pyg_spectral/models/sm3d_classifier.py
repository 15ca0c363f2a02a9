"""SM3D for whole clouds."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.models.sm3d_encoder import SM3DEncoder, initialize
from pyg_spectral.nn import Linear, PointMLP
from pyg_spectral.nn.layer import is_plain
from pyg_spectral.nn.point_mlp import BatchNorm, norm_relu
from pyg_spectral.ops.segment import linear_max


class _WidePool(nn.Module):
    """A maximum keeps one token for each channel, so more channels keep more of a shape."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        check_counts(pool_channels=out_channels)
        self.lin, self.norm = Linear(in_channels, out_channels, bias=False), BatchNorm(out_channels)

    def forward(self, tokens: Tensor) -> Tensor:
        if not (is_plain(self.lin, Linear) and self.lin.bias is None):
            return norm_relu(self.norm, self.lin(tokens).max(dim=1).values)
        ptr = torch.arange(tokens.size(0) + 1, device=tokens.device) * tokens.size(1)
        return norm_relu(self.norm, linear_max(tokens.flatten(0, 1), self.lin.weight, ptr))


class SM3DClassifier(Model):
    r"""Classifies clouds with an :class:`SM3DEncoder`. The defaults are the paper's.

    Args:
        num_classes (int): The number of classes.
        variant (str): :obj:`"L"` or :obj:`"C"`. (default: :obj:`"L"`)
        head_channels (int): The width of the head's two hidden layers. (default: :obj:`256`)
        dropout (float): The head's dropout rate. (default: :obj:`0.5`)
        pool_channels (int): Unlike the paper, also project the patches to this width and give the
            head their maximum. A narrow model gains from that. (default: :obj:`0`)
        **encoder (optional): Arguments of :class:`SM3DEncoder`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*
        - **output:** logits :math:`(B, \textrm{classes})`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(10, "C", channels=24, depth=2, num_patches=16).eval()
        >>> model(None, torch.rand(500, 3)).shape
        torch.Size([1, 10])
    """

    def __init__(
        self,
        num_classes: int,
        variant: str = "L",
        head_channels: int = 256,
        dropout: float = 0.5,
        pool_channels: int = 0,
        **encoder: Any,
    ) -> None:
        super().__init__()
        self.encoder = SM3DEncoder(variant, **encoder)
        width = self.encoder.channels
        self.pool = _WidePool(width, pool_channels) if pool_channels else None
        self.num_features, self.head_hidden_size = 2 * width + pool_channels, head_channels
        hidden = PointMLP([self.num_features, head_channels, head_channels], True, dropout)
        self.head = nn.Sequential(hidden, self.new_classifier(num_classes))
        initialize(self.head, self.encoder.init_std)

    def reset_classifier(self, num_classes: int, global_pool: None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        initialize(self.get_classifier(), self.encoder.init_std)

    def forward_features(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """One vector for each cloud, which :obj:`head` turns into logits."""
        tokens = self.encoder(x, pos, batch)
        patches = tokens[:, 1:]
        pooled = [tokens[:, 0], patches.amax(dim=1) + patches.mean(dim=1)]
        return torch.cat(pooled if self.pool is None else [*pooled, self.pool(patches)], dim=1)

    def forward(self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, batch))
