"""Checks and views of ragged batches, in which cloud ``i`` owns rows ``ptr[i]:ptr[i + 1]``."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.ops.dispatch import precise


def check_points(pos: Tensor, name: str = "pos", dimensions: int | None = None) -> Tensor:
    """Returns finite coordinates :math:`(N, D)` in float32 or better."""
    if (
        not isinstance(pos, Tensor)
        or pos.dim() != 2
        or pos.size(1) != (dimensions or max(1, pos.size(1)))
    ):
        found = list(pos.shape) if isinstance(pos, Tensor) else type(pos).__name__
        raise ValueError(
            f"'{name}' must have shape [points, {dimensions or 'dimensions'}], got {found}"
        )
    pos = precise(pos)
    if pos.numel() > 0 and not torch.stack(pos.detach().aminmax()).isfinite().all():
        row = int(pos.isfinite().all(dim=1).int().argmin())
        raise ValueError(f"'{name}' holds NaN or infinite coordinates, first in row {row}")
    return pos


def check_features(x: Tensor | None, pos: Tensor, channels: int) -> None:
    if not isinstance(pos, Tensor):
        raise ValueError(f"'pos' must hold the points' coordinates, got {type(pos).__name__}")
    rows = pos.size(0)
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
    return index.long()


def batch_to_ptr(
    batch: Tensor | None, like: Tensor, batch_size: int | None = None, name: str = "batch"
) -> Tensor:
    """The row offsets of a sorted batch vector over the rows of ``like``."""
    rows = like.size(0)
    if batch is None:
        return torch.tensor([0] + [rows] * (batch_size or 1), device=like.device)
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


def equal_size_groups(ptr: Tensor, max_pairs: int = 1 << 22) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the non-empty clouds ``[b]`` of one size n, with their rows ``[b, n]``.

    A group is cut so that its n x n matrices hold about ``max_pairs`` values.
    """
    sizes, order = ptr.diff().sort(stable=True)
    distinct, counts = torch.stack(sizes.unique_consecutive(return_counts=True)).tolist()
    for size, clouds in zip(distinct, order.split(counts), strict=True):
        if size > 0:
            for part in clouds.split(max(1, max_pairs // size**2)):
                yield part, ptr[part, None] + torch.arange(size, device=ptr.device)


class Padding(NamedTuple):
    """Moves between ragged rows and ``[clouds, longest, ...]``; a reshape for equal sizes."""

    sizes: Tensor
    longest: int
    slots: Tensor | None

    @staticmethod
    def of(ptr: Tensor) -> "Padding":
        sizes = ptr.diff()
        if sizes.numel() == 0:
            return Padding(sizes, 0, None)
        rows, longest = torch.stack([ptr[-1], sizes.max()]).tolist()
        if rows == longest * sizes.numel():
            return Padding(sizes, longest, None)
        batch = ptr_to_batch(ptr, rows)
        slots = torch.arange(rows, device=ptr.device) - ptr[batch] + batch * longest
        return Padding(sizes, longest, slots)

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
