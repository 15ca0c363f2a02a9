"""One block of STS-Mixer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pyg_spectral.nn.frequency_aware_attention import FrequencyAwareAttention
from pyg_spectral.nn.frequency_mixing_mlp import FrequencyMixingMLP
from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.ops.clouds import Clouds


class STSMixerBlock(Layer):
    r""":class:`FrequencyAwareAttention`, then :class:`FrequencyMixingMLP`.

    Args:
        channels (int): One band's width.
        num_bands (int): The number of bands. (default: :obj:`3`)
        heads (int, optional): See :class:`STAttentionConv`.
        shared_attention (bool): Give all bands the same attention. (default: :obj:`False`)
        mix_bands (bool): Let the MLP see all bands at once. (default: :obj:`True`)

    Shapes:
        - **input:** features :math:`(N, \textrm{bands} \cdot C)`, coordinates
          :math:`(N, \textrm{bands}, 3)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, \textrm{bands} \cdot C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import STSMixerBlock
        >>> x, pos_bands = torch.randn(50, 48), torch.rand(50, 3, 3)
        >>> STSMixerBlock(16, num_bands=3)(x, pos_bands).shape
        torch.Size([50, 48])
    """

    @lazy_widths(channels=lambda shape, _: shape("attention.norms.0.weight")[0])
    def __init__(
        self,
        channels: int,
        num_bands: int = 3,
        heads: int | None = None,
        shared_attention: bool = False,
        mix_bands: bool = True,
    ) -> None:
        super().__init__()
        self.channels, self.num_bands = channels, num_bands
        self.in_channels = self.out_channels = num_bands * channels
        self.attention = FrequencyAwareAttention(channels, num_bands, heads, shared_attention)
        self.mlp = FrequencyMixingMLP(channels, num_bands, mix=mix_bands)

    def geometry(self, pos_bands: Tensor, batch: Tensor | Clouds | None = None) -> list[Any] | None:
        """What the attention derives from the coordinates. Blocks can share it."""
        build = getattr(self.attention, "geometry", None)
        return build and build(pos_bands, batch)

    def forward(
        self,
        x: Tensor,
        pos_bands: Tensor,
        batch: Tensor | None = None,
        geometry: Sequence[Any] | None = None,
    ) -> Tensor:
        self.settle_widths(channels=x.size(-1) // self.num_bands)
        return self.mlp(self.attention(x, pos_bands, batch, geometry))
