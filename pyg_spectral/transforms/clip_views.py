"""The clips of a video that a model is trained and scored on."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.transforms.attributes import drop_spectra
from pyg_spectral.transforms.augmentation import check_between, check_range
from pyg_spectral.transforms.clip import keep_frames
from pyg_spectral.transforms.pacing import frames_at, progress_of
from pyg_spectral.transforms.randomness import generator
from pyg_spectral.transforms.views import (
    PointViews,
    Views,
    frame_numbers,
    labelled_row,
    rows_by_frame,
)

# Paced clips hold at least this share of a video's motion in training, and these parts in scoring.
_SHORTEST_PART = 0.5
_SCORED_PARTS = ((0, 1), (0, 0.75), (0.25, 1), (0.05, 0.85), (0.15, 0.95))


@dataclass(eq=False)
class ClipViews(Views):
    r"""Cuts a video into clips, with :obj:`time` counted from zero. A cloud is one frame.

    A plain clip is a window, and a short video repeats its last frame to fill it. A paced clip
    spreads as many frames over the action, so that about as much moves between any two.

    Args:
        length (int): The frames that a window spans.
        frame_stride (int): The step between the frames taken from it. (default: :obj:`1`)
        stride (int): The step between the windows of :meth:`views`. (default: :obj:`1`)
        paced (float): The share of random clips that are paced, and the paced ones' share of the
            :obj:`view_weight` in :meth:`views`. (default: :obj:`0`)
        speed (tuple): The range of a random window's playback speed. (default: :obj:`(1, 1)`)
        time_warp (float): The largest share by which a random clip starts faster and ends slower,
            or the reverse. (default: :obj:`0`)
        cover (bool): For per-point labels. No frame repeats, :meth:`views` holds every frame, and
            a random clip holds a labelled point. (default: :obj:`False`)
        gaps (bool): Frames without points count too, and stay gaps in a clip's :obj:`time`. A
            short video is then not filled up. (default: :obj:`False`)
        points (PointViews, optional): Draws the points of each clip. That equals calling it on
            the clip, but copies only the points that stay.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import ClipViews
        >>> video = Data(pos=torch.rand(6, 3), time=torch.arange(6), frame=torch.arange(6))
        >>> [clip.frame.tolist() for clip in ClipViews(4, stride=2).views(video)]
        [[0, 1, 2, 3], [2, 3, 4, 5]]
    """

    length: int
    frame_stride: int = 1
    stride: int = 1
    paced: float = 0.0
    speed: tuple[float, float] = (1.0, 1.0)
    time_warp: float = 0.0
    cover: bool = False
    gaps: bool = False
    points: PointViews | None = None

    def __post_init__(self) -> None:
        check_counts(length=self.length, frame_stride=self.frame_stride, stride=self.stride)
        check_between(0, 1, paced=self.paced, time_warp=self.time_warp)
        check_range(speed=self.speed)
        if self.cover and (self.frame_stride > 1 or self.stride > self.length or self.paced):
            raise ValueError("per-point labels need every frame, so clips cannot skip or be paced")
        if self.paced and self.length <= self.frame_stride:
            raise ValueError("only clips of several frames can be paced")
        if self.gaps and (self.cover or self.paced):
            raise ValueError("clips that keep their gaps can neither be paced nor cover a video")

    @property
    def _offsets(self) -> ndarray:
        return np.arange(0, self.length, self.frame_stride)

    def _clip(self, data: Data, frames: list[ndarray], chosen: ndarray) -> Data:
        clip = copy.copy(data)
        del clip.progress
        if self.points is not None:
            drop_spectra(clip)
            drawn = self.points.draw(data, [frames[frame] for frame in chosen])
            return keep_frames(clip, drawn, list(range(len(drawn))))
        if len(frames) == len(chosen) == 1:  # A scene need not be copied.
            clip.time = data.pos.new_zeros((), dtype=torch.long).expand(len(frames[0]))
            return clip
        return keep_frames(clip, frames, chosen.tolist())

    def _timed(self, data: Data, frames: list[ndarray], wanted: ndarray) -> Data:
        """The clip of these frame numbers. Those without points leave gaps."""
        numbers = frame_numbers(data, frames)
        found = np.searchsorted(numbers, wanted).clip(max=len(frames) - 1)
        places = np.flatnonzero(numbers[found] == wanted)
        clip = self._clip(data, frames, found[places])
        clip.time = torch.from_numpy(places).to(clip.time.device)[clip.time]
        return clip

    def _starts(self, data: Data, frames: list[ndarray], span: int) -> ndarray:
        """The frames with points, up to the first from which a window reaches the video's end."""
        numbers = frame_numbers(data, frames)
        return numbers[: np.searchsorted(numbers, numbers[-1] - span) + 1]

    def _fixed_starts(self, data: Data, frames: list[ndarray]) -> ndarray:
        starts = self._starts(data, frames, self.length - 1)
        return np.union1d(starts[:: self.stride], starts[-1])

    def transform(self, data: Data) -> Data:
        frames, rng = rows_by_frame(data), generator()
        if len(frames) == self.length == 1:
            return self._clip(data, frames, np.zeros(1, int))
        last, phase = len(frames) - 1, np.linspace(0, 1, len(self._offsets))
        if self.time_warp:
            phase += rng.uniform(-self.time_warp, self.time_warp) * phase * (1 - phase)
        offsets = (phase * self._offsets[-1] * rng.uniform(*self.speed)).round().astype(int)
        if self.gaps and "time" in data:
            start = rng.choice(self._starts(data, frames, offsets[-1]))
            return self._timed(data, frames, start + offsets)
        last_start = max(0, last - offsets[-1])
        if self.paced and rng.random() < self.paced:
            part = rng.uniform(_SHORTEST_PART, 1)
            chosen = frames_at(progress_of(data), rng.uniform(0, 1 - part) + part * phase)
        elif not self.cover:
            chosen = np.minimum(rng.integers(last_start + 1) + offsets, last)
        elif last == 0:
            chosen = np.zeros(1, int)
        else:
            times = data.time[[rows[0] for rows in frames]]
            own = int(torch.searchsorted(times, data.time[labelled_row(data, rng)]))
            start = np.clip(own - rng.choice(offsets), 0, last_start)
            # A fast clip could skip the labelled frame.
            chosen = np.union1d(np.minimum(start + offsets, last), own)
        return self._clip(data, frames, chosen)

    def _weighted(self, data: Data, windows: ndarray) -> Iterator[tuple[ndarray, float]]:
        progress = progress_of(data)
        for first, last in _SCORED_PARTS:
            shares = np.linspace(first, last, windows.shape[1])
            yield frames_at(progress, shares), self.paced / len(_SCORED_PARTS)
        if self.paced < 1:  # A window in which little moves says little.
            motion = np.ptp(progress[windows], axis=1) ** 2
            yield from zip(windows, motion * ((1 - self.paced) / motion.sum()), strict=True)

    def _windows(self, frames: int) -> ndarray:
        last_start = max(0, frames - self.length)
        starts = np.array([*range(0, last_start, self.stride), last_start])
        offsets = self._offsets[:frames] if self.cover else self._offsets
        return np.minimum(starts[:, None] + offsets, frames - 1)

    def main_view(self, data: Data) -> Data:
        if self.paced:
            return next(self.views(data))
        frames = rows_by_frame(data)
        if self.gaps and "time" in data:
            starts = self._fixed_starts(data, frames)
            return self._timed(data, frames, starts[len(starts) // 2] + self._offsets)
        windows = self._windows(len(frames))
        return self._clip(data, frames, windows[len(windows) // 2])

    def views(self, data: Data) -> Iterator[Data]:
        frames = rows_by_frame(data)
        if self.gaps and "time" in data:
            for start in self._fixed_starts(data, frames):
                yield self._timed(data, frames, start + self._offsets)
            return
        windows = self._windows(len(frames))
        if not self.paced or len(frames) == 1:
            yield from (self._clip(data, frames, chosen) for chosen in windows)
            return
        for chosen, weight in self._weighted(data, windows):
            clip = self._clip(data, frames, chosen)
            clip.view_weight = torch.tensor([weight], dtype=torch.float32)
            yield clip
