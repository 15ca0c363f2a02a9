"""SM3D for masked pre-training."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.models.base import Model
from pyg_spectral.models.sm3d_encoder import SM3DEncoder, initialize, position_mlp
from pyg_spectral.nn import SM3DBlock
from pyg_spectral.nn.layer import for_weights
from pyg_spectral.ops.capture import refuse_export


class SM3DAutoencoder(Model):
    r"""Hides patches from an :class:`SM3DEncoder` and predicts their points, as in
    `Point-MAE <https://arxiv.org/abs/2203.06604>`_.

    Training hides a random set of each cloud's patches; evaluation always hides the same.
    Its :obj:`num_classes` counts the values that it predicts for each hidden patch.

    Args:
        variant (str): :obj:`"L"` or :obj:`"C"`. (default: :obj:`"L"`)
        mask_ratio (float): The share of patches to hide. (default: :obj:`0.6`)
        decoder_depth (int): The decoder's number of blocks. (default: :obj:`4`)
        num_patches (int): Patches in each cloud. (default: :obj:`64`)
        **encoder (optional): Arguments of :class:`SM3DEncoder`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*
        - **output:** the predicted and the true hidden patches, centred, each :math:`(B, M, K, 3)`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import SM3DAutoencoder
        >>> model = SM3DAutoencoder(mask_ratio=0.5, channels=24, depth=2, num_patches=16)
        >>> predicted, true = model(None, torch.rand(500, 3))
        >>> predicted.shape
        torch.Size([1, 8, 32, 3])
    """

    def __init__(
        self,
        variant: str = "L",
        mask_ratio: float = 0.6,
        decoder_depth: int = 4,
        num_patches: int = 64,
        **encoder: Any,
    ) -> None:
        super().__init__()
        self.num_masked = int(mask_ratio * num_patches)
        if not 0 < self.num_masked < num_patches:
            raise ValueError(
                f"'mask_ratio' {mask_ratio} must hide some of {num_patches} patches, not all"
            )
        self.encoder = SM3DEncoder(variant, num_patches=num_patches, **encoder)
        channels = self.encoder.channels
        self.mask_token = nn.Parameter(0.02 * torch.randn(channels))
        self.position = position_mlp(channels, self.encoder.embed_channels)
        self.decoder = nn.ModuleList(
            SM3DBlock(channels, False, False, self.encoder.state_size) for _ in range(decoder_depth)
        )
        self.num_features = self.head_hidden_size = channels
        self.head = nn.Sequential(
            nn.LayerNorm(channels), self.new_classifier(3 * self.encoder.patches.patch_size)
        )
        for part in self.position, self.decoder, self.head:
            initialize(part, self.encoder.init_std)

    def _visible_first(self, clouds: int, patches: int) -> Tensor:
        """Each cloud's visible patches, then its hidden ones, both in their own order."""
        if self.training:
            scores = torch.rand(clouds, patches)
        else:
            scores = torch.rand(patches, generator=torch.Generator().manual_seed(0)).expand(
                clouds, -1
            )
        hidden = scores.argsort(dim=1) < self.num_masked
        return hidden.int().argsort(dim=1, stable=True)

    def forward_features(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The hidden patches' decoded tokens :math:`(B, M, C)`, and their true points."""
        refuse_export("SM3DAutoencoder")
        patches, centres = self.encoder.patches.group(x, pos, batch)
        order = self._visible_first(*centres.shape[:2]).to(pos.device)
        cloud = torch.arange(len(order), device=pos.device)[:, None]
        patches, centres, shown = patches[cloud, order], centres[cloud, order], -self.num_masked
        tokens = self.encoder(x, pos, batch, (patches[:, :shown], centres[:, :shown]))[:, 1:]
        tokens = torch.cat([tokens, self.mask_token.expand(len(order), self.num_masked, -1)], dim=1)
        position = self.position(for_weights(centres, self))
        for block in self.decoder:
            tokens = block(tokens + position, centres)
        return tokens[:, shown:], patches[:, shown:, :, :3]

    def forward_head(self, x: Any, pre_logits: bool = False) -> tuple[Tensor, Tensor]:
        tokens, true = x
        out = super().forward_head(tokens, pre_logits)
        gives_points = not pre_logits and self.num_classes == 3 * true.size(2)
        return out.unflatten(2, (-1, 3)) if gives_points else out, true

    def forward(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return self.forward_head(self.forward_features(x, pos, batch))
