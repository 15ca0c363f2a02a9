"""Batches of views, and the stream of them that training consumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from pyg_spectral.training.recipe import Model, Preprocessing, Recipe
from pyg_spectral.training.scene import Scene
from pyg_spectral.training.views import View, random_selection, render

# Scenes that are cut into tiles or paced cost more to prepare, so this many points are kept.
_CACHED_POINTS = 30_000_000


class Batch(NamedTuple):
    x: Tensor | None
    pos: Tensor
    time: Tensor
    batch: Tensor
    category: Tensor | None
    y: Tensor | None

    @staticmethod
    def of(views: Sequence[View], labels: Sequence[ndarray | None] = (None,)) -> "Batch":
        def joined(parts: Sequence[Any]) -> Any:
            return None if parts[0] is None else torch.from_numpy(np.concatenate(parts))

        x, pos, time, _, categories = zip(*views, strict=True)
        batch = torch.from_numpy(np.repeat(np.arange(len(views)), [len(part) for part in pos]))
        category = None if categories[0] is None else torch.tensor(categories)
        return Batch(joined(x), joined(pos), joined(time), batch, category, joined(labels))

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(
            None if part is None else part.to(device, non_blocking=True) for part in self
        )

    def through(self, model: nn.Module, kind: Model) -> Any:
        if kind.takes_videos:
            return model(self.x, self.pos, self.time, self.batch)
        if kind.task == "segmentation":
            return model(self.x, self.pos, self.batch, self.category)
        return model(self.x, self.pos, self.batch)


class TrainingBatches(torch.utils.data.Dataset):
    """Item ``step`` is this process's parts of that step's batch, each with its share and seed.

    A batch is a function of the recipe and the step alone. So a resumed run, and a run with other
    workers, sees the same data, and there is no random state to save.
    """

    def __init__(
        self,
        dataset: Any,
        visits: ndarray,
        recipe: Recipe,
        steps: Preprocessing,
        rank: int,
        processes: int,
    ) -> None:
        self.dataset, self.recipe, self.steps = dataset, recipe, steps
        self.pool = np.repeat(np.arange(len(dataset)), visits)
        parts = processes * recipe.train.accumulate
        if recipe.train.batch_size < parts:
            raise ValueError(
                f"train.batch_size must be at least {parts}, one for each part of a step"
            )
        self.parts = np.array_split(np.arange(recipe.train.batch_size), parts)[rank::processes]
        self._order: tuple[int, ndarray] = -1, self.pool
        self._scenes: dict[int, tuple] = {}
        self._cached_points = 0

    def _index(self, position: int) -> int:
        lap, place = divmod(position, len(self.pool))
        if self._order[0] != lap:
            self._order = (
                lap,
                np.random.default_rng([self.recipe.seed, 0, lap]).permutation(self.pool),
            )
        return int(self._order[1][place])

    def _sample(self, index: int) -> tuple[Scene, Any, ndarray | None]:
        """The scene, its labels and, if they are per point, the rows that have one."""
        if index in self._scenes:
            return self._scenes[index]
        data, task = self.dataset[index], self.recipe.model.task
        scene = Scene(data, self.steps.up or "z", list(self.steps.features), canonical=False)
        labels, labelled = None if task == "pretraining" else data.y.numpy(), None
        if labels is not None and task == "segmentation":
            labels = labels[scene.source]
            labelled = np.flatnonzero(labels >= 0)
        sample = scene, labels, labelled
        is_costly = self.steps.tile_size or self.steps.paced
        if is_costly and self._cached_points + len(scene.pos) <= _CACHED_POINTS:
            self._scenes[index] = sample
            self._cached_points += len(scene.pos)
        return sample

    def __getitem__(self, step: int) -> list[tuple[Batch, float, int]]:
        size, changes, parts = self.recipe.train.batch_size, self.recipe.augment, []
        for slots in self.parts:
            rng = np.random.default_rng([self.recipe.seed, 1, step, slots[0]])
            views, targets = [], []
            for slot in slots:
                scene, labels, labelled = self._sample(self._index(step * size + slot))
                selection = random_selection(scene, self.steps, changes, rng, labelled)
                views.append(render(scene, selection, self.steps, changes, rng))
                targets.append(labels if labelled is None else labels[views[-1].rows])
            parts.append((Batch.of(views, targets), len(slots) / size, int(rng.integers(1 << 62))))
        return parts
