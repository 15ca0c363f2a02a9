"""Running a trained model on whole clouds, scenes and videos."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from pyg_spectral import io
from pyg_spectral.inference.card import Card
from pyg_spectral.inference.checkpoint import CARD, WEIGHTS, load_weights, locate, read_card
from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.inference.poses import likeliest, poses
from pyg_spectral.inference.running import View, outputs
from pyg_spectral.inference.streaming import Action, Stream
from pyg_spectral.inference.timeline import timeline
from pyg_spectral.models.registry import build_model
from pyg_spectral.tasks import Task, find_task
from pyg_spectral.transforms.geometry import positions


class Predictor:
    r"""A trained model with the preprocessing that it was trained with. See :func:`load`.

    Attributes:
        model (torch.nn.Module): The model, in evaluation mode.
        classes (list[str]): The class names.
        label_values (list[int]): Each class's value in the training files.
        preprocess (callable): The PyG transform from a sample in the training data's axes to the
            model's input. Of a sample that takes several views, it gives the main one.
        task (Task): What the model was trained for.
        card (Card): The checkpoint's description.

    Example:
        >>> import pyg_spectral
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> predictor = pyg_spectral.load("sm3d-modelnet40")
        >>> data = predictor.preprocess(ProceduralShapes(size=1, num_points=2000)[0])
        >>> data.pos.shape, predictor.model(data.x, data.pos).shape
        (torch.Size([768, 3]), torch.Size([1, 40]))
    """

    def __init__(
        self,
        model: nn.Module,
        card: Card,
        task: Task | None = None,
        preprocess: Callable[[Data], Data] | None = None,
    ) -> None:
        self.model, self.card = model.eval(), card
        self.classes, self.label_values = card.classes, card.label_values
        self.task = find_task(task or card.task).replace(
            classes=card.classes,
            label_values=card.label_values,
            categories={name: category.plain() for name, category in card.categories.items()},
        )
        steps, self.own_transform = card.preprocessing, preprocess
        self.pipeline = Pipeline(steps, card.augmentation, self.task.per_point) if steps else None
        saved = self.pipeline.main_view().transforms if self.pipeline else []
        self.preprocess = Compose([preprocess, *saved] if preprocess else saved)

    def __repr__(self) -> str:
        return f"Predictor({self.card.model.name}, {len(self.classes)} classes)"

    @property
    def clip_length(self) -> int:
        return self.pipeline.steps.clip_length if self.pipeline else 1

    def read_options(self, **options: Any) -> dict[str, Any]:
        """The arguments of :func:`~pyg_spectral.read` that give what the model needs."""
        if self.card.own_transforms and self.own_transform is None:
            raise ValueError(
                f"The model was trained on samples after {self.card.own_transforms}, which a "
                "checkpoint cannot repeat. Pass them as load(folder, preprocess=...)."
            )
        columns = self.pipeline.steps.columns if self.pipeline else None
        return ({"features": columns} if columns else {}) | options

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
            up (str, optional): The axis that points up. By default the sample's own :obj:`up`, or
                else that of the training data.
            category (str, optional): The object's category, for a part segmentation model.
            votes (int): Average over so many seeded, augmented views. (default: :obj:`0`)
            **read_options (optional): Arguments of :func:`~pyg_spectral.read`.
        """
        if isinstance(sample, Data):
            return next(self.predict_all([sample], up, category, votes))
        data = io.read(sample, **self.read_options(**read_options))
        try:
            found = next(self.predict_all([data], up, category, votes))
        except ValueError as error:
            raise ValueError(f"{sample}: {error}") from None
        if not self.task.per_point or data.valid.all():
            return found
        holes = found.new_full((len(data.valid), found.size(1)), torch.nan)
        return holes.index_put((data.valid,), found)

    def stream(self, up: str | None = None, pause: int | None = None, votes: int = 0) -> Stream:
        """A :class:`Stream`, which takes a live sensor's frames one at a time."""
        return Stream(self, up, pause, votes)

    def timeline(
        self,
        recording: Data | str | os.PathLike,
        up: str | None = None,
        pause: int | None = None,
        votes: int = 0,
        **read_options: Any,
    ) -> list[Action]:
        """The actions of a long recording, in order. It takes the arguments of :class:`Stream`."""
        stream = self.stream(up, pause, votes)
        return timeline(stream, recording, self.read_options(**read_options))[0]

    def up_of(self, data: Data, up: str | None) -> str | None:
        """The up axis that replaces the training data's, if any does."""
        return up or (None if self.card.fixed_up else data.get("up"))

    def _category(self, data: Data, name: str | None) -> Tensor | None:
        known = {own.casefold(): category.index for own, category in self.card.categories.items()}
        if name is None and not known:
            return None
        index = known.get(name.casefold()) if name is not None else data.get("category")
        if index is None and name is None and len(known) == 1:
            (index,) = known.values()
        if index is None or int(index) not in known.values():
            names = ", ".join(self.card.categories)
            raise ValueError(
                f"the category must be one of {names}" if known else "the model has no categories"
            )
        return torch.tensor([int(index)])

    def _prepared(
        self, data: Data, up: str | None, category: str | None, posed: bool, split: bool
    ) -> list[Data]:
        """The sample, checked and ready to be cut, in each pose that is tried or repetition."""
        if data.get("batch") is not None and data.batch.any():
            raise ValueError(
                "expected one sample, not a batch; use predict_all(batch.to_data_list())"
            )
        data = Data(**data.to_dict()) if "batch" in data else copy.copy(data)
        del data.batch, data.ptr
        data, chosen = data.detach().cpu(), self._category(data, category)
        if chosen is not None or self.pipeline:
            data.category = chosen
        if self.own_transform is not None:
            size, data = data.num_nodes, self.own_transform(data)
            if self.task.per_point and data.num_nodes != size:
                raise ValueError("'preprocess' must keep every point, for each to get a result")
        if self.pipeline is None:
            return [data]
        del data.y
        if len(positions(data)) == 0:
            raise ValueError("the sample has no points")
        if not self.task.per_point and self.clip_length > 1 and data.get("time") is None:
            raise ValueError("the model classifies videos, and this is a single cloud")
        up = self.up_of(data, up)
        if split and self.pipeline.steps.repetitions:
            return list(map(self.pipeline.prepare(up), self.pipeline.repetitions(data, up)))
        searches = self.pipeline.steps.find_pose and not posed
        found = poses(self.pipeline, data, up) if searches else [self.pipeline.prepare(up)(data)]
        self.pipeline.check_units(found[0])
        return found

    def predict_all(
        self,
        samples: Iterable[Data],
        up: str | None = None,
        category: str | None = None,
        votes: int = 0,
        posed: bool = False,
        split: bool = True,
    ) -> Iterator[Tensor]:
        """Yields each sample's result in turn, running the views of several samples together.

        With :obj:`posed`, a model that would look for a sample's pose takes it as it stands. A
        model that was trained on repetitions gives their mean, unless :obj:`split` is off.
        """
        if votes < 0:
            raise ValueError(f"'votes' must not be negative, got {votes}")
        if self.pipeline is None and (votes or up):
            raise ValueError("'votes' and 'up' need preprocessing that is saved with the weights")
        is_split = split and self.pipeline and self.pipeline.steps.repetitions

        def views() -> Iterator[View]:
            for number, data in enumerate(samples):
                for whole in self._prepared(data, up, category, posed, split):
                    for view in self.pipeline.views(whole, votes) if self.pipeline else [whole]:
                        yield View(number, whole, view)

        found = outputs(self.model, self.task, views())
        for _, of_sample in groupby(found, lambda pair: pair[0].sample):
            results = []
            for whole, pairs in groupby(of_sample, lambda pair: pair[0].whole):
                merged = ((self._numbered(view.data), output) for view, output in pairs)
                results.append(self.task.merge(whole, merged, votes > 0))
            yield torch.stack(results).mean(dim=0) if is_split else likeliest(results, up)

    def _numbered(self, view: Data) -> Data:
        """A sample that was not cut is its own view, whatever ids and weights it brings."""
        if self.pipeline is None:
            view = copy.copy(view)
            view.n_id, view.view_weight = torch.arange(view.num_nodes), None
        return view


