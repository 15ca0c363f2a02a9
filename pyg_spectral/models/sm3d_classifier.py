"""SM3D for whole clouds."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.models.base import Model
from pyg_spectral.models.sm3d_encoder import SM3DEncoder, initialize
from pyg_spectral.nn import PointMLP


class SM3DClassifier(Model):
    r"""Classifies clouds with an :class:`SM3DEncoder`. The defaults are the paper's.

    Args:
        num_classes (int): The number of classes.
        variant (str): :obj:`"L"` or :obj:`"C"`. (default: :obj:`"L"`)
        head_channels (int): The width of the head's two hidden layers. (default: :obj:`256`)
        dropout (float): The head's dropout rate. (default: :obj:`0.5`)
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
        **encoder: Any,
    ) -> None:
        super().__init__()
        self.encoder = SM3DEncoder(variant, **encoder)
        self.num_features, self.head_hidden_size = 2 * self.encoder.channels, head_channels
        hidden = PointMLP([self.num_features, head_channels, head_channels], True, dropout)
        self.head = nn.Sequential(hidden, self.new_classifier(num_classes))
        initialize(self.head, self.encoder.init_std)

    def reset_classifier(self, num_classes: int, global_pool: None = None) -> None:
        super().reset_classifier(num_classes, global_pool)
        initialize(self.get_classifier(), self.encoder.init_std)

    def forward_features(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> Tensor:
        """One vector :math:`(B, 2C)` for each cloud, which :obj:`head` turns into logits."""
        tokens = self.encoder(x, pos, batch)
        patches = tokens[:, 1:]
        return torch.cat([tokens[:, 0], patches.amax(dim=1) + patches.mean(dim=1)], dim=1)

    def forward(self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, batch))
