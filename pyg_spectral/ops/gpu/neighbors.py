"""Nearest-neighbour and ball searches. One warp takes a query through its cloud, tile by tile."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_spectral.ops.cpu import neighbors as cpu
from pyg_spectral.ops.gpu.distance import launch_exact, squared_distances
from pyg_spectral.ops.gpu.runtime import on_host

_TILE = tl.constexpr(256)
# A key is a distance's bits above a place in the cloud, so integer order is the tie rule.
# Keys from this one up lie beyond infinity, and stand for no point.
_NOTHING = tl.constexpr(0x7FFFFFFF << 32)
# The GPU compares about this many pairs while the CPU's tree deals with one point or query.
_PAIRS_PER_POINT = 1 << 16


@triton.jit
def _locate(tensors: tl.tuple, k: tl.tensor, DIMS: tl.constexpr) -> tl.tuple:
    """This program's points, query and table row, then its cloud's first row and size."""
    axes, ptr, queries, clouds, table = tensors
    query = tl.program_id(0).to(tl.int64)
    bounds = ptr + tl.load(clouds + query)
    start = tl.load(bounds)
    size = (tl.load(bounds + 1) - start).to(tl.int32)
    return axes + start, queries + query * DIMS, table + query * k, start, size


@triton.jit(do_not_specialize=["stride", "k"])
def _nearest(
    tensors: tl.tuple, stride: tl.tensor, k: tl.tensor, DIMS: tl.constexpr, SLOTS: tl.constexpr
) -> None:
    """Keeps the k least keys in registers, unsorted: a tile's least replaces the worst in turn."""
    axes, centre, found, start, size = _locate(tensors, k, DIMS)
    slots = tl.arange(0, SLOTS).to(tl.int64)
    kept = tl.where(slots < k, slots + _NOTHING, -1)  # Distinct, so only one is ever the worst.
    worst = tl.max(kept, 0)
    for tile in range(0, size, _TILE):
        places = tile + tl.arange(0, _TILE)
        distances = squared_distances(axes + tile, stride, size - tile, centre, DIMS, _TILE)
        keys = (distances.to(tl.int32, bitcast=True).to(tl.int64) << 32) | places.to(tl.int64)
        keys = tl.where(places < size, keys, _NOTHING + SLOTS)
        least = tl.min(keys, 0)
        while least < worst:
            kept = tl.where(kept == worst, least, kept)
            keys = tl.where(keys == least, _NOTHING + SLOTS, keys)
            least, worst = tl.min(keys, 0), tl.max(kept, 0)
    for i in range(k):
        tl.store(found + (k - 1 - i), start + worst.to(tl.int32), worst < _NOTHING)
        kept = tl.where(kept == worst, -1, kept)
        worst = tl.max(kept, 0)


@triton.jit(do_not_specialize=["stride", "k"])
def _within(
    tensors: tl.tuple, stride: tl.tensor, k: tl.tensor, DIMS: tl.constexpr, bound: tl.tensor
) -> None:
    """Lists hits in index order, and stops when the row is full."""
    axes, centre, found, start, size = _locate(tensors, k, DIMS)
    tile, count = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (tile < size) & (count < k):
        places = tile + tl.arange(0, _TILE)
        distances = squared_distances(axes + tile, stride, size - tile, centre, DIMS, _TILE)
        hits = (places < size) & (distances < bound)
        slots = count + tl.cumsum(hits.to(tl.int32), 0) - 1
        tl.store(found + slots, start + places, hits & (slots < k))
        count += tl.sum(hits.to(tl.int32), 0)
        tile += _TILE


def search(
    pos: Tensor, ptr: Tensor, queries: Tensor, clouds: Tensor, k: int, radius: float | None
) -> Tensor:
    affordable = _PAIRS_PER_POINT * (len(pos) + len(queries))
    if len(pos) * len(queries) > affordable and ptr.diff()[clouds].sum() > affordable:
        return on_host(cpu.search, pos, ptr, queries, clouds, k, radius)
    (rows, dims), table = pos.shape, ptr.new_full((queries.size(0), k), -1)
    tensors = (*(x.contiguous() for x in (pos.T, ptr, queries, clouds)), table)
    if radius is None:
        kernel, limit = _nearest, max(32, triton.next_power_of_2(k))
    else:
        kernel, limit = _within, float(radius * radius)
    launch_exact(kernel, len(table), pos.device, tensors, rows, k, dims, limit)
    return table
