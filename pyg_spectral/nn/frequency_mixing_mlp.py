"""STS-Mixer's exchange between bands."""

import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.linear import Linear


class FrequencyMixingMLP(nn.Module):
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
    """

    def __init__(
        self, channels: int, num_bands: int = 3, expand: int = 2, mix: bool = True
    ) -> None:
        super().__init__()
        self.width = num_bands * channels if mix else channels
        self.norm = nn.LayerNorm(self.width)
        self.lin_in = Linear(self.width, expand * self.width)
        self.lin_out = Linear(expand * self.width, self.width)

    def reset_parameters(self) -> None:
        for child in self.norm, self.lin_in, self.lin_out:
            child.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.lin_in(self.norm(x.unflatten(-1, (-1, self.width))))
        return x + self.lin_out(F.gelu(hidden)).flatten(-2)
