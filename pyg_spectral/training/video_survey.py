"""What training measures on videos: their pauses, and the sizes that a recipe leaves to it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree
from torch_geometric.data import Data

from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.inference.settings import Augmentation, Preprocessing
from pyg_spectral.training.samples import Samples
from pyg_spectral.transforms import RemoveBackground, Repetitions
from pyg_spectral.transforms.activity import DEFAULT_PAUSE, DENSE_FRAME, median_radius
from pyg_spectral.transforms.views import frame_numbers, rows_by_frame

_VIDEOS = 32
# Shorter gaps are frames that a sensor missed.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5, 15
_MOST_POINTS = 1024


def _some(samples: Samples) -> Iterator[Data]:
    return iter(samples.select(np.random.default_rng(0).permutation(len(samples))[:_VIDEOS]))


def _frames(data: Data) -> tuple[ndarray, ndarray]:
    """The number and the size of each frame that has points."""
    frames = rows_by_frame(data)
    return frame_numbers(data, frames), np.array([len(rows) for rows in frames])


def _pause(steps: ndarray, still: bool) -> int:
    """A third of the usual gap. A sensor's frame numbers may rise by more than one."""
    step = int(np.median(steps)) if len(steps) else 1
    gaps = steps[steps > _SHORTEST_PAUSE * step] / step - 1
    if still or not len(gaps):
        return DEFAULT_PAUSE * step
    return int(np.clip(np.median(gaps) // 3, _SHORTEST_PAUSE, _LONGEST_PAUSE)) * step


def _pauses(samples: Samples, steps: Preprocessing) -> dict[str, Any]:
    numbers, sizes = zip(*map(_frames, _some(samples)), strict=True)
    still = steps.still_pauses
    still = bool(np.median(np.concatenate(sizes)) >= DENSE_FRAME) if still is None else still
    pause = steps.pause or _pause(np.concatenate([np.diff(own) for own in numbers]), still)
    shortest = steps.shortest
    if not (shortest or still):
        cut = Repetitions(pause, 1)
        counts = [len(rows_by_frame(part)) for data in _some(samples) for part in cut.views(data)]
        shortest = math.ceil(np.median(counts) / 3)
    return {"still_pauses": still, "pause": pause, "shortest": shortest}


def _sizes(samples: Samples, steps: Preprocessing) -> dict[str, Any]:
    """Nine in ten actions fit a clip, and their frames its points."""
    pipeline, lengths, sizes, radii = Pipeline(steps, Augmentation(), False), [], [], []
    for data in _some(samples):
        for part in pipeline.repetitions(data):
            part = RemoveBackground(steps.up)(part) if steps.remove_background else part
            (numbers, own), pos = _frames(part), part.pos.numpy(force=True)
            lengths.append(np.ptp(numbers) + 1 if steps.keep_gaps else len(numbers))
            sizes.append(own)
            radii.append(median_radius(pos))
    found = {
        "clip_length": max(steps.frame_stride + 1, math.ceil(np.quantile(lengths, 0.9))),
        "num_points": min(_MOST_POINTS, math.ceil(np.quantile(np.concatenate(sizes), 0.9))),
        "scale": 1 / (float(np.median(radii)) or 1) if steps.keeps_units else 1.0,
    }
    return {name: found[name] for name in steps.measured}


def survey_videos(samples: Samples, steps: Preprocessing) -> Preprocessing:
    """Settles what a pause is, and the settings that are "auto"."""
    steps = steps.model_copy(update=_pauses(samples, steps))
    return steps.model_copy(update=_sizes(samples, steps)) if steps.measured else steps


def ball_radius(samples: Samples, steps: Preprocessing, neighbors: int) -> float:
    """The radius within which three in four of a model's input points have so many neighbours."""
    view, reaches = Pipeline(steps, Augmentation(), False).main_view(), []
    for data in map(view, _some(samples)):
        for rows in rows_by_frame(data):
            pos = data.pos.numpy(force=True)[rows]
            reaches.append(KDTree(pos).query(pos, k=[min(neighbors, len(pos))])[0])
    return float(np.quantile(np.concatenate(reaches), 0.75)) or 1.0
