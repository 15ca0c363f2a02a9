"""Running a trained model on whole clouds, scenes and videos."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from pyg_spectral import io
from pyg_spectral.training.batches import Batch
from pyg_spectral.training.checkpoint import (
    CARD,
    WEIGHTS,
    Card,
    build_model,
    load_weights,
    locate,
    read_card,
)
from pyg_spectral.training.losses import chamfer_distance
from pyg_spectral.training.scene import Scene
from pyg_spectral.training.survey import check_units
from pyg_spectral.training.views import (
    View,
    covering_selections,
    merge_weights,
    render,
    whole_selections,
)

_POINTS_PER_CPU_BATCH, _POINTS_PER_GPU_BATCH = 1 << 15, 1 << 18
_MESH_POINTS = 8192


@dataclass
class _Tally:
    """A sample's weighted sum over the views that have been run so far."""

    scene: Scene
    total: Tensor
    weight: Tensor
    waiting: int = 0


class Predictor:
    r"""A trained model with the preprocessing that it was trained with.

    Attributes:
        model (torch.nn.Module): The model, in evaluation mode.
        classes (list[str]): The class names.
        label_values (list[int]): Each class's value in the training files.
        card (Card): The checkpoint's description.
    """

    def __init__(self, model: nn.Module, card: Card) -> None:
        self.model, self.card, self.task = model.eval(), card, card.model.task
        self.classes, self.label_values = card.classes, card.label_values

    def __repr__(self) -> str:
        return f"Predictor({self.card.model.name}, {len(self.classes)} classes)"

    def __call__(
        self,
        sample: Data | str | os.PathLike,
        up: str | None = None,
        category: str | None = None,
        votes: int = 0,
        **read_options: Any,
    ) -> Tensor:
        r"""Class probabilities: :math:`(\textrm{classes})`, or :math:`(N, \textrm{classes})`.

        Per-point results follow the input's order. For a file, they have a row of NaN for each
        hole. A pre-trained autoencoder gives its Chamfer error :math:`(1)` instead.

        Args:
            sample (Data or path): A cloud, mesh or video.
            up (str, optional): The axis that points up; by default that of the training data.
            category (str, optional): The object's category, for a part segmentation model.
            votes (int): Average over so many seeded, augmented views. (default: :obj:`0`)
            **read_options (optional): Arguments of :func:`~pyg_spectral.read`.
        """
        if isinstance(sample, Data):
            return next(self.predict_all([sample], up, category, votes))
        data = io.read(sample, **read_options)
        try:
            found = next(self.predict_all([data], up, category, votes))
        except ValueError as error:
            raise ValueError(f"{sample}: {error}") from None
        if self.task != "segmentation" or data.valid.all():
            return found
        return found.new_full((len(data.valid), found.size(1)), torch.nan).index_put(
            (data.valid,), found
        )

    def scene(self, data: Data, up: str | None = None, category: str | None = None) -> Scene:
        """The sample, checked and in canonical order."""
        steps = self.card.preprocessing
        if data.get("batch") is not None and data.batch.any():
            raise ValueError(
                "expected one sample, not a batch; use predict_all(batch.to_data_list())"
            )
        if self.task != "segmentation" and data.get("face") is not None and data.face.numel():
            data = io.sample_mesh(data, max(_MESH_POINTS, steps.num_points))
        scene = Scene(data, up or steps.up or "z", list(steps.features), canonical=True)
        if self.task == "classification" and steps.clip_length > 1 and data.get("time") is None:
            raise ValueError("the model classifies videos, and this is a single cloud")
        check_units(scene, steps)
        scene.category = self._category(scene.category, category)
        return scene

    def _category(self, index: int | None, name: str | None) -> int | None:
        known = {own.casefold(): category.index for own, category in self.card.categories.items()}
        if name is None and not known:
            return None
        if name is not None:
            index = known.get(name.casefold())
        elif index is None and len(known) == 1:
            (index,) = known.values()
        if index not in known.values():
            names = ", ".join(self.card.categories)
            raise ValueError(
                f"the category must be one of {names}" if known else "the model has no categories"
            )
        return index

    def views(self, scene: Scene, votes: int = 0) -> Iterator[tuple[View, Tensor]]:
        """The model's inputs, with the weight of each row of their results."""
        steps, per_point = self.card.preprocessing, self.task == "segmentation"
        for vote in range(max(1, votes)):
            rng = np.random.default_rng(vote) if votes else None
            for selection in (
                covering_selections(scene, steps)
                if per_point
                else whole_selections(scene, steps, rng)
            ):
                view = render(scene, selection, steps, self.card.recipe.augment, rng)
                weights = (
                    merge_weights(scene, view.rows, selection.tile, steps)
                    if per_point
                    else np.array([selection.weight], np.float32)
                )
                yield view, torch.from_numpy(weights)

    @torch.no_grad()
    def _run(self, queue: list[tuple[_Tally, View, Tensor]], average_logits: bool) -> None:
        batch = Batch.of([view for _, view, _ in queue]).to(next(self.model.parameters()).device)
        output = batch.through(self.model, self.card.model)
        if self.task == "pretraining":
            output = chamfer_distance(*output).mean(dim=1, keepdim=True)
        sizes = [len(weights) for _, _, weights in queue]
        parts = {category.index: category.parts for category in self.card.categories.values()}
        for (tally, view, weights), scores in zip(
            queue, output.float().cpu().split(sizes), strict=True
        ):
            if view.category is not None:
                allowed = torch.tensor(parts[view.category])
                scores = torch.full_like(scores, -torch.inf).index_copy(
                    1, allowed, scores[:, allowed]
                )
            if self.task != "pretraining" and not average_logits:
                scores = scores.softmax(dim=1)
            rows = torch.as_tensor(view.rows if self.task == "segmentation" else [0])
            tally.total.index_add_(0, rows, scores * weights[:, None])
            tally.weight.index_add_(0, rows, weights)
            tally.waiting -= 1
        queue.clear()

    def _result(self, tally: _Tally, average_logits: bool) -> Tensor:
        mean = tally.total.div_(tally.weight[:, None])
        mean = mean.softmax(dim=1) if average_logits else mean
        if self.task != "segmentation":
            return mean[0]
        return torch.empty_like(mean).index_copy_(0, torch.as_tensor(tally.scene.source), mean)

    def predict_all(
        self,
        samples: Iterable[Data],
        up: str | None = None,
        category: str | None = None,
        votes: int = 0,
    ) -> Iterator[Tensor]:
        """Yields each sample's result in turn, running the views of several samples together."""
        if votes < 0:
            raise ValueError(f"'votes' must not be negative, got {votes}")
        average_logits = votes > 0 and self.task != "pretraining"
        budget = (
            _POINTS_PER_CPU_BATCH if next(self.model.parameters()).is_cpu else _POINTS_PER_GPU_BATCH
        )
        width = 1 if self.task == "pretraining" else len(self.classes)
        steps = self.card.preprocessing
        view_size = steps.num_points * len(range(0, steps.clip_length, steps.frame_stride))
        tallies: deque[_Tally] = deque()
        queue: list[tuple[_Tally, View, Tensor]] = []
        for data in samples:
            scene = self.scene(data, up, category)
            rows = len(scene.pos) if self.task == "segmentation" else 1
            tallies.append(tally := _Tally(scene, torch.zeros(rows, width), torch.zeros(rows)))
            for view, weights in self.views(scene, votes):
                tally.waiting += 1
                queue.append((tally, view, weights))
                if len(queue) * view_size >= budget:
                    self._run(queue, average_logits)
            while tallies and not tallies[0].waiting:
                yield self._result(tallies.popleft(), average_logits)
        if queue:
            self._run(queue, average_logits)
        for tally in tallies:
            yield self._result(tally, average_logits)


def load(name_or_folder: str | Path, device: str | torch.device = "cpu") -> Predictor:
    r"""Loads a checkpoint folder or a bundled model, such as :obj:`"sm3d-modelnet40"`."""
    folder = locate(name_or_folder)
    card = read_card(folder)
    with torch.random.fork_rng(devices=[]):  # Building draws weights that the stored ones replace.
        model = build_model(card.model, folder / CARD)
    load_weights(model, folder / WEIGHTS)
    return Predictor(model.to(device), card)
