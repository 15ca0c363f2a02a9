"""SM3D for parts and scenes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.models.base import Model
from pyg_spectral.models.sm3d_encoder import SM3DEncoder
from pyg_spectral.nn import EdgeRefinement, FeaturePropagation, PointMLP
from pyg_spectral.ops.batching import as_points, check_index
from pyg_spectral.ops.capture import refuse_export
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.neighbors import knn_interpolate
from pyg_spectral.ops.order import canonical_layout, invert
from pyg_spectral.ops.sampling import farthest_points


def _ragged(x: Tensor, pos: Tensor) -> tuple[Tensor, Tensor, Clouds]:
    return x.flatten(0, 1), pos.flatten(0, 1), Clouds.equal(pos.size(0), pos.size(1), pos.device)


class _Level(nn.Module):
    """Carries a block's tokens to more points, and refines them from the level below."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        edge_channels = 4 * math.ceil(channels / 3)
        self.propagate = FeaturePropagation(channels, 3, [hidden_channels, channels])
        self.from_coarse = EdgeRefinement(channels, edge_channels)
        self.within = EdgeRefinement(edge_channels, channels)

    def forward(
        self, tap: Tensor, centres: Tensor, coarse: Tensor, coarse_pos: Tensor, pos: Tensor
    ) -> Tensor:
        x = self.propagate(*_ragged(tap, centres), *_ragged(pos.to(tap.dtype), pos))
        x = self.from_coarse(x.unflatten(0, pos.shape[:2]), pos, coarse, coarse_pos)
        return self.within(x, pos, x, pos)


class SM3DSegmenter(Model):
    r"""Labels every point with an :class:`SM3DEncoder` and the decoder of
    `Point-BERT <https://arxiv.org/abs/2111.14819>`_.

    The decoder reads the first block and those that end each third of the encoder.

    Args:
        num_classes (int): The number of part or scene labels.
        variant (str): :obj:`"L"` or :obj:`"C"`. (default: :obj:`"L"`)
        num_categories (int): The object categories that :obj:`category` may name; without it
            the model is told of none. (default: :obj:`16`)
        level_points (Sequence[int]): The sizes of the decoder's two levels.
            (default: :obj:`(256, 512)`)
        decoder_expand (int): The decoder's hidden width, in multiples of the encoder's.
            (default: :obj:`4`)
        head_channels (int): The head's hidden width. (default: :obj:`128`)
        dropout (float): The head's dropout rate. (default: :obj:`0.5`)
        **encoder (optional): Arguments of :class:`SM3DEncoder`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*, categories :math:`(B)` *(optional)*
        - **output:** logits :math:`(N, \textrm{classes})`

    Example:
        >>> import torch
        >>> from pyg_spectral.models import SM3DSegmenter
        >>> model = SM3DSegmenter(5, channels=24, depth=2, num_patches=16).eval()
        >>> model(None, torch.rand(600, 3)).shape
        torch.Size([600, 5])
    """

    def __init__(
        self,
        num_classes: int,
        variant: str = "L",
        num_categories: int = 16,
        level_points: Sequence[int] = (256, 512),
        decoder_expand: int = 4,
        head_channels: int = 128,
        dropout: float = 0.5,
        **encoder: Any,
    ) -> None:
        super().__init__()
        if len(level_points) != 2:
            raise ValueError(f"'level_points' must give two sizes, got {level_points}")
        for size in level_points:
            check_counts(level_points=size)
        self.encoder = SM3DEncoder(variant, **encoder)
        self.num_categories, self.level_points = num_categories, tuple(level_points)
        depth, channels = len(self.encoder.blocks), self.encoder.channels
        self.taps = [1, math.ceil(depth / 3), math.ceil(2 * depth / 3), depth]
        self.levels = nn.ModuleList(_Level(channels, decoder_expand * channels) for _ in range(2))
        features = self.encoder.patches.in_channels
        skip = -1 if features == -1 else channels + 3 + features + num_categories
        self.to_points = FeaturePropagation(channels, skip, [decoder_expand * channels, channels])
        self.num_features, self.head_hidden_size = channels, head_channels
        self.head = nn.Sequential(
            PointMLP([channels, head_channels], True, dropout), self.new_classifier(num_classes)
        )

    def _one_hot(self, category: Tensor | None, clouds: int, like: Tensor) -> Tensor:
        if category is None:
            return like.new_zeros(clouds, self.num_categories)
        category = check_index(category.flatten(), clouds, "category")
        if ((category < 0) | (category >= self.num_categories)).any():
            raise ValueError(f"'category' must lie in [0, {self.num_categories})")
        return F.one_hot(category, self.num_categories).to(like)

    def forward_features(
        self,
        x: Tensor | None,
        pos: Tensor,
        batch: Tensor | None = None,
        category: Tensor | None = None,
    ) -> Tensor:
        """One vector :math:`(N, C)` for each point, which :obj:`head` turns into logits."""
        refuse_export("SM3DSegmenter")
        _, centres = grouped = self.encoder.patches.group(x, pos, batch)
        first, *taps, coarse = self.encoder(x, pos, batch, grouped, self.taps)[:, :, 1:]
        (order, ptr, _), (_, host, _) = canonical_layout(pos, batch, x)
        pos, clouds = as_points(pos)[order], Clouds(ptr, host, len(order))
        counts, on_host = (torch.full_like(p[1:], max(self.level_points)) for p in (ptr, host))
        sampled = farthest_points(pos, ptr, counts, host=(host, on_host))
        sampled, coarse_pos = pos[sampled].view(len(counts), -1, 3), centres
        for level, tap, size in zip(self.levels, reversed(taps), self.level_points, strict=True):
            coarse = level(tap, centres, coarse, coarse_pos, sampled[:, :size])
            coarse_pos = sampled[:, :size]

        first, centres, centre_clouds = _ragged(first, centres)
        skip = [knn_interpolate(first, centres, pos, centre_clouds, clouds, eps=1e-8), pos]
        skip.append(self._one_hot(category, len(counts), first)[clouds.batch()])
        if x is not None:
            skip.append(x[order])
        joined = torch.cat([part.to(first.dtype) for part in skip], dim=1)
        out = self.to_points(*_ragged(coarse, coarse_pos), joined, pos, clouds)
        return out.index_select(0, invert(order))

    def forward(
        self,
        x: Tensor | None,
        pos: Tensor,
        batch: Tensor | None = None,
        category: Tensor | None = None,
    ) -> Tensor:
        return self.forward_head(self.forward_features(x, pos, batch, category))
