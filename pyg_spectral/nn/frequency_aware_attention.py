"""STS-Mixer's attention within each band."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.nn.sharing import geometry_for, if_it_fits
from pyg_spectral.nn.st_attention_conv import STAttentionConv
from pyg_spectral.ops.batching import check_features
from pyg_spectral.ops.clouds import Clouds, checked_clouds


class FrequencyAwareAttention(Layer):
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

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import FrequencyAwareAttention
        >>> x, pos_bands = torch.randn(50, 48), torch.rand(50, 3, 3)
        >>> FrequencyAwareAttention(16, num_bands=3)(x, pos_bands).shape
        torch.Size([50, 48])
    """

    @lazy_widths(channels=lambda shape, _: shape("norms.0.weight")[0])
    def __init__(
        self, channels: int, num_bands: int = 3, heads: int | None = None, shared: bool = False
    ) -> None:
        super().__init__()
        self.channels, self.num_bands = channels, num_bands
        self.in_channels = self.out_channels = num_bands * channels
        copies = range(1 if shared else num_bands)
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in copies)
        self.attentions = nn.ModuleList(STAttentionConv(channels, heads) for _ in copies)

    def geometry(self, pos_bands: Tensor, batch: Tensor | Clouds | None = None) -> list[Any]:
        """What each band's attention derives from the coordinates. Layers can share it."""
        if pos_bands.dim() != 3 or pos_bands.size(1) != self.num_bands:
            raise ValueError(
                f"'pos_bands' must have shape [points, {self.num_bands}, 3], "
                f"got {list(pos_bands.shape)}"
            )
        clouds = checked_clouds(pos_bands.flatten(1), batch)[1]
        return [geometry_for(self.attentions[0], pos, clouds) for pos in pos_bands.unbind(1)]

    def forward(
        self,
        x: Tensor,
        pos_bands: Tensor,
        batch: Tensor | None = None,
        geometry: Sequence[Any] | None = None,
    ) -> Tensor:
        self.settle_widths(channels=x.size(-1) // self.num_bands)
        check_features(x, pos_bands, self.num_bands * self.channels)
        geometry = geometry or self.geometry(pos_bands, batch)
        if len(geometry) != self.num_bands:
            raise ValueError(f"'geometry' was made for {len(geometry)} bands, not {self.num_bands}")
        updates = []
        for band, features in enumerate(x.split(self.channels, dim=1)):
            own = band % len(self.attentions)
            attention, normed = self.attentions[own], self.norms[own](features)
            shared = if_it_fits(attention, geometry[band])
            updates.append(attention(normed, None, pos_bands[:, band], batch, **shared))
        return x + torch.cat(updates, dim=1)
