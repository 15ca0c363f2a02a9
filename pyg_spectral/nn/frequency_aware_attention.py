"""STS-Mixer's attention within each band."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from pyg_spectral.nn.st_attention_conv import STAttentionConv, STAttentionGeometry
from pyg_spectral.ops.batching import check_features


class FrequencyAwareAttention(nn.Module):
    r"""STS-Mixer's FA-Attention (Eq. 9): each band attends over its own coordinates.

    .. math::
        \mathbf{X}'_b = \mathbf{X}_b +
        \textrm{STAttention}_b(\textrm{LN}(\mathbf{X}_b), \mathbf{P}_b)

    Args:
        channels (int): One band's width.
        num_bands (int): The number of bands. (default: :obj:`3`)
        heads (int, optional): See :class:`STAttentionConv`.
        shared (bool): Give all bands the same weights. (default: :obj:`False`)

    Shapes:
        - **input:** features :math:`(N, \textrm{bands} \cdot C)`, coordinates
          :math:`(N, \textrm{bands}, 3)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, \textrm{bands} \cdot C)`
    """

    def __init__(
        self, channels: int, num_bands: int = 3, heads: int | None = None, shared: bool = False
    ) -> None:
        super().__init__()
        self.channels, self.num_bands = channels, num_bands
        copies = range(1 if shared else num_bands)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in copies)
        self.attentions = nn.ModuleList(STAttentionConv(channels, heads) for _ in copies)

    def reset_parameters(self) -> None:
        reset(self.norms)
        reset(self.attentions)

    def geometry(self, pos_bands: Tensor, batch: Tensor | None = None) -> list[STAttentionGeometry]:
        if pos_bands.dim() != 3 or pos_bands.size(1) != self.num_bands:
            raise ValueError(
                f"'pos_bands' must have shape [points, {self.num_bands}, 3], "
                f"got {list(pos_bands.shape)}"
            )
        first = cast(STAttentionConv, self.attentions[0])
        return [first.geometry(pos, None, batch) for pos in pos_bands.unbind(1)]

    def forward(
        self,
        x: Tensor,
        pos_bands: Tensor,
        batch: Tensor | None = None,
        geometry: Sequence[STAttentionGeometry] | None = None,
    ) -> Tensor:
        check_features(x, pos_bands, self.num_bands * self.channels)
        geometry = geometry or self.geometry(pos_bands, batch)
        updates = []
        for band, features in enumerate(x.split(self.channels, dim=1)):
            own = band % len(self.attentions)
            normed = self.norms[own](features)
            updates.append(
                self.attentions[own](normed, None, pos_bands[:, band], batch, geometry[band])
            )
        return x + torch.cat(updates, dim=1)
