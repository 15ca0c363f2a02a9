"""Squared distances that equal the CPU's bit for bit."""

from functools import partial

import triton
import triton.language as tl

from pyg_spectral.ops.gpu.runtime import launch

# A fused multiply-add rounds once where the CPU rounds twice, which would break ties differently.
launch_exact = partial(launch, fuse=False)


@triton.jit
def squared_distances(
    axes: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    centre: tl.tensor,
    DIMS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """From ``centre`` to ``count`` points from ``axes`` on, with coordinates ``stride`` apart."""
    lanes, total = tl.arange(0, TILE), tl.zeros((TILE,), tl.float32)
    for axis in range(DIMS):
        coordinates = tl.load(axes + axis * stride.to(tl.int64) + lanes, lanes < count, 0.0)
        offset = coordinates - tl.load(centre + axis)
        total += offset * offset
    return total
