"""One block of SM3D's encoder."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pyg_spectral.nn.bi_mamba import BiMamba
from pyg_spectral.nn.gsc_conv import GSCConv
from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.nn.scr_eigen_conv import SCREigenConv
from pyg_spectral.nn.sharing import Provenance, geometry_for, if_it_fits
from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.capture import uncompiled
from pyg_spectral.ops.clouds import Clouds


class BlockGeometry(NamedTuple):
    pos: Tensor
    batch: Any
    gsc: Any
    scr: Any
    made_from: Provenance


def _on_patches(
    layer: nn.Module, patches: int, pos: Tensor, batch: Tensor, shared: Any, tokens: Tensor
) -> Tensor:
    """Runs a graph layer over the patch tokens. The class tokens before them pass unchanged."""
    classes, x = tokens.split([tokens.size(1) - patches, patches], dim=1)
    out = layer(x.flatten(0, 1), None, pos, batch, **if_it_fits(layer, shared))
    return torch.cat([classes, out.view(x.shape).to(tokens.dtype)], dim=1)


class SM3DBlock(Layer):
    r"""SM3D's encoder block (Eq. 4 and 5).

    .. math::
        \hat{\mathbf{S}} &= \mathbf{S} + \textrm{GSC}(\textrm{LN}(\mathbf{S})) \\
        \mathbf{S}' &= \hat{\mathbf{S}} + \textrm{BiMamba}(\textrm{LN}(\hat{\mathbf{S}}))

    SCR refines the mixer's first branch, at twice the block's width.

    Args:
        channels (int): The tokens' width.
        gsc (bool or torch.nn.Module): :obj:`True` for a :class:`GSCConv`, :obj:`False` for none,
            or any layer called as :obj:`layer(x, None, pos, batch)`. (default: :obj:`True`)
        scr (bool or torch.nn.Module): Likewise, with :obj:`True` for a :class:`SCREigenConv`.
            (default: :obj:`True`)
        state_size (int): The scans' state size. (default: :obj:`16`)
        drop_path (float): How often training drops a branch. (default: :obj:`0.0`)

    Shapes:
        - **input:** tokens :math:`(B, L, C)`, and centres :math:`(B, P, 3)` of the last :math:`P`
        - **output:** tokens :math:`(B, L, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import SM3DBlock
        >>> SM3DBlock(12)(torch.randn(2, 17, 12), torch.rand(2, 16, 3)).shape
        torch.Size([2, 17, 12])
    """

    @lazy_widths(channels=lambda shape, _: shape("mixer_norm.weight")[0])
    def __init__(
        self,
        channels: int,
        gsc: bool | nn.Module = True,
        scr: bool | nn.Module = True,
        state_size: int = 16,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        if not 0 <= drop_path < 1:
            raise ValueError(f"'drop_path' must lie in [0, 1), got {drop_path}")
        self.channels = self.in_channels = self.out_channels = channels
        self.drop_path = drop_path
        gsc = GSCConv(channels) if gsc is True else gsc
        scr = SCREigenConv(2 * channels, spatial="sequence") if scr is True else scr
        self.gsc_norm = nn.Identity() if gsc is False else nn.LayerNorm(channels)
        self.gsc = gsc if isinstance(gsc, nn.Module) else None
        self.mixer_norm = nn.LayerNorm(channels)
        self.scr = scr if isinstance(scr, nn.Module) else None
        self.mixer = BiMamba(channels, state_size)

    @uncompiled
    def geometry(self, centres: Tensor) -> BlockGeometry:
        """What the graph layers derive from the centres. Blocks of one kind can share it."""
        pos, graph_layers = centres.flatten(0, 1), (self.gsc, self.scr)
        if graph_layers != (None, None):
            check_points(pos, "centres")
        clouds = Clouds.equal(centres.size(0), centres.size(1), pos.device)
        gsc, scr = (geometry_for(layer, pos, clouds) for layer in graph_layers)
        return BlockGeometry(pos, clouds.vector, gsc, scr, Provenance.of((), centres=centres))

    def _add(self, tokens: Tensor, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return tokens + branch
        kept = tokens.new_empty(tokens.size(0), 1, 1).bernoulli_(1 - self.drop_path)
        return tokens.addcmul(branch, kept / (1 - self.drop_path))

    def forward(
        self, tokens: Tensor, centres: Tensor, geometry: BlockGeometry | None = None
    ) -> Tensor:
        self.settle_widths(channels=tokens.size(-1))
        if geometry is None:
            geometry = self.geometry(centres)
        elif isinstance(geometry, BlockGeometry):
            geometry.made_from.check(centres=centres)
        else:
            raise ValueError("'geometry' was not made by an SM3DBlock")
        patches = centres.size(1), geometry.pos, geometry.batch
        if self.gsc is not None:
            branch = _on_patches(self.gsc, *patches, geometry.gsc, self.gsc_norm(tokens))
            tokens = self._add(tokens, branch)
        refine = None
        if self.scr is not None:
            refine = partial(_on_patches, self.scr, *patches, geometry.scr)
        return self._add(tokens, self.mixer(self.mixer_norm(tokens), refine))
