"""The backbone that all SM3D models share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.nn import (
    GSCConv,
    Linear,
    PatchEmbedding,
    SCRChebConv,
    SCREigenConv,
    SM3DBlock,
)
from pyg_spectral.nn.bi_mamba import SelectiveSSM
from pyg_spectral.nn.layer import for_weights

LayerChoice = bool | Mapping[str, Any] | Callable[[int], nn.Module]


def _build(choice: LayerChoice, layer: Any, channels: int, **defaults: Any) -> nn.Module | bool:
    if callable(choice):
        return choice(channels)
    if isinstance(choice, Mapping):
        return layer(channels, **{**defaults, **choice})
    return choice and layer(channels, **defaults)


def position_mlp(channels: int, hidden_channels: int) -> nn.Module:
    return nn.Sequential(Linear(3, hidden_channels), nn.SiLU(), Linear(hidden_channels, channels))


def initialize(model: nn.Module, std: float | None) -> None:
    """Draws small normal weights and zeroes the biases, except in the scans' dynamics."""
    if std is None:
        return
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d) and not nn.parameter.is_lazy(module.weight):
            nn.init.trunc_normal_(module.weight, std=std)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    for module in model.modules():
        if isinstance(module, SelectiveSSM):
            module.reset_dynamics()


class SM3DEncoder(Model):
    r"""The encoder of *SM3D: Mitigating Spectral Bias and Semantic Dilution in Point Cloud State
    Space Models*: patch tokens and a class token pass through :class:`~pyg_spectral.nn.SM3DBlock`
    layers, and get their position embedding again before each.

    Args:
        variant (str): :obj:`"L"` refines with the exact basis, :obj:`"C"` with Chebyshev bands.
            (default: :obj:`"L"`)
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
            (default: :obj:`0`)
        channels (int): The tokens' width. (default: :obj:`384`)
        depth (int): The number of blocks. (default: :obj:`12`)
        num_patches (int): Tokens for each cloud. (default: :obj:`128`)
        patch_size (int): Points in each patch. (default: :obj:`32`)
        embed_channels (int): The first width of the patch and position embeddings.
            (default: :obj:`128`)
        state_size (int): The scans' state size. (default: :obj:`16`)
        drop_path (float): The last block's rate; it rises from zero. (default: :obj:`0.1`)
        gsc (bool or dict or Callable): Whether to use GSC; or its settings; or a function from a
            width to another layer. (default: :obj:`True`)
        scr (bool or dict or Callable): The same for SCR. (default: :obj:`True`)
        init_std (float, optional): The initial weights' deviation. :obj:`None` keeps each layer's
            own rule, which scales with its width. (default: :obj:`0.02`)

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*, patches as for :class:`~pyg_spectral.nn.PatchEmbedding`
          *(optional)*, the :obj:`taps` of :meth:`encode` *(optional)*
        - **output:** tokens :math:`(B, 1 + P, C)`, with the class token first; with :obj:`taps`,
          one such result for each, stacked

    Example:
        >>> import torch
        >>> from pyg_spectral.models import SM3DEncoder
        >>> SM3DEncoder(channels=24, depth=2, num_patches=16)(None, torch.rand(500, 3)).shape
        torch.Size([1, 17, 24])
    """

    def __init__(
        self,
        variant: str = "L",
        in_channels: int = 0,
        channels: int = 384,
        depth: int = 12,
        num_patches: int = 128,
        patch_size: int = 32,
        embed_channels: int = 128,
        state_size: int = 16,
        drop_path: float = 0.1,
        gsc: LayerChoice = True,
        scr: LayerChoice = True,
        init_std: float | None = 0.02,
    ) -> None:
        super().__init__()
        check_counts(depth=depth, embed_channels=embed_channels, state_size=state_size)
        check_choice("variant", variant, ("L", "C"))
        self.channels, self.embed_channels = channels, embed_channels
        self.state_size, self.init_std = state_size, init_std
        self.patches = PatchEmbedding(
            channels, in_channels, num_patches, patch_size, embed_channels
        )
        self.position = position_mlp(channels, embed_channels)
        self.class_token = nn.Parameter(0.02 * torch.randn(channels))
        self.class_position = nn.Parameter(0.02 * torch.randn(channels))
        refiner = SCREigenConv if variant == "L" else SCRChebConv
        self.blocks = nn.ModuleList(
            SM3DBlock(
                channels,
                _build(gsc, GSCConv, channels),
                _build(scr, refiner, 2 * channels, spatial="sequence"),
                state_size,
                drop_path * index / max(1, depth - 1),
            )
            for index in range(depth)
        )
        self.norm = nn.LayerNorm(channels)
        self.num_features = self.head_hidden_size = channels
        self.head = self.new_classifier(0)
        initialize(self, init_std)

    def encode(
        self, tokens: Tensor, centres: Tensor, taps: Sequence[int] | None = None
    ) -> list[Tensor]:
        """The normalised tokens after each block in ``taps``, counted from 1; or after the last."""
        taps = taps or [len(self.blocks)]
        build: Any = getattr(self.blocks[0], "geometry", None)
        geometry, clouds = build and build(centres), tokens.size(0)
        position = self.position(for_weights(centres, self))
        position = torch.cat([self.class_position.expand(clouds, 1, -1), position], dim=1)
        tokens = torch.cat([self.class_token.expand(clouds, 1, -1), tokens], dim=1)
        tapped = {}
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens + position, centres, geometry)
            if number in taps:
                tapped[number] = self.norm(tokens)
        return [tapped[number] for number in taps]

    def forward_features(
        self,
        x: Tensor | None,
        pos: Tensor,
        batch: Tensor | None = None,
        grouped: tuple[Tensor, Tensor] | None = None,
        taps: Sequence[int] | None = None,
    ) -> Tensor:
        tokens, centres = self.patches(x, pos, batch, *([grouped] if grouped else []))
        tapped = self.encode(tokens, centres, taps)
        return torch.stack(tapped) if taps else tapped[0]

    def forward(
        self,
        x: Tensor | None,
        pos: Tensor,
        batch: Tensor | None = None,
        grouped: tuple[Tensor, Tensor] | None = None,
        taps: Sequence[int] | None = None,
    ) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, batch, grouped, taps))
