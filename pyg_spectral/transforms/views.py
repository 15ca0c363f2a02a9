"""Views: the parts of a large sample that a model is shown one at a time."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts, check_optional_counts
from pyg_spectral.ops.batching import Frames
from pyg_spectral.ops.sampling import farthest_points
from pyg_spectral.transforms.attributes import is_per_point
from pyg_spectral.transforms.augmentation import check_between
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.randomness import generator
from pyg_spectral.transforms.sampling import subsample

_TRIES = 64


class Views(PointTransform):
    r"""A way to cut a sample. Called, it draws one random view, for training.

    :meth:`views` gives the fixed ones from which a result for the whole sample is merged. Each may
    have a :obj:`view_weight`, for itself or for each of its points. Views have no edges or faces.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import PointViews, Views
        >>> cut = PointViews(4, cover=True)
        >>> isinstance(cut, Views), len(list(cut.views(Data(pos=torch.rand(10, 3)))))
        (True, 3)
    """

    @abstractmethod
    def views(self, data: Data) -> Iterator[Data]:
        """The views of one sample. After :class:`CanonicalOrder`, they ignore its points' order."""

    def main_view(self, data: Data) -> Data:
        """The view that stands best for the whole sample."""
        return next(self.views(data))


def all_views(cuts: Sequence[Views], data: Data) -> Iterator[Data]:
    """Cuts each view of the first cut by the second, and so on."""
    if not cuts:
        yield data
        return
    for view in cuts[0].views(data):
        yield from all_views(cuts[1:], view)


@dataclass(eq=False)
class MainView(PointTransform):
    r"""Keeps one fixed view of a sample: the fullest tile, the middle clip, the first points.

    Points with an :obj:`n_id` come back in that order, frame by frame.

    Args:
        cuts (Sequence[Views]): The cuts to apply in turn.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import ClipViews, MainView
        >>> video = Data(pos=torch.rand(7, 3), time=torch.arange(7), frame=torch.arange(7))
        >>> MainView([ClipViews(3)])(video).frame
        tensor([2, 3, 4])
    """

    cuts: Sequence[Views]

    def transform(self, data: Data) -> Data:
        for cut in self.cuts:
            data = cut.main_view(data)
        del data.view_weight
        if "n_id" not in data:
            return data
        ids = data.n_id.numpy(force=True)
        return view_of(data, np.concatenate([r[ids[r].argsort()] for r in rows_by_frame(data)]))


def rows_by_frame(data: Data) -> list[ndarray]:
    """The rows of each frame that has points, earliest first."""
    pos, time = data.get("pos"), data.get("time")
    if time is None:
        return [np.arange(len(positions(data)))]
    times = time.numpy(force=True)
    starts = np.flatnonzero(times[1:] != times[:-1]) + 1 if times.ndim == 1 else None
    fits = pos is not None and times.shape == pos.shape[:1]
    if starts is None or not fits or (times[starts] < times[starts - 1]).any():
        order, ptr, _ = Frames.of(positions(data), time=time)
        return np.split(order.numpy(force=True), ptr[1:-1].tolist())
    rows = np.arange(len(times))
    return [rows[first:stop] for first, stop in pairwise([0, *starts.tolist(), len(times)])]


def frame_numbers(data: Data, frames: list[ndarray]) -> ndarray:
    """The ``time`` of each of these frames."""
    return data.time.numpy(force=True)[[rows[0] for rows in frames]]


def view_of(data: Data, rows: ndarray) -> Data:
    return subsample(copy.copy(data), torch.from_numpy(rows))


def labelled_row(data: Data, rng: Generator) -> int:
    """A random point, and one with a label if any has."""
    count, labels = len(data.pos), data.get("y")
    if not is_per_point("y", labels, count) or labels.dim() != 1:
        return int(rng.integers(count))
    labels = labels.numpy(force=True)
    tried = rng.integers(count, size=_TRIES)  # Quicker than a pass over a large scene.
    rows = tried[labels[tried] >= 0]
    rows = rows if len(rows) else np.flatnonzero(labels >= 0)
    return int(rng.choice(rows if len(rows) else tried))


@dataclass(eq=False)
class PointViews(Views):
    r"""Limits the points of each frame: to a random subset or, in :meth:`views`, to the first ones.

    Args:
        num_points (int): The most points of a frame.
        farthest (int, optional): Draw from this many farthest points. :meth:`views` then takes
            the :obj:`num_points` farthest.
        drop (float): The largest share by which a random subset is smaller. (default: :obj:`0`)
        cover (bool): :meth:`views` gives as many subsets as it takes to hold every point.
            (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import PointViews
        >>> video = Data(pos=torch.rand(200, 3), time=torch.arange(200) // 100)
        >>> PointViews(32)(video).time.bincount()
        tensor([32, 32])
    """

    num_points: int
    farthest: int | None = None
    drop: float = 0.0
    cover: bool = False

    def __post_init__(self) -> None:
        check_counts(num_points=self.num_points)
        check_optional_counts(farthest=self.farthest)
        check_between(0, 1, drop=self.drop)
        if self.cover and self.farthest:
            raise ValueError("'farthest' leaves points out, so it cannot cover a sample")

    def _spread(self, data: Data, frames: list[ndarray], spread: int) -> list[ndarray]:
        if not self.farthest:
            return frames
        rows, sizes = np.concatenate(frames), torch.tensor([len(own) for own in frames])
        pos, counts = positions(data).cpu()[rows], sizes.clamp(max=spread)
        chosen = farthest_points(pos, torch.cat([sizes[:1] * 0, sizes.cumsum(0)]), counts)
        return np.split(rows[chosen.numpy()], counts.cumsum(0)[:-1].tolist())

    def draw(self, data: Data, frames: list[ndarray]) -> list[ndarray]:
        """A random subset of each of these frames' rows."""
        rng = generator()
        count = max(1, round(self.num_points * (1 - self.drop * rng.random() ** 2)))
        return [
            rows[rng.choice(len(rows), count, False, shuffle=False)] if len(rows) > count else rows
            for rows in self._spread(data, frames, max(self.farthest or 0, count))
        ]

    def transform(self, data: Data) -> Data:
        rows = np.concatenate(self.draw(data, rows_by_frame(data)))
        return subsample(data, torch.from_numpy(rows))

    def views(self, data: Data) -> Iterator[Data]:
        count = self.num_points
        frames = self._spread(data, rows_by_frame(data), count)
        for index in range(-(-max(map(len, frames)) // count) if self.cover else 1):
            # Runs wrap around, so that all views are equally dense.
            run = index * count + np.arange(count)
            parts = [rows[run % len(rows)] if len(rows) > count else rows for rows in frames]
            yield view_of(data, np.concatenate(parts))
