"""Tokens from patches of a cloud."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.arguments import check_counts
from pyg_spectral.nn.layer import Layer, for_weights, is_plain, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import BatchNorm, PointMLP, norm_relu
from pyg_spectral.ops.batching import as_points, check_features, check_not_empty, width_of
from pyg_spectral.ops.capture import exportable, indices, uncompiled, unknown_size
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.neighbors import neighbor_table
from pyg_spectral.ops.order import canonical_layout
from pyg_spectral.ops.sampling import farthest_points
from pyg_spectral.ops.segment import add_to_runs, linear_max

_POINTS_AT_ONCE = 4096
_STOCK = Linear, BatchNorm, PointMLP, nn.Sequential, nn.ReLU, nn.Dropout


def _patch_shapes(
    pos: Tensor, batch: Tensor | None, x: Tensor | None, count: int, size: int
) -> list[Tensor]:
    clouds = 1 if batch is None else unknown_size(1)
    return [indices(pos, clouds, count), indices(pos, clouds, count, size)]


@exportable(_patch_shapes)
def _patch_rows(
    pos: Tensor, batch: Tensor | None, x: Tensor | None, count: int, size: int
) -> list[Tensor]:
    """The rows of each cloud's ``count`` centres, and of the ``size`` points nearest to each."""
    (order, ptr, _), (_, host, _) = canonical_layout(pos, batch, x)
    check_not_empty(host)
    pos, clouds = pos.detach().index_select(0, order), ptr.numel() - 1
    counts, on_host = (torch.full_like(offsets[1:], count) for offsets in (ptr, host))
    centres = farthest_points(pos, ptr, counts, host=(host, on_host))
    cloud = torch.arange(clouds, device=pos.device).repeat_interleave(count)
    table = neighbor_table(pos, ptr, pos[centres], cloud, size, longest=int(host.diff().max()))
    table = F.pad(table, (0, size - table.size(1)), value=-1)
    rows = torch.where(table < 0, table[:, :1], table)
    return [order[centres].view(clouds, count), order[rows].view(clouds, count, size)]


class PatchEmbedding(Layer):
    r"""Cuts each cloud into patches around its farthest points, and embeds them with the small
    PointNet of `Point-BERT <https://arxiv.org/abs/2111.14819>`_. The result ignores the points'
    order.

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
          vector :math:`(N)` *(optional)*, what :meth:`group` gave for them, or a part *(optional)*
        - **output:** tokens :math:`(B, P, C)`, and their centres :math:`(B, P, 3)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import PatchEmbedding
        >>> tokens, centres = PatchEmbedding(24, num_patches=16)(None, torch.rand(500, 3))
        >>> tokens.shape
        torch.Size([1, 16, 24])
    """

    @lazy_widths(in_channels=lambda shape, _: max(0, shape("point_mlp.0.weight")[1] - 3))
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
        self.out_channels = channels
        self.point_mlp = PointMLP([3 + in_channels, hidden_channels], bias=True)
        self.lin_point = Linear(hidden_channels, 2 * hidden_channels)
        self.lin_joint = Linear(4 * hidden_channels, 4 * hidden_channels)
        self.norm = BatchNorm(4 * hidden_channels)
        self.lin_out = Linear(4 * hidden_channels, channels)

    @uncompiled
    def group(
        self, x: Tensor | None, pos: Tensor, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The centred patches :math:`(B, P, K, 3 + F)` and their centres :math:`(B, P, 3)`."""
        self.settle_widths(in_channels=width_of(x))
        pos = as_points(pos, dimensions=3)
        check_features(x, pos, self.in_channels)
        centres, rows = _patch_rows(pos, batch, x, self.num_patches, self.patch_size)

        def take(values: Tensor, rows: Tensor) -> Tensor:
            return values.index_select(0, rows.flatten()).view(*rows.shape, values.size(1))

        centres = take(pos, centres)
        patches = for_weights(take(pos, rows) - centres[:, :, None], self)
        if x is not None:
            patches = torch.cat([patches, take(x, rows).to(patches.dtype)], dim=3)
        return patches, centres

    def embed(self, patches: Tensor) -> Tensor:
        """Tokens :math:`(*, C)` from patches :math:`(*, K, 3 + F)`."""
        flat, parts = patches.flatten(0, -3), list(self.modules())[1:]
        linears = self.lin_point, self.lin_joint, self.lin_out
        if not all(is_plain(part, Linear) and part.bias is not None for part in linears):
            tokens = self._embed_plainly(flat)
        elif (
            patches.is_cpu
            and not torch.compiler.is_exporting()
            and all(is_plain(part, *_STOCK) and not part.training for part in parts)
            and all(getattr(part, "running_mean", 0) is not None for part in parts)
        ):
            # With fixed statistics, a few patches at a time stay in the cache.
            chunks = flat.split(max(1, _POINTS_AT_ONCE // flat.size(1)))
            tokens = torch.cat([self._embed(chunk) for chunk in chunks])
        else:
            tokens = self._embed(flat)
        return tokens.view(*patches.shape[:-2], tokens.size(1))

    def _embed_plainly(self, patches: Tensor) -> Tensor:
        local = self.lin_point(self.point_mlp(patches.flatten(0, 1)))
        local = local.unflatten(0, patches.shape[:2])
        summary = local.max(dim=1, keepdim=True).values.expand_as(local)
        joint = self.lin_joint(torch.cat([summary, local], dim=2).flatten(0, 1))
        out = self.lin_out(norm_relu(self.norm, joint))
        return out.unflatten(0, patches.shape[:2]).max(dim=1).values

    def _embed(self, patches: Tensor) -> Tensor:
        points, size = patches.flatten(0, 1), patches.size(1)
        ptr = torch.arange(patches.size(0) + 1, device=points.device) * size
        hidden = self.point_mlp(points)
        weight, bias = self.lin_point.weight, self.lin_point.bias
        summary = linear_max(hidden, weight, ptr) + bias
        # The joint layer sees [summary, point]. Its first half runs once for each patch, and its
        # second half folds into the layer before.
        shared = self.lin_joint(torch.cat([summary, bias.expand_as(summary)], dim=1))
        own = linear(hidden, linear(self.lin_joint.weight[:, len(bias) :], weight.T))
        hidden = norm_relu(self.norm, add_to_runs(own, shared, size))
        return linear_max(hidden, self.lin_out.weight, ptr) + self.lin_out.bias

    def forward(
        self,
        x: Tensor | None,
        pos: Tensor,
        batch: Tensor | None = None,
        grouped: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        patches, centres = grouped or self.group(x, pos, batch)
        return self.embed(patches), centres

    def extra_repr(self) -> str:
        return f"num_patches={self.num_patches}, patch_size={self.patch_size}"
