"""Tokens from patches of a cloud."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import NormReLU, PointMLP
from pyg_spectral.ops.batching import check_features, check_not_empty, check_points
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.neighbors import neighbor_table
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.ops.sampling import farthest_points
from pyg_spectral.ops.segment import linear_max

_POINTS_AT_ONCE = 4096


class PatchEmbedding(nn.Module):
    r"""Cuts each cloud into patches around its farthest points, and embeds them with the small
    PointNet of *Point-BERT*. The result ignores the points' order.

    A cloud with too few points repeats them, so every cloud gives the same number of tokens.

    Args:
        channels (int): The tokens' width. (default: :obj:`384`)
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
            (default: :obj:`0`)
        num_patches (int): Patches in each cloud. (default: :obj:`128`)
        patch_size (int): Points in each patch. (default: :obj:`32`)
        hidden_channels (int): The first layer's width; the next have twice and four times that.
            (default: :obj:`128`)

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, coordinates :math:`(N, 3)`, batch
          vector :math:`(N)` *(optional)*
        - **output:** tokens :math:`(B, P, C)`, and their centres :math:`(B, P, 3)`
    """

    def __init__(
        self,
        channels: int = 384,
        in_channels: int = 0,
        num_patches: int = 128,
        patch_size: int = 32,
        hidden_channels: int = 128,
    ) -> None:
        super().__init__()
        check_counts(channels=channels, num_patches=num_patches, patch_size=patch_size)
        self.in_channels, self.num_patches, self.patch_size = in_channels, num_patches, patch_size
        self.point_mlp = PointMLP([3 + in_channels, hidden_channels], bias=True)
        self.lin_point = Linear(hidden_channels, 2 * hidden_channels)
        self.lin_joint = Linear(4 * hidden_channels, 4 * hidden_channels)
        self.norm = NormReLU(4 * hidden_channels)
        self.lin_out = Linear(4 * hidden_channels, channels)

    def reset_parameters(self) -> None:
        for child in self.point_mlp, self.lin_point, self.lin_joint, self.norm, self.lin_out:
            child.reset_parameters()

    @torch.compiler.disable
    def group(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The centred patches :math:`(B, P, K, 3 + F)` and their centres :math:`(B, P, 3)`."""
        pos = check_points(pos, dimensions=3)
        check_features(x, pos, self.in_channels)
        order, ptr, _ = canonical_frames(pos, batch, x)
        check_not_empty(ptr)
        pos, clouds = pos.index_select(0, order), ptr.numel() - 1
        centres = pos[farthest_points(pos, ptr, torch.full_like(ptr[1:], self.num_patches))]
        cloud = torch.arange(clouds, device=pos.device).repeat_interleave(self.num_patches)
        table = neighbor_table(pos, ptr, centres, cloud, self.patch_size)
        table = F.pad(table, (0, self.patch_size - table.size(1)), value=-1)
        rows = torch.where(table < 0, table[:, :1], table).flatten()
        shape, dtype = (clouds, self.num_patches, self.patch_size, -1), self.lin_out.weight.dtype
        centres = centres.view(clouds, self.num_patches, 3)
        patches = (pos.index_select(0, rows).view(shape) - centres[:, :, None]).to(dtype)
        if x is not None:
            patches = torch.cat(
                [patches, x.index_select(0, order[rows]).view(shape).to(dtype)], dim=3
            )
        return patches, centres

    def embed(self, patches: Tensor) -> Tensor:
        """Tokens :math:`(*, C)` from patches :math:`(*, K, 3 + F)`."""
        flat = patches.flatten(0, -3)
        if self.training or not patches.is_cpu:
            return self._embed(flat).unflatten(0, patches.shape[:-2])
        # With fixed statistics, a few patches at a time stay in the cache.
        parts = flat.split(max(1, _POINTS_AT_ONCE // flat.size(1)))
        return torch.cat([self._embed(part) for part in parts]).unflatten(0, patches.shape[:-2])

    def _embed(self, patches: Tensor) -> Tensor:
        points, size = patches.flatten(0, 1), patches.size(1)
        ptr = torch.arange(0, points.size(0) + 1, size, device=points.device)
        hidden = self.point_mlp(points)
        weight, bias = self.lin_point.weight, self.lin_point.bias
        summary = linear_max(hidden, weight, ptr) + bias
        # The joint layer sees [summary, point]. Its first half runs once for each patch, and its
        # second half folds into the layer before.
        shared = self.lin_joint(torch.cat([summary, bias.expand_as(summary)], dim=1))
        own = linear(hidden, self.lin_joint.weight[:, len(bias) :] @ weight)
        hidden = self.norm((own.unflatten(0, (-1, size)) + shared[:, None]).flatten(0, 1))
        return linear_max(hidden, self.lin_out.weight, ptr) + self.lin_out.bias

    def forward(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        patches, centres = self.group(x, pos, batch)
        return self.embed(patches), centres

    def extra_repr(self) -> str:
        return f"num_patches={self.num_patches}, patch_size={self.patch_size}"
