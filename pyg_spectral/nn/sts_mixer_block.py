"""One block of STS-Mixer."""

from collections.abc import Sequence

from torch import Tensor, nn

from pyg_spectral.nn.frequency_aware_attention import FrequencyAwareAttention
from pyg_spectral.nn.frequency_mixing_mlp import FrequencyMixingMLP
from pyg_spectral.nn.st_attention_conv import STAttentionGeometry


class STSMixerBlock(nn.Module):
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
    """

    def __init__(
        self,
        channels: int,
        num_bands: int = 3,
        heads: int | None = None,
        shared_attention: bool = False,
        mix_bands: bool = True,
    ) -> None:
        super().__init__()
        self.attention = FrequencyAwareAttention(channels, num_bands, heads, shared_attention)
        self.mlp = FrequencyMixingMLP(channels, num_bands, mix=mix_bands)

    def reset_parameters(self) -> None:
        self.attention.reset_parameters()
        self.mlp.reset_parameters()

    def forward(
        self,
        x: Tensor,
        pos_bands: Tensor,
        batch: Tensor | None = None,
        geometry: Sequence[STAttentionGeometry] | None = None,
    ) -> Tensor:
        return self.mlp(self.attention(x, pos_bands, batch, geometry))
