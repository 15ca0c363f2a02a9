"""Batches that are checked once, and whose sizes the host knows without waiting for the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral.ops.batching import (
    Frames,
    Padding,
    as_points,
    batch_to_ptr,
    check_index,
    check_points,
    counts_to_ptr,
    ptr_to_batch,
)
from pyg_spectral.ops.capture import exportable, indices, unknown_size
from pyg_spectral.ops.dispatch import has_kernel


class Clouds(NamedTuple):
    """Stands in for the batch vector of points that have been checked."""

    ptr: Tensor
    host: Tensor  # The same offsets on the CPU.
    rows: int
    size: int | None = None  # That of every cloud, where it is known before reading any tensor.
    vector: Tensor | None = None  # The caller's batch vector.

    @staticmethod
    def equal(count: int, size: int, device: torch.device) -> "Clouds":
        ptr, host = (torch.arange(count + 1, device=where) * size for where in (device, "cpu"))
        vector = torch.arange(count, device=device)[:, None].expand(count, size).flatten()
        return Clouds(ptr, host, count * size, size, vector)

    @staticmethod
    def whole(pos: Tensor) -> "Clouds":
        """One cloud, for which the caller gave no batch vector."""
        ptr, host = (torch.arange(2, device=where) * pos.size(0) for where in (pos.device, "cpu"))
        return Clouds(ptr, host, pos.size(0), pos.size(0))

    def batch(self) -> Tensor:
        return ptr_to_batch(self.ptr, self.rows)

    def extremes(self) -> tuple[int, int]:
        """The sizes of the smallest and the largest cloud."""
        if self.rows == 0:
            return 0, 0
        smallest, largest = torch.stack(self.host.diff().aminmax()).tolist()
        return smallest, largest

    def padding(self) -> Padding:
        if self.size is not None:
            return Padding(self.ptr.diff(), self.size, None)
        if not torch.compiler.is_exporting():
            return Padding.of(self.ptr, self.host)
        longest: Any = self.host.diff().max().item()
        torch._check(longest > 0)
        return Padding.ragged(self.ptr, self.rows, longest)


def checked_frames(pos: Tensor, batch: Tensor | None, time: Tensor | None) -> tuple[Frames, Frames]:
    """Checks a batch, and gives its frames twice: as they are, and with offsets on the CPU.

    On a GPU this waits twice, where the separate checks would wait up to seven times.
    """
    rows, device = pos.size(0), pos.device
    if has_kernel(pos) or rows == 0 or torch.compiler.is_exporting():
        frames = Frames.of(check_points(pos), batch, time)
        return frames, frames._replace(ptr=frames.ptr.cpu(), video_ptr=frames.video_ptr.cpu())
    order = torch.arange(rows, device=device)
    video = 0 * order if batch is None else check_index(batch, rows, "batch").to(device)
    sound = pos.isfinite().all() & (video.diff() >= 0).all() & (video[0] >= 0)
    frame = video = video.contiguous()
    if time is not None:
        stamps = check_index(time.long(), rows, "time")
        sound = sound & (stamps == time).all()
        order = stamps.argsort(stable=True)
        order = order[video[order].argsort(stable=True)]
        frame = counts_to_ptr((stamps[order].diff() != 0) | (video.diff() != 0))
    is_sound, last_video, last_frame = torch.stack([sound, video[-1], frame[-1]]).tolist()
    if not is_sound:
        Frames.of(check_points(pos), batch, time)  # Names the fault.
    ptr = torch.searchsorted(frame, torch.arange(last_frame + 2, device=device))
    video_ptr = torch.arange(last_video + 2, device=device)
    if time is not None:
        video_ptr = torch.searchsorted(ptr, torch.searchsorted(video, video_ptr))
    host = torch.cat([ptr, video_ptr]).cpu().split([len(ptr), len(video_ptr)])
    return Frames(order, ptr, video_ptr), Frames(order, *host)


@exportable(lambda batch, like: indices(like, unknown_size(2)))
def _cloud_offsets(batch: Tensor, like: Tensor) -> Tensor:
    return batch_to_ptr(batch, like)


def checked_clouds(pos: Tensor, batch: Tensor | Clouds | None) -> tuple[Tensor, Clouds]:
    """Precise, finite coordinates with their clouds. What has been checked is not checked again."""
    pos = as_points(pos)
    rows = pos.size(0)
    if isinstance(batch, Clouds):
        return pos, batch
    if batch is None:
        return check_points(pos), Clouds.whole(pos)
    if torch.compiler.is_exporting():
        ptr = _cloud_offsets(batch, check_points(pos))
        return pos, Clouds(ptr, ptr, rows, None, batch)
    frames, host = checked_frames(pos, batch, None)
    return pos, Clouds(frames.ptr, host.ptr, rows, None, batch)


def to_host(*tensors: Any) -> list[Any]:
    """Copies tensors to the CPU in one transfer, unless one needs a gradient. ``None`` stays."""
    given = [x for x in tensors if x is not None]
    if has_kernel(given[0]) or any(x.requires_grad or x.device != given[0].device for x in given):
        return [x if x is None else x.cpu() for x in tensors]
    raw = [x.flatten().contiguous().view(torch.uint8) for x in given]
    parts = iter(torch.cat(raw).cpu().split([len(part) for part in raw]))
    return [x if x is None else next(parts).clone().view(x.dtype).view(x.shape) for x in tensors]
