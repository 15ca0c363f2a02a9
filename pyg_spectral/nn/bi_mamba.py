"""SM3D's two-branch Mamba mixer."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from pyg_spectral.nn.layer import Layer, is_plain, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.sequence_conv import convolve
from pyg_spectral.ops.dispatch import for_kernels, has_kernel, precise, readable
from pyg_spectral.ops.linear import linear
from pyg_spectral.ops.scan import selective_scan


class SelectiveSSM(nn.Module):
    """One branch: a short convolution that is not causal, SiLU, and the gated selective scan."""

    def __init__(self, channels: int, state_size: int, rank: int, kernel_size: int) -> None:
        super().__init__()
        self.sizes = [rank, state_size, state_size]
        self.padding = (kernel_size - 1) // 2, kernel_size // 2
        self.conv = nn.Conv1d(channels, channels, kernel_size, groups=channels)
        self.lin_select = Linear(channels, sum(self.sizes), bias=False)
        self.lin_step = Linear(rank, channels)
        self.log_rates = nn.Parameter(torch.empty(channels, state_size))
        self.skip = nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self.conv)
        reset(self.lin_select)
        self.reset_dynamics()

    @torch.no_grad()
    def reset_dynamics(self) -> None:
        """Mamba's start: decay rates 1 to N, and step sizes log-uniform from 0.001 to 0.1."""
        rank, state_size, _ = self.sizes
        self.lin_step.weight.uniform_(-(rank**-0.5), rank**-0.5)
        self.lin_step.bias.uniform_(math.log(0.001), math.log(0.1)).exp_().expm1_().log_()
        self.log_rates.copy_(torch.arange(1, state_size + 1).log())
        self.skip.fill_(1)

    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        u = convolve(self.conv, x, self.padding, silu=True).flatten(2)
        # Where the kernels take float32, products this narrow do not repay casts around them.
        widened = has_kernel(u) and u.dtype == self.skip.dtype
        with torch.autocast("cpu", enabled=False) if widened else nullcontext():
            step, B, C = self.lin_select(u).split(self.sizes, dim=2)
            if is_plain(self.lin_step, Linear):  # The scan adds the bias, in full precision.
                delta, bias = linear(step, self.lin_step.weight), self.lin_step.bias
            else:
                delta, bias = self.lin_step(step), None
        A = -precise(self.log_rates).exp()
        return selective_scan(u.mT, delta.mT, A, B.mT, C.mT, self.skip, gate.mT, bias, True).mT


class BiMamba(Layer):
    r"""The bidirectional state space mixer of `Mamba3D <https://arxiv.org/abs/2404.14966>`_, as
    SM3D uses it.

    .. math::
        \mathbf{W}_o (\textrm{SSM}_F(\mathbf{x}) \odot \textrm{SiLU}(\mathbf{z}) +
        \textrm{SSM}_C(\mathbf{z}) \odot \textrm{SiLU}(\mathbf{x}))

    :math:`\mathbf{x}` and :math:`\mathbf{z}` are projections of the input. Both scans run forward:
    the second "direction" reverses the channels, which amounts to swapping the two.

    Args:
        channels (int): The width of the input and the output.
        state_size (int): The state's size for each channel. (default: :obj:`16`)
        expand (int): The branches' width, in multiples of :obj:`channels`. (default: :obj:`2`)
        kernel_size (int): The convolutions' length. (default: :obj:`4`)

    Shapes:
        - **input:** tokens :math:`(B, L, C)`, a function applied to :math:`\mathbf{x}` *(optional)*
        - **output:** tokens :math:`(B, L, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import BiMamba
        >>> BiMamba(16)(torch.randn(2, 50, 16)).shape
        torch.Size([2, 50, 16])
    """

    @lazy_widths(channels=lambda shape, _: shape("lin_x.weight")[1])
    def __init__(
        self, channels: int, state_size: int = 16, expand: int = 2, kernel_size: int = 4
    ) -> None:
        super().__init__()
        self.channels = self.in_channels = self.out_channels = channels
        inner, rank = expand * channels, math.ceil(channels / 16)
        self.lin_x = Linear(channels, inner, bias=False)
        self.lin_z = Linear(channels, inner, bias=False)
        self.ssm_x = SelectiveSSM(inner, state_size, rank, kernel_size)
        self.ssm_z = SelectiveSSM(inner, state_size, rank, kernel_size)
        self.lin_out = Linear(inner, channels, bias=False)

    def forward(self, tokens: Tensor, refine: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        if tokens.dim() != 3:
            raise ValueError(f"Expected tokens [batch, length, channels], got {list(tokens.shape)}")
        self.settle_widths(channels=tokens.size(2))
        x, z = (for_kernels(lin(tokens), readable) for lin in (self.lin_x, self.lin_z))
        if refine is not None:
            x = refine(x)
        return self.lin_out(self.ssm_x(x, z) + self.ssm_z(z, x))
