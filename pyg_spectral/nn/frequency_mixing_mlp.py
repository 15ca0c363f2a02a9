"""STS-Mixer's exchange between bands."""

import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.layer import Layer, lazy_widths
from pyg_spectral.nn.linear import Linear


class FrequencyMixingMLP(Layer):
    r"""STS-Mixer's FM-MLP (Eq. 10), over the concatenated bands.

    .. math::
        \mathbf{X}' = \mathbf{X} +
        \mathbf{W}_2\, \textrm{GELU}(\mathbf{W}_1 \textrm{LN}(\mathbf{X}))

    Args:
        channels (int): One band's width.
        num_bands (int): The number of bands. (default: :obj:`3`)
        expand (int): The hidden width, in multiples of the input's. (default: :obj:`2`)
        mix (bool): If :obj:`False`, one smaller MLP treats each band alone. (default: :obj:`True`)

    Shapes:
        - **input:** features :math:`(N, \textrm{bands} \cdot C)`
        - **output:** features :math:`(N, \textrm{bands} \cdot C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import FrequencyMixingMLP
        >>> FrequencyMixingMLP(16, num_bands=3)(torch.randn(50, 48)).shape
        torch.Size([50, 48])
    """

    @lazy_widths(channels=lambda shape, own: shape("norm.weight")[0] // own.bands_at_once)
    def __init__(
        self, channels: int, num_bands: int = 3, expand: int = 2, mix: bool = True
    ) -> None:
        super().__init__()
        self.channels, self.num_bands = channels, num_bands
        self.in_channels = self.out_channels = num_bands * channels
        self.bands_at_once = num_bands if mix else 1
        self.width = self.bands_at_once * channels
        self.norm = nn.LayerNorm(self.width)
        self.lin_in = Linear(self.width, expand * self.width)
        self.lin_out = Linear(expand * self.width, self.width)

    def forward(self, x: Tensor) -> Tensor:
        self.settle_widths(channels=x.size(-1) // self.num_bands)
        hidden = self.lin_in(self.norm(x.unflatten(-1, (-1, self.width))))
        return x + self.lin_out(F.gelu(hidden)).flatten(-2)
