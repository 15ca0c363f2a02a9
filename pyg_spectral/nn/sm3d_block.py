"""One block of SM3D's encoder."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from pyg_spectral.nn.bi_mamba import BiMamba
from pyg_spectral.nn.gsc_conv import GSCConv
from pyg_spectral.nn.scr_eigen_conv import SCREigenConv


class BlockGeometry(NamedTuple):
    pos: Tensor
    batch: Tensor
    gsc: Any
    scr: Any


def _on_patches(
    layer: nn.Module, pos: Tensor, batch: Tensor, shared: Any, tokens: Tensor
) -> Tensor:
    """Runs a graph layer over the patch tokens. The class tokens before them pass unchanged."""
    patches = pos.size(0) // tokens.size(0)
    classes, x = tokens.split([tokens.size(1) - patches, patches], dim=1)
    out = layer(
        x.flatten(0, 1), None, pos, batch, **({} if shared is None else {"geometry": shared})
    )
    return torch.cat([classes, out.view(x.shape).to(tokens.dtype)], dim=1)


class SM3DBlock(nn.Module):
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
    """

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
        self.drop_path = drop_path
        gsc = GSCConv(channels) if gsc is True else gsc
        scr = SCREigenConv(2 * channels, spatial="sequence") if scr is True else scr
        self.gsc_norm = nn.Identity() if gsc is False else nn.LayerNorm(channels)
        self.gsc = gsc if isinstance(gsc, nn.Module) else None
        self.mixer_norm = nn.LayerNorm(channels)
        self.scr = scr if isinstance(scr, nn.Module) else None
        self.mixer = BiMamba(channels, state_size)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def geometry(self, centres: Tensor) -> BlockGeometry:
        """What the graph layers derive from the centres. Blocks of one kind can share it."""
        pos = centres.flatten(0, 1)
        batch = torch.arange(centres.size(0), device=pos.device).repeat_interleave(centres.size(1))
        builders = (getattr(layer, "geometry", None) for layer in (self.gsc, self.scr))
        return BlockGeometry(pos, batch, *(build and build(pos, None, batch) for build in builders))

    def _add(self, tokens: Tensor, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return tokens + branch
        kept = tokens.new_empty(tokens.size(0), 1, 1).bernoulli_(1 - self.drop_path)
        return tokens.addcmul(branch, kept / (1 - self.drop_path))

    def forward(
        self, tokens: Tensor, centres: Tensor, geometry: BlockGeometry | None = None
    ) -> Tensor:
        pos, batch, for_gsc, for_scr = geometry or self.geometry(centres)
        if self.gsc is not None:
            tokens = self._add(
                tokens, _on_patches(self.gsc, pos, batch, for_gsc, self.gsc_norm(tokens))
            )
        refine = None if self.scr is None else partial(_on_patches, self.scr, pos, batch, for_scr)
        return self._add(tokens, self.mixer(self.mixer_norm(tokens), refine))
