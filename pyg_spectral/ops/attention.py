"""Attention among all the points of each cloud."""

import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.batching import Padding, counts_to_ptr
from pyg_spectral.ops.cpu import attention as cpu
from pyg_spectral.ops.dispatch import has_kernel, readable, register_differentiable, working_dtype

_attend = register_differentiable("attention", cpu.attend, cpu.attend_backward, cpu.outputs, 2)


def displacement_attention(qkv: Tensor, shift: Tensor, clouds: Padding) -> Tensor:
    """Attention over the values ``v_j + shift_j - shift_i``, for ``[points, 3, heads, width]``.

    The weights sum to one, so the query's own shift can be taken off afterwards.
    """
    if has_kernel(qkv):
        shift, ptr = shift.to(working_dtype(qkv)), counts_to_ptr(clouds.sizes)
        return _attend(readable(qkv), shift, ptr).to(qkv.dtype)
    (query, key, value), shift, mask = qkv.unbind(1), shift[:, None], clouds.mask()
    query, key, value = (clouds.pad(x).transpose(1, 2) for x in (query, key, value + shift))
    out = F.scaled_dot_product_attention(
        query, key, value, None if mask is None else mask[:, None, None]
    )
    return clouds.unpad(out.transpose(1, 2)) - shift
