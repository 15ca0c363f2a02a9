"""Attention among all the points of each cloud."""

import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.batching import Padding


def attention(query: Tensor, key: Tensor, value: Tensor, clouds: Padding) -> Tensor:
    """Scaled dot-product attention over ``[points, heads, width]``."""
    mask = clouds.mask()
    padded = (clouds.pad(x).transpose(1, 2) for x in (query, key, value))
    out = F.scaled_dot_product_attention(*padded, None if mask is None else mask[:, None, None])
    return clouds.unpad(out.transpose(1, 2))
