"""Checks and views of ragged batches, in which cloud ``i`` owns rows ``ptr[i]:ptr[i + 1]``."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.ops.capture import refuse_export, refuse_tracing
from pyg_spectral.ops.dispatch import precise


def as_points(pos: Tensor, name: str = "pos", dimensions: int | None = None) -> Tensor:
    """Returns coordinates :math:`(N, D)` in float32 or better, without looking at their values."""
    refuse_tracing()
    if (
        not isinstance(pos, Tensor)
        or pos.dim() != 2
        or pos.size(1) != (dimensions or max(1, pos.size(1)))
    ):
        found = list(pos.shape) if isinstance(pos, Tensor) else type(pos).__name__
        raise ValueError(
            f"'{name}' must have shape [points, {dimensions or 'dimensions'}], got {found}"
        )
    return precise(pos)


def check_points(pos: Tensor, name: str = "pos", dimensions: int | None = None) -> Tensor:
    """:func:`as_points`, which must be finite."""
    pos = as_points(pos, name, dimensions)
    if torch.compiler.is_exporting():
        torch._assert_async(pos.isfinite().all(), f"'{name}' holds NaN or infinite coordinates")
    elif pos.numel() > 0 and not torch.stack(pos.detach().aminmax()).isfinite().all():
        row = int(pos.isfinite().all(dim=1).int().argmin())
        raise ValueError(f"'{name}' holds NaN or infinite coordinates, first in row {row}")
    return pos


def width_of(x: Tensor | None) -> int:
    return 0 if x is None else x.size(-1)


def check_features(x: Tensor | None, pos: Tensor, channels: int) -> None:
    """A width of -1 admits any."""
    if not isinstance(pos, Tensor):
        raise ValueError(f"'pos' must hold the points' coordinates, got {type(pos).__name__}")
    rows = pos.size(0)
    if channels == -1:
        channels = width_of(x)
    if x is None and channels == 0:
        return
    if x is None or x.shape != (rows, channels):
        expected = f"have shape [{rows}, {channels}]" if channels else "be None (in_channels=0)"
        raise ValueError(f"'x' must {expected}, got {None if x is None else list(x.shape)}")


def check_index(index: Tensor, rows: int, name: str) -> Tensor:
    if index.shape != (rows,):
        raise ValueError(f"'{name}' must have shape [{rows}], got {list(index.shape)}")
    if index.is_floating_point():
        raise ValueError(f"'{name}' must hold integers, got {index.dtype}")
    return (index.as_tensor() if hasattr(index, "as_tensor") else index).long()


def batch_to_ptr(
    batch: Tensor | None, like: Tensor, batch_size: int | None = None, name: str = "batch"
) -> Tensor:
    """The row offsets of a sorted batch vector over the rows of ``like``."""
    rows = like.size(0)
    if batch is None:
        return torch.arange((batch_size or 1) + 1, device=like.device).clamp(max=1) * rows
    batch = check_index(batch, rows, name).to(like.device).contiguous()
    if rows == 0:
        return batch.new_zeros((batch_size or 0) + 1)
    unsorted = (batch[1:] < batch[:-1]).any()
    first, last, is_unsorted = torch.stack([batch[0], batch[-1], unsorted]).tolist()
    if is_unsorted:
        raise ValueError(f"'{name}' must be sorted: each cloud's points must be consecutive")
    if first < 0 or (batch_size is not None and last >= batch_size):
        raise ValueError(f"'{name}' must lie in [0, batch size), got {first} to {last}")
    return torch.searchsorted(batch, torch.arange((batch_size or last + 1) + 1, device=like.device))


def check_not_empty(ptr: Tensor) -> None:
    if ptr.numel() == 1 or (empty := ptr.diff() == 0).any():
        which = 0 if ptr.numel() == 1 else int(empty.int().argmax())
        raise ValueError(f"Sample {which} of the batch has no points")


def counts_to_ptr(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def ptr_to_batch(ptr: Tensor, rows: int) -> Tensor:
    return torch.repeat_interleave(ptr.diff(), output_size=rows)


def equal_size_groups(
    ptr: Tensor, max_pairs: int = 1 << 22, size: int | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the non-empty clouds ``[b]`` of one size n, with their rows ``[b, n]``.

    A group is cut so that its n x n matrices hold about ``max_pairs`` values. If all clouds are
    known to have one ``size``, nothing waits for the device.
    """
    if size is None:
        sizes, order = ptr.diff().sort(stable=True)
        distinct, counts = torch.stack(sizes.unique_consecutive(return_counts=True)).tolist()
    else:
        order = torch.arange(ptr.numel() - 1, device=ptr.device)
        distinct, counts = [size], [len(order)]
    for size, clouds in zip(distinct, order.split(counts), strict=True):
        if size:
            for part in clouds.split(max(1, max_pairs // size**2)):
                yield part, ptr[part, None] + torch.arange(size, device=ptr.device)


class Padding(NamedTuple):
    """Moves between ragged rows and ``[clouds, longest, ...]``; a reshape for equal sizes."""

    sizes: Tensor
    longest: int
    slots: Tensor | None

    @staticmethod
    def of(ptr: Tensor, host: Tensor | None = None) -> "Padding":
        """``host`` is a copy of ``ptr`` on the CPU."""
        sizes, host = ptr.diff(), ptr if host is None else host
        if sizes.numel() == 0:
            return Padding(sizes, 0, None)
        rows, longest = torch.stack([host[-1], host.diff().max()]).tolist()
        if rows == longest * sizes.numel():
            return Padding(sizes, longest, None)
        return Padding.ragged(ptr, rows, longest)

    @staticmethod
    def ragged(ptr: Tensor, rows: int, longest: int) -> "Padding":
        batch = ptr_to_batch(ptr, rows)
        slots = torch.arange(rows, device=ptr.device) - ptr[batch] + batch * longest
        return Padding(ptr.diff(), longest, slots)

    def mask(self) -> Tensor | None:
        """Which padded positions are real, or ``None`` if all are."""
        if self.slots is None:
            return None
        return torch.arange(self.longest, device=self.sizes.device) < self.sizes[:, None]

    def pad(self, x: Tensor) -> Tensor:
        clouds = self.sizes.numel()
        if self.slots is not None:
            x = x.new_zeros(clouds * self.longest, *x.shape[1:]).index_copy(0, self.slots, x)
        return x.reshape(clouds, self.longest, *x.shape[1:])

    def unpad(self, x: Tensor) -> Tensor:
        x = x.flatten(0, 1)
        return x if self.slots is None else x.index_select(0, self.slots)


class Frames(NamedTuple):
    """The frames of a batch of videos.

    Rows ``order[ptr[f]:ptr[f + 1]]`` make frame ``f``, and video ``v`` owns frames
    ``video_ptr[v]:video_ptr[v + 1]``, earliest first. Without times, each cloud is one frame.
    """

    order: Tensor
    ptr: Tensor
    video_ptr: Tensor

    @staticmethod
    def of(pos: Tensor, batch: Tensor | None = None, time: Tensor | None = None) -> "Frames":
        refuse_export("band splitting, SM3DSegmenter or the video layers and models")
        rows = pos.size(0)
        ptr = batch_to_ptr(batch, pos)
        order = torch.arange(rows, device=pos.device)
        if time is None or rows == 0:
            return Frames(order, ptr, torch.arange(ptr.numel(), device=pos.device))
        if time.is_floating_point() and (time == time.round()).all():
            time = time.long()
        time = check_index(time, rows, "time")
        first, last = torch.stack(time.aminmax()).tolist()
        key, span = time - first, last - first + 1
        if span * ptr.numel() >= 1 << 63:  # Time stamps: their ranks do as well, and fit.
            key, span = time.unique(return_inverse=True)[1], rows
        if batch is not None:
            key = key + batch.long() * span
        if (key[1:] < key[:-1]).any():
            key, order = key.sort(stable=True)
        frame_ptr = counts_to_ptr(key.unique_consecutive(return_counts=True)[1])
        return Frames(order, frame_ptr, torch.searchsorted(frame_ptr, ptr))
