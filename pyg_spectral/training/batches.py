"""The stream of batches that training consumes."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Batch, Data

from pyg_spectral.datasets import PointDataset
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.inference.running import collate
from pyg_spectral.tasks import Task
from pyg_spectral.training.samples import Samples, seeded
from pyg_spectral.training.settings import Settings

# Samples are prepared once, and this many of their points are kept.
_CACHED_POINTS = 30_000_000


class Part(NamedTuple):
    """What one process runs at once, its share of the step, and the seed for its dropout."""

    batch: Batch
    share: float
    seed: int


def visits(samples: int, task: Task, pipeline: Pipeline | None) -> ndarray:
    """How often each sample comes up in a pass: never without labels, more with more tiles."""
    counts = np.ones(samples) if task.label_counts is None else np.array(task.label_counts)
    is_tiled = pipeline and pipeline.steps.tile_side
    return (np.ceil(4 * counts / counts.mean()) if is_tiled else counts > 0).astype(np.int64)


class RandomViews:
    """Gives a sample as the model is trained on it: as it is, or as a random view."""

    def __init__(self, samples: Samples, pipeline: Pipeline | None) -> None:
        self.samples, self._prepared, self._room = samples, dict[int, Data](), 0
        self._prepare = pipeline and pipeline.prepare(ordered=False)
        self._view = pipeline and pipeline.random_view()
        if isinstance(samples.source, list | PointDataset) and samples.transforms is None:
            self._room = _CACHED_POINTS  # Any other set may give a new sample each time.

    def __call__(self, index: int) -> Data:
        if not (self._prepare and self._view):
            return self.samples.draw(index)
        if not self._room:
            return self._view(self._prepare(self.samples.draw(index)))
        if (data := self._prepared.get(index)) is None:
            data = self._prepare(self.samples.draw(index))
            if len(data.pos) < self._room:
                self._prepared[index], self._room = data, self._room - len(data.pos)
        return self._view(data)


class TrainingBatches(torch.utils.data.Dataset):
    """Item ``step`` is this process's parts of that step's batch.

    A batch is a function of the settings and the step alone. So a resumed run, and a run with other
    workers, sees the same data, and there is no random state to save.
    """

    def __init__(
        self, views: RandomViews, visits: ndarray, settings: Settings, rank: int, processes: int
    ) -> None:
        self.views, self.seed, self.size = views, settings.seed, settings.train.batch_size
        self.pool = np.repeat(np.arange(len(visits)), visits)
        parts = processes * settings.train.accumulate
        if self.size < parts:
            raise ValueError(
                f"train.batch_size must be at least {parts}, one for each part of a step"
            )
        self.parts = np.array_split(np.arange(self.size), parts)[rank::processes]
        self._order: tuple[int, ndarray] = -1, self.pool

    def _index(self, position: int) -> int:
        lap, place = divmod(position, len(self.pool))
        if self._order[0] != lap:
            self._order = lap, np.random.default_rng([self.seed, 0, lap]).permutation(self.pool)
        return int(self._order[1][place])

    def __getitem__(self, step: int) -> list[Part]:
        parts = []
        for slots in self.parts:
            with seeded(self.seed, 1, step, slots[0]) as stream:
                views = [self.views(self._index(step * self.size + int(slot))) for slot in slots]
                seed = int(stream.integers(1 << 62))
            parts.append(Part(collate(views), len(slots) / self.size, seed))
        return parts
