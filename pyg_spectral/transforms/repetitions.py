"""The repetitions in a recording."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.transforms.activity import DEFAULT_PAUSE, Segmenter, Span
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.randomness import generator
from pyg_spectral.transforms.views import Views, frame_numbers, rows_by_frame, view_of


def during(data: Data, spans: Iterable[Span]) -> Iterator[Data]:
    """The frames of each span, counted from the first of them."""
    frames = rows_by_frame(data)
    numbers = frame_numbers(data, frames)
    for start, end in spans:
        first, stop = np.searchsorted(numbers, [start, end + 1])
        part = view_of(data, np.concatenate(frames[first:stop]))
        part.time = part.time - int(numbers[first])
        del part.progress
        yield part


@dataclass(eq=False)
class Repetitions(Views):
    r"""Splits a recording at its pauses. Called, it draws one repetition; :meth:`views` gives all.

    In each, :obj:`time` counts from zero and keeps its gaps. A recording in which none is found
    stays whole.

    Args:
        pause (int): So many idle frames in a row end a repetition. (default: :obj:`10`)
        shortest (int): A burst of fewer active frames is noise. (default: :obj:`3`)
        still (bool): Whether a frame in which nothing moves is idle, as it is for a depth camera.
            One without points always is. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import Repetitions
        >>> recording = Data(pos=torch.rand(8, 3), time=torch.tensor([0, 1, 3, 20, 40, 41, 42, 43]))
        >>> [part.time.tolist() for part in Repetitions().views(recording)]
        [[0, 1, 3], [0, 1, 2, 3]]
    """

    pause: int = DEFAULT_PAUSE
    shortest: int = 3
    still: bool = False

    def __post_init__(self) -> None:
        check_counts(pause=self.pause, shortest=self.shortest)

    def spans(self, data: Data) -> list[Span]:
        """The numbers of each repetition's first and last frame."""
        pos = positions(data).detach().cpu().float().numpy()
        if data.get("time") is None or not len(pos):
            raise ValueError("Repetitions takes a video, but the sample has no frames")
        frames, spans = rows_by_frame(data), []
        times = frame_numbers(data, frames).tolist()
        segmenter = Segmenter(self.pause, self.shortest, self.still)
        for time, rows in zip(times, frames, strict=True):
            spans += segmenter.push(time, pos[rows])
        spans = spans + segmenter.flush() or [Span(times[0], times[-1])]
        return [Span(max(start, times[0]), min(end, times[-1])) for start, end in spans]

    def transform(self, data: Data) -> Data:
        spans = self.spans(data)
        return next(during(data, [spans[generator().integers(len(spans))]]))

    def views(self, data: Data) -> Iterator[Data]:
        return during(data, self.spans(data))

    def main_view(self, data: Data) -> Data:
        spans = sorted(self.spans(data), key=lambda span: span.end - span.start)
        return next(during(data, [spans[len(spans) // 2]]))
