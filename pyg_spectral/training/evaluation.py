"""Scoring a model on a data set."""

from collections.abc import Iterator
from itertools import tee
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from tqdm import tqdm

from pyg_spectral.training import metrics
from pyg_spectral.training.checkpoint import CARD, list_folds, locate
from pyg_spectral.training.predictor import Predictor, load
from pyg_spectral.training.processes import accelerator, gather, main_first
from pyg_spectral.training.run_folder import RESULTS
from pyg_spectral.training.splits import open_for_scoring

Scores = dict[str, Any]


def class_map(predictor: Predictor, dataset: Any) -> ndarray:
    """The model's class for each of the data set's, and last -1 for its ignored label."""
    by_value = predictor.task == "segmentation"
    known = predictor.label_values if by_value else predictor.classes
    present = dataset.label_values if by_value else dataset.classes
    if unknown := [str(label) for label in present if label not in known]:
        raise ValueError(f"The data have classes that the model lacks: {', '.join(unknown[:10])}")
    return np.array([*(known.index(label) for label in present), -1])


def predictions(
    predictor: Predictor, dataset: Any, **options: Any
) -> Iterator[tuple[Any, torch.Tensor]]:
    """Each sample, with the predictor's result."""
    samples, again = tee(dataset[index] for index in range(len(dataset)))
    options["up"] = options.get("up") or predictor.card.recipe.preprocess.up or dataset.up
    return zip(again, predictor.predict_all(samples, **options), strict=True)


def confusions(predictor: Predictor, dataset: Any, **options: Any) -> Iterator[tuple[Any, ndarray]]:
    """Each sample, with its confusion matrix over the model's classes."""
    classes = class_map(predictor, dataset)
    for data, found in predictions(predictor, dataset, **options):
        predicted = found.argmax(dim=-1).numpy().reshape(-1)
        yield (
            data,
            metrics.confusion_matrix(classes[data.y.numpy()], predicted, len(predictor.classes)),
        )


def score(predictor: Predictor, dataset: Any, votes: int = 0, up: str | None = None) -> Scores:
    """Scores every sample once. Among several processes, each takes whole samples."""
    if len(dataset) == 0:
        raise ValueError("There are no samples to score")
    state = accelerator()
    own = dataset[state.process_index :: state.num_processes]
    scores: Scores = {"samples": len(dataset)} | ({"votes": votes} if votes else {})

    def shown(items: Any) -> Any:
        return tqdm(
            items, "Scoring", len(own), leave=False, disable=None if state.is_main_process else True
        )

    if predictor.task == "pretraining":
        errors = gather(
            [float(x) for _, x in shown(predictions(predictor, own, votes=votes, up=up))]
        )
        return {"chamfer": float(np.mean(sorted(errors)))} | scores

    clip_length, size = predictor.card.preprocessing.clip_length, len(predictor.classes)
    parts = {category.index: category.parts for category in predictor.card.categories.values()}
    totals, shapes = np.zeros((2, size, size), np.int64), []
    for data, confusion in shown(confusions(predictor, own, votes=votes, up=up)):
        totals[0] += confusion
        if predictor.task == "classification" and clip_length > 1:
            totals[1] += confusion * (data.time.unique().numel() >= clip_length)
        if parts and "category" in data:
            shapes.append(
                (metrics.shape_iou(confusion, parts[int(data.category)]), int(data.category))
            )
    total, unpadded = np.sum(gather([totals]), axis=0)
    if not total.any():
        raise ValueError("No point to score has a label")
    scores = {
        "accuracy": metrics.accuracy(total),
        "class_accuracy": metrics.class_accuracy(total),
    } | scores
    if unpadded.any():
        scores |= {
            "accuracy_unpadded": metrics.accuracy(unpadded),
            "samples_unpadded": int(unpadded.sum()),
        }
    if shapes := sorted(gather(shapes)):
        by_shape, by_category = metrics.part_ious(*zip(*shapes, strict=True))
        return {"miou": by_shape, "category_miou": by_category} | scores
    if predictor.task == "segmentation":
        ious = zip(predictor.classes, metrics.class_ious(total).tolist(), strict=True)
        per_class = {name: iou for name, iou in ious if not np.isnan(iou)}
        return {"miou": metrics.mean_iou(total)} | scores | {"iou": per_class}
    return scores


def over_folds(folds: list[Scores]) -> Scores:
    """The few-shot protocol's figures: the mean and the standard deviation over its folds."""
    accuracies = [fold["accuracy"] for fold in folds]
    summary: Scores = {"accuracy": fmean(accuracies), "accuracy_std": pstdev(accuracies)}
    return summary | {"folds": accuracies} | {k: v for k, v in folds[0].items() if k == "votes"}


def evaluate(
    model: str | Path,
    data: str | Path | None = None,
    split: str = "test",
    votes: int = 0,
    up: str | None = None,
) -> Scores:
    r"""Scores a checkpoint, a bundled model or the folds of a few-shot run.

    Args:
        model (str or Path): As for :func:`load`.
        data (str or Path, optional): The data set's folder; by default the one trained on.
        split (str): The split to score. Another folder without splits is all test data.
            (default: :obj:`"test"`)
        votes (int): Average over so many seeded, augmented views. (default: :obj:`0`)
        up (str, optional): The axis that points up in the data, if they do not say.
    """
    folder = locate(model)
    if not (folder / CARD).is_file() and (folds := list_folds(folder)):
        if not (folder / RESULTS).is_file():
            raise ValueError(f"{folder} has unfinished folds: repeat the command that trained it")
        return over_folds([evaluate(fold, data, split, votes, up) for fold in folds])
    predictor = load(folder, accelerator().device)
    with main_first():
        dataset = open_for_scoring(predictor.card, data, split)
    return score(predictor, dataset, votes, up)


def summarize(scores: Scores) -> str:
    """The scores as one line of text."""
    if "chamfer" in scores:
        return f"Chamfer distance {scores['chamfer']:.5f}"
    if "folds" in scores:
        text = f"accuracy {scores['accuracy']:.1%} +/- {scores['accuracy_std']:.1%}"
        text += f" over {len(scores['folds'])} folds"
    else:
        names = {
            "miou": "mIoU",
            "category_miou": "category mIoU",
            "accuracy": "accuracy",
            "class_accuracy": "class accuracy",
        }
        text = ", ".join(
            f"{name} {scores[key]:.1%}" for key, name in names.items() if key in scores
        )
        text += f" on {scores['samples']:,} samples"
    if "accuracy_unpadded" in scores:
        share, count = scores["accuracy_unpadded"], scores["samples_unpadded"]
        text += f" ({share:.1%} on the {count:,} that fill a clip)"
    return text + (f", with voting over {scores['votes']} views" if "votes" in scores else "")
