"""Choosing samples, and preparing them as a trained model sees them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.inference import Predictor
from pyg_spectral.models.calling import forward_parameters
from pyg_spectral.training.scoring import stated_up


def spread_over_classes(dataset: Any, samples: int, seed: int = 0) -> Any:
    """A seeded subset that takes one sample of each class, or object category, in turn.

    Example:
        >>> from pyg_spectral.analysis import spread_over_classes
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> len({int(data.y) for data in spread_over_classes(ProceduralShapes(size=24), 8)})
        8
    """
    check_counts(samples=samples)
    if len(dataset) == 0:
        raise ValueError("There are no samples")
    order = np.random.default_rng(seed).permutation(len(dataset))
    key = "category" if "category" in dataset[0] else "y"
    if key not in dataset[0] or dataset[0][key].numel() != 1:
        return dataset[order[:samples]]
    labels = np.array([int(dataset[int(index)][key]) for index in order])
    turn = np.empty_like(order)
    for label in np.unique(labels):
        turn[labels == label] = np.arange((labels == label).sum())
    return dataset[order[turn.argsort(kind="stable")[:samples]]]


def up_axis(predictor: Predictor, dataset: Any, up: str | None) -> str:
    steps = predictor.card.preprocessing
    return up or stated_up(predictor.card, dataset) or (steps and steps.up) or "z"


def label_fault(predictor: Predictor, dataset: Any) -> str | None:
    """Why the data's labels cannot be compared with the model's classes."""
    try:
        predictor.task.for_scoring(dataset)
    except ValueError as error:
        return str(error).replace("The", "the", 1).partition(". ")[0]
    return None if "y" in dataset[0] else "the data have no labels"


def model_labels(predictor: Predictor, dataset: Any, data: Data) -> Tensor:
    task: Any = predictor.task.for_scoring(dataset)
    return torch.from_numpy(task.truth(data))


def model_inputs(predictor: Predictor, dataset: Any, up: str | None = None) -> list[Data]:
    r"""Each sample as the predictor shows it to its model: sampled, scaled and with y up.

    Of a sample that takes several clips or tiles, it is the main one. If the model is a
    classifier that knows the data's classes, :obj:`y` is the model's number for the sample's.

    Args:
        predictor (Predictor): The result of :func:`~pyg_spectral.load`.
        dataset (PointDataset): The samples.
        up (str, optional): The axis that points up; by default the data set's.

    Example:
        >>> import pyg_spectral
        >>> from pyg_spectral.analysis import model_inputs
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> model_inputs(pyg_spectral.load("sm3d-modelnet40"), ProceduralShapes(size=1))
        [Data(pos=[512, 3])]
    """
    pipeline, taken = predictor.pipeline, {"pos", *forward_parameters(predictor.model)}
    preprocess = (
        pipeline.main_view(up_axis(predictor, dataset, up)) if pipeline else predictor.preprocess
    )
    has_one_class = predictor.classes and not predictor.task.per_point
    is_labelled, inputs = has_one_class and not label_fault(predictor, dataset), []
    for data in dataset:
        view = preprocess(data).to_dict()
        sample = Data(**{k: x for k, x in view.items() if k != "y" and taken & {k, "data"}})
        if is_labelled:
            sample.y = model_labels(predictor, dataset, data)
        inputs.append(sample)
    return inputs


def class_labels(data: Data) -> Tensor:
    """The one label of each sample of a batch."""
    if "y" not in data or data.y.numel() != data.num_graphs:
        raise ValueError("Each sample needs one class label as 'y'")
    return data.y.flatten().cpu()


def middle_frame(data: Any) -> Tensor:
    """Which rows lie in a video's middle frame. All of a cloud's do."""
    if (time := getattr(data, "time", None)) is None:
        return torch.ones_like(data.pos[:, 0], dtype=torch.bool)
    frames = time.unique()
    return time == frames[len(frames) // 2]
