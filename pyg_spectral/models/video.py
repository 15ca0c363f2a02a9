"""A batch of videos in canonical order, as the STS-Mixer models pass it from stage to stage."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from pyg_spectral.nn import P4DConv
from pyg_spectral.ops.batching import (
    as_points,
    check_features,
    check_not_empty,
    counts_to_ptr,
    ptr_to_batch,
)
from pyg_spectral.ops.capture import refuse_export, uncompiled
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.order import canonical_layout
from pyg_spectral.ops.sampling import farthest_points


class Videos(NamedTuple):
    x: Tensor | None
    pos: Tensor
    ptr: Tensor  # Each frame's rows.
    video_ptr: Tensor  # Each video's frames.
    host_ptr: Tensor  # The same two on the CPU.
    host_video_ptr: Tensor

    def frames(self) -> Clouds:
        return Clouds(self.ptr, self.host_ptr, self.pos.size(0))

    def frame(self) -> Tensor:
        return ptr_to_batch(self.ptr, self.pos.size(0))

    def batch(self) -> Tensor:
        return ptr_to_batch(self.ptr[self.video_ptr], self.pos.size(0))


@uncompiled
def canonical_videos(
    x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None, in_channels: int
) -> tuple[Videos, Tensor]:
    """Checks a model's input and sorts it. Also returns the rows that it was taken from."""
    refuse_export("the STS-Mixer models")
    pos = as_points(pos, dimensions=3)
    check_features(x, pos, in_channels)
    if time is None:
        raise ValueError("'time' must give each point's frame number; this model takes videos")
    (order, ptr, video_ptr), host = canonical_layout(pos, batch, x, time)
    check_not_empty(host.ptr[host.video_ptr])
    x = None if x is None else x.index_select(0, order)
    return Videos(x, pos.index_select(0, order), ptr, video_ptr, host.ptr, host.video_ptr), order


def downsample(conv: P4DConv, videos: Videos, rule: Callable[[Tensor, Tensor], Tensor]) -> Videos:
    """Convolves at farthest points. ``rule(ptr, video_ptr)`` says how many each frame gives."""
    x, pos, ptr, video_ptr, host_ptr, host_video_ptr = videos
    counts, on_host = rule(ptr, video_ptr), rule(host_ptr, host_video_ptr)
    anchors = farthest_points(pos, ptr, counts, host=(host_ptr, on_host))
    geometry = conv.ball_geometry(pos, ptr, video_ptr, anchors, videos.frames().extremes()[1])
    return videos._replace(
        x=conv(x, None, pos, geometry=geometry),
        pos=pos.index_select(0, anchors),
        ptr=counts_to_ptr(counts),
        host_ptr=counts_to_ptr(on_host),
    )
