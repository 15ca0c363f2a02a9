"""A ``Conv1d`` along the tokens."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral.nn.layer import is_plain
from pyg_spectral.ops.conv import token_conv
from pyg_spectral.ops.dispatch import has_kernel


def convolve(conv: Any, x: Tensor, padding: tuple[int, int] = (0, 0), silu: bool = False) -> Tensor:
    """Calls ``conv`` on ``[batch, length, channels]``, after ``padding`` that keeps the length.

    The result may have its channels split into the convolution's groups.
    """
    if has_kernel(x) and is_plain(conv, nn.Conv1d) and conv.bias is not None:
        taps, own = conv.kernel_size[0], conv.padding[0]
        centred = (taps - 1) // 2 - padding[0] == taps // 2 - padding[1] == own
        if centred and conv.stride == conv.dilation == (1,) and conv.padding_mode == "zeros":
            return token_conv(x, conv.weight, conv.bias, silu)
    out = conv(F.pad(x.mT, padding))
    return (F.silu(out) if silu else out).mT
