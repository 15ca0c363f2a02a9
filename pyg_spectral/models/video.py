"""A batch of videos in canonical order, as the STS-Mixer models pass it from stage to stage."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.nn import P4DConv
from pyg_spectral.ops.batching import (
    check_features,
    check_not_empty,
    check_points,
    counts_to_ptr,
    ptr_to_batch,
)
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.ops.sampling import farthest_points


class Videos(NamedTuple):
    x: Tensor | None
    pos: Tensor
    ptr: Tensor  # Each frame's rows.
    video_ptr: Tensor  # Each video's frames.

    def frame(self) -> Tensor:
        return ptr_to_batch(self.ptr, self.pos.size(0))

    def batch(self) -> Tensor:
        return ptr_to_batch(self.ptr[self.video_ptr], self.pos.size(0))


@torch.compiler.disable
def canonical_videos(
    x: Tensor | None, pos: Tensor, time: Tensor, batch: Tensor | None, in_channels: int
) -> tuple[Videos, Tensor]:
    """Checks a model's input and sorts it. Also returns the rows that it was taken from."""
    pos = check_points(pos, dimensions=3)
    check_features(x, pos, in_channels)
    if time is None:
        raise ValueError("'time' must give each point's frame number; this model takes videos")
    order, ptr, video_ptr = canonical_frames(pos, batch, x, time)
    check_not_empty(ptr[video_ptr])
    x = None if x is None else x.index_select(0, order)
    return Videos(x, pos.index_select(0, order), ptr, video_ptr), order


def downsample(conv: P4DConv, videos: Videos, counts: Tensor) -> Videos:
    """Convolves at ``counts[f]`` farthest points of each frame ``f``."""
    anchors = farthest_points(videos.pos, videos.ptr, counts)
    geometry = conv.ball_geometry(videos.pos, videos.ptr, videos.video_ptr, anchors)
    x = conv(videos.x, None, videos.pos, geometry=geometry)
    return Videos(x, videos.pos.index_select(0, anchors), counts_to_ptr(counts), videos.video_ptr)