def load(
    name_or_folder: str | Path,
    device: str | torch.device = "cpu",
    *,
    model: nn.Module | None = None,
    task: Task | None = None,
    preprocess: Callable[[Data], Data] | None = None,
) -> Predictor:
    r"""Loads a checkpoint folder or a bundled model. It imports nothing that a checkpoint names.

    Args:
        name_or_folder (str or Path): A folder, or a name such as :obj:`"sm3d-modelnet40"`.
        device (str or torch.device): Where the model runs. (default: :obj:`"cpu"`)
        model (torch.nn.Module, optional): The module to fill, if its class is not registered.
        task (Task, optional): The task, if its class takes arguments.
        preprocess (callable, optional): Applied to each sample before any saved preprocessing,
            for a model that :func:`~pyg_spectral.training.fit` trained on your own transforms.

    Example:
        >>> import pyg_spectral
        >>> pyg_spectral.load("sts-mixer-msr").classes[:2]
        ['high arm wave', 'horizontal arm wave']
    """
    folder = locate(name_or_folder)
    card = read_card(folder)
    if model is None:
        try:
            with torch.random.fork_rng(devices=[]):  # Building draws weights that are replaced.
                model = build_model(card.model.name, card.model.arguments)
        except ValueError as error:
            raise ValueError(f"{folder / CARD}: {error}") from error
    load_weights(model, folder / WEIGHTS)
    return Predictor(model.to(device), card, task, preprocess)
