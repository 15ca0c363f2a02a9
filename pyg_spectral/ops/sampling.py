"""Farthest point sampling."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.ops.backends import choose_geometry, register_triton
from pyg_spectral.ops.batching import (
    Padding,
    batch_to_ptr,
    check_points,
    counts_to_ptr,
    ptr_to_batch,
)
from pyg_spectral.ops.capture import exportable, indices, uncompiled, unknown_size
from pyg_spectral.ops.cpu import sampling as cpu
from pyg_spectral.ops.dispatch import register
from pyg_spectral.ops.neighbors import squared_distance
from pyg_spectral.ops.segment import segment_argmax, segment_mean

_sample = register("fps", cpu.sample, lambda pos, ptr, out_ptr, first, total: ptr.new_empty(total))
register_triton("fps", "sampling", "sample")


def _sample_reference(
    pos: Tensor, ptr: Tensor, out_ptr: Tensor, first: Tensor, total: int
) -> Tensor:
    padding, out_padding = Padding.of(ptr), Padding.of(out_ptr)
    clouds, gaps = padding.pad(pos), padding.pad(torch.full_like(pos[:, 0], torch.inf))
    if (mask := padding.mask()) is not None:
        gaps.masked_fill_(~mask, -1)
    each = torch.arange(clouds.size(0), device=pos.device)
    chosen = [(first - ptr[:-1]).clamp(0, padding.longest - 1)]
    for _ in range(out_padding.longest - 1):
        gaps[each, chosen[-1]] = -1
        gaps = gaps.minimum(squared_distance(clouds, clouds[each, chosen[-1], None]))
        chosen.append(gaps.argmax(dim=1))
    return out_padding.unpad(torch.stack(chosen, dim=1) + ptr[:-1, None])


def farthest_points(
    pos: Tensor,
    ptr: Tensor,
    counts: Tensor,
    first: Tensor | None = None,
    host: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Samples ``counts[i]`` rows of checked cloud ``i``, which start over once all are taken.

    By default a cloud's first sample is the point farthest from its centroid, a choice that
    survives rounding and reordering. ``host`` holds copies of ``ptr`` and ``counts`` on the CPU.
    """
    pos, sizes = pos.detach(), ptr.diff()
    counts = counts * (sizes > 0)
    out_ptr = counts_to_ptr(counts.minimum(sizes))
    held, wanted = (sizes, counts) if host is None else (host[0].diff(), host[1])
    distinct, total = torch.stack([wanted.minimum(held), wanted * (held > 0)]).sum(dim=1).tolist()
    if total == 0:
        return ptr.new_empty(0)
    if first is None:
        centroids = segment_mean(pos, ptr).index_select(0, ptr_to_batch(ptr, pos.size(0)))
        first = segment_argmax(squared_distance(pos, centroids)[:, None], ptr)[:, 0]
    plain = choose_geometry(pos.device, pos.dtype).backend == "reference"
    out = (_sample_reference if plain else _sample)(pos, ptr, out_ptr, first, distinct)
    if distinct == total:
        return out
    wanted_ptr = counts_to_ptr(counts)
    cloud = ptr_to_batch(wanted_ptr, total)
    rank = torch.arange(total, device=pos.device) - wanted_ptr[cloud]
    return out[out_ptr[cloud] + rank % sizes[cloud]]


@uncompiled
def fps(
    x: Tensor,
    batch: Tensor | None = None,
    ratio: float | Tensor = 0.5,
    random_start: bool = True,
    batch_size: int | None = None,
    num_samples: int | None = None,
) -> Tensor:
    r"""Repeatedly picks the point farthest from those already picked, like PyG's ``fps``.

    Ties go to the lowest index, and no index repeats while the cloud has others.

    Args:
        x (Tensor): Coordinates :math:`(N, D)`.
        batch (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        ratio (float or Tensor): The share to pick, rounded up; one for all clouds or one for each.
            (default: :obj:`0.5`)
        random_start (bool): Start at a random point, not at each cloud's first.
            (default: :obj:`True`)
        batch_size (int, optional): The number of clouds. (default: :obj:`None`)
        num_samples (int, optional): Pick this many from each non-empty cloud instead. A smaller
            cloud starts over. (default: :obj:`None`)

    Returns:
        Row indices, cloud by cloud in the order picked.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import fps
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> fps(pos, num_samples=3, random_start=False).tolist()
        [0, 3, 2]
    """
    if not isinstance(ratio, Tensor):
        ratio = torch.full((), ratio, dtype=torch.float32)
    return _fps_rows(x, batch, ratio, random_start, batch_size, num_samples)


def _fps_shape(x: Tensor, batch: Tensor | None, *settings: Any) -> Tensor:
    return indices(x, settings[-1] if batch is None and settings[-1] else unknown_size())


@exportable(_fps_shape)
def _fps_rows(
    x: Tensor,
    batch: Tensor | None,
    ratio: Tensor,
    random_start: bool,
    batch_size: int | None,
    num_samples: int | None,
) -> Tensor:
    pos = check_points(x[:, None] if x.dim() == 1 else x.flatten(1), "x")
    ptr = batch_to_ptr(batch, pos, batch_size)
    sizes = ptr.diff()
    if num_samples is not None:
        if num_samples < 1:
            raise ValueError(f"'num_samples' must be at least 1, got {num_samples}")
        counts = torch.full_like(sizes, num_samples)
    elif ratio.numel() in (1, len(sizes)) and ((ratio > 0) & (ratio <= 1)).all():
        counts = (sizes * ratio.flatten().float().to(pos.device)).ceil().long().minimum(sizes)
    else:
        raise ValueError(f"'ratio' must lie in (0, 1], once or for each cloud; got {ratio}")
    first = ptr[:-1]
    if random_start:
        first = first + torch.randint_like(sizes, 1 << 62) % sizes.clamp(min=1)
    return farthest_points(pos, ptr, counts, first)
