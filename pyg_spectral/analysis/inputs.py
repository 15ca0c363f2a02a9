"""Choosing samples, and preparing them as a trained model sees them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.training import Predictor
from pyg_spectral.training.evaluation import class_map


def spread_over_classes(dataset: Any, samples: int, seed: int = 0) -> Any:
    """A seeded subset that takes one sample of each class, or object category, in turn."""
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
    card = predictor.card
    return up or card.recipe.preprocess.up or dataset.up or card.preprocessing.up or "z"


def label_fault(predictor: Predictor, dataset: Any) -> str | None:
    """Why the data's labels cannot be compared with the model's classes."""
    try:
        class_map(predictor, dataset)
    except ValueError as error:
        return str(error).replace("The", "the", 1)
    return None if "y" in dataset[0] else "the data have no labels"


def model_labels(predictor: Predictor, dataset: Any, y: Tensor) -> Tensor:
    return torch.from_numpy(class_map(predictor, dataset))[y]


def model_inputs(predictor: Predictor, dataset: Any, up: str | None = None) -> list[Data]:
    r"""Each sample as the predictor shows it to its model: sampled, scaled and with y up.

    Of a sample that takes several clips or tiles, it is the middle one. If the model is a
    classifier that knows the data's classes, :obj:`y` is the model's number for the sample's.

    Args:
        predictor (Predictor): The result of :func:`~pyg_spectral.load`.
        dataset (PointDataset): The samples.
        up (str, optional): The axis that points up; by default the data set's.
    """
    inputs = []
    is_labelled = predictor.task == "classification" and not label_fault(predictor, dataset)
    for data in dataset:
        views = list(predictor.views(predictor.scene(data, up_axis(predictor, dataset, up))))
        view, _ = views[len(views) // 2]
        sample = Data(pos=torch.from_numpy(view.pos))
        if view.x is not None:
            sample.x = torch.from_numpy(view.x)
        if predictor.card.model.takes_videos:
            sample.time = torch.from_numpy(view.time)
        if view.category is not None:
            sample.category = torch.tensor([view.category])
        if is_labelled:
            sample.y = model_labels(predictor, dataset, data.y)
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
