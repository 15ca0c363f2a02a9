"""An order of points that does not depend on the order in which they came."""

import torch
from torch import Tensor

from pyg_spectral.ops.batching import Frames, as_points, ptr_to_batch
from pyg_spectral.ops.capture import exportable, indices
from pyg_spectral.ops.clouds import checked_frames
from pyg_spectral.ops.cpu import sort as cpu
from pyg_spectral.ops.dispatch import has_kernel, register

_lexsort = register("lexsort", cpu.lexsort, lambda keys, ptr: ptr.new_empty(keys.size(0)))


def _lexsort_reference(keys: Tensor, ptr: Tensor) -> Tensor:
    order = torch.arange(keys.size(0), device=keys.device)
    for column in (*reversed(keys.unbind(1)), ptr_to_batch(ptr, keys.size(0))):
        order = order[column[order].argsort(stable=True)]
    return order


def _scramble(rank: Tensor) -> Tensor:
    """A one-to-one hash of 31-bit integers."""
    for multiplier in 0x2C9277B5, 0x5F356495, 0x41C64E6D:
        rank = (rank * multiplier + 0x3C6EF35F) & 0x7FFFFFFF
        rank = rank ^ (rank >> 15)
    return rank


def _shuffle(ptr: Tensor, host: Tensor, rows: int) -> Tensor:
    """A fixed permutation of each cloud's rows, which depends on its size alone."""
    size = rows // (ptr.numel() - 1)
    if (host.diff() == size).all():
        shared = _scramble(torch.arange(size, device=ptr.device)).argsort()
        return (ptr[:-1, None] + shared).flatten()
    batch = ptr_to_batch(ptr, rows)
    rank = torch.arange(rows, device=ptr.device) - ptr[batch]
    return (batch << 31 | _scramble(rank)).argsort()


def order_within(pos: Tensor, x: Tensor | None, ptr: Tensor, host: Tensor) -> Tensor:
    """:func:`canonical_order` of checked clouds. ``host`` is a copy of ``ptr`` on the CPU."""
    keys = pos.detach()
    if keys.size(0) == 0:
        return ptr.new_empty(0)
    if x is not None:
        keys = torch.cat([keys, x.detach().reshape(keys.size(0), -1).to(keys.dtype)], dim=1)
    ranked = (_lexsort if has_kernel(keys) else _lexsort_reference)(keys, ptr)
    return ranked.index_select(0, _shuffle(ptr, host, keys.size(0)))


def canonical_layout(
    pos: Tensor, batch: Tensor | None = None, x: Tensor | None = None, time: Tensor | None = None
) -> tuple[Frames, Frames]:
    """:func:`canonical_frames`, and the same with its offsets on the CPU."""
    pos = as_points(pos).detach()
    frames, host = checked_frames(pos, batch, time)
    if time is not None:
        pos = pos.index_select(0, frames.order)
        x = None if x is None else x.detach().index_select(0, frames.order)
    order = order_within(pos, x, frames.ptr, host.ptr)
    order = order if time is None else frames.order.index_select(0, order)
    return frames._replace(order=order), host._replace(order=order)


def canonical_frames(
    pos: Tensor, batch: Tensor | None = None, x: Tensor | None = None, time: Tensor | None = None
) -> Frames:
    """:func:`canonical_order`, with the offsets of the frames and videos."""
    return canonical_layout(pos, batch, x, time)[0]


@exportable(lambda pos, *rest: indices(pos, pos.size(0)))
def canonical_order(
    pos: Tensor, batch: Tensor | None = None, x: Tensor | None = None, time: Tensor | None = None
) -> Tensor:
    r"""A permutation after which a cloud looks the same whatever order its points had.

    Points are ranked by their coordinates, then by their features, and the ranks are shuffled in
    a fixed way. So any prefix is an even sample, and moving or scaling a cloud changes nothing.
    Clouds stay in place; a video's frames come earliest first.

    Args:
        pos (Tensor): Coordinates :math:`(N, D)`.
        batch (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        x (Tensor, optional): Features that tell coincident points apart. (default: :obj:`None`)
        time (Tensor, optional): Each point's frame number. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import canonical_order
        >>> pos = torch.rand(100, 3)
        >>> shuffled = pos[torch.randperm(100)]
        >>> pos[canonical_order(pos)].equal(shuffled[canonical_order(shuffled)])
        True
    """
    return canonical_frames(pos, batch, x, time).order


def invert(permutation: Tensor) -> Tensor:
    rows = torch.arange(permutation.numel(), device=permutation.device)
    return torch.empty_like(permutation).scatter_(0, permutation, rows)
