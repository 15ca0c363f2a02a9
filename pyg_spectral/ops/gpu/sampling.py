"""Farthest point sampling, a program for each cloud. A chosen point's gap becomes -1."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_spectral.ops.cpu import sampling as cpu
from pyg_spectral.ops.gpu.distance import launch_exact, squared_distances
from pyg_spectral.ops.gpu.runtime import on_host

_SMALLEST_TILE, _LARGEST_TILE = 256, 2048
_POINTS_PER_WARP = 128
# A cloud has one multiprocessor, which reads all of it for each sample.
_LARGEST_CLOUD = 1 << 15


@triton.jit
def _narrow(
    gaps: tl.tensor, tile: tl.tensor, chosen: tl.tensor, cloud: tl.tuple, DIMS: tl.constexpr
) -> tl.tuple:
    """A tile's gaps once ``chosen`` is taken, then the widest and the first row that has it."""
    pos, axes, stride, stop = cloud
    count, centre = (stop - tile).to(tl.int32), pos + chosen * DIMS
    distances = squared_distances(axes + tile, stride, count, centre, DIMS, gaps.shape[0])
    taken = tl.arange(0, gaps.shape[0]) == (chosen - tile).to(tl.int32)
    gaps = tl.where(taken, -1.0, tl.minimum(gaps, distances))
    widest, place = tl.max(gaps, 0, return_indices=True, return_indices_tie_break_left=True)
    return gaps, widest, tile + place


@triton.jit(do_not_specialize=["stride"])
def _sample(tensors: tl.tuple, stride: tl.tensor, DIMS: tl.constexpr, TILE: tl.constexpr) -> None:
    """The first tile's gaps stay in registers; those of any further tiles go through memory."""
    pos, axes, ptr, out_ptr, first, far_gaps, out = tensors
    i, lanes = tl.program_id(0), tl.arange(0, TILE)
    start, stop, chosen = tl.load(ptr + i), tl.load(ptr + i + 1), tl.load(first + i)
    cloud = (pos, axes, stride, stop)
    near = tl.where(lanes < (stop - start).to(tl.int32), float("inf"), -1.0)
    for at in range(tl.load(out_ptr + i), tl.load(out_ptr + i + 1)):
        tl.store(out + at, chosen)
        near, widest, farthest = _narrow(near, start, chosen, cloud, DIMS)
        for tile in range(start + TILE, stop, TILE):
            stored, real = far_gaps + tile + lanes, lanes < (stop - tile).to(tl.int32)
            far, wide, row = _narrow(tl.load(stored, real, -1.0), tile, chosen, cloud, DIMS)
            tl.store(stored, far, real)
            farthest = tl.where(wide > widest, row, farthest)
            widest = tl.maximum(widest, wide)
        chosen = farthest
        # The thread that reads a gap in the next round need not be the one that wrote it.
        tl.debug_barrier()


def sample(pos: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, total: int) -> Tensor:
    if len(pos) > _LARGEST_CLOUD and ptr.diff().max() > _LARGEST_CLOUD:
        return on_host(cpu.sample, pos, ptr, out_ptr, first, total)
    (rows, dims), clouds, out = pos.shape, ptr.numel() - 1, ptr.new_empty(total)
    # Any tile is correct, so the mean size serves, which the host knows without waiting.
    tile = min(max(triton.next_power_of_2(rows // clouds), _SMALLEST_TILE), _LARGEST_TILE)
    inputs = (x.contiguous() for x in (pos, pos.T, ptr, out_ptr, first))
    tensors = (*inputs, pos.new_full((rows,), torch.inf), out)
    launch_exact(
        _sample, clouds, pos.device, tensors, rows, dims, tile, warps=tile // _POINTS_PER_WARP
    )
    return out
