"""Scores from confusion matrices, whose rows are the true classes."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray


def confusion_matrix(truth: ndarray, predicted: ndarray, num_classes: int) -> ndarray:
    """Counts the pairs, leaving out those whose true label is negative."""
    pairs = (truth * num_classes + predicted)[truth >= 0]
    return np.bincount(pairs, minlength=num_classes**2).reshape(num_classes, num_classes)


def accuracy(confusion: ndarray) -> float:
    return float(confusion.trace() / confusion.sum())


def class_accuracy(confusion: ndarray) -> float:
    """The mean recall of the classes that occur."""
    totals = confusion.sum(axis=1)
    return float(np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0]))


def class_ious(confusion: ndarray) -> ndarray:
    """Intersection over union; NaN for a class that neither occurs nor is predicted."""
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal()
    return np.where(union > 0, confusion.diagonal() / np.maximum(union, 1), np.nan)


def mean_iou(confusion: ndarray) -> float:
    return float(np.nanmean(class_ious(confusion)))


def shape_iou(confusion: ndarray, parts: Sequence[int]) -> float:
    """One shape's mean over its category's parts, where a part absent from both scores 1."""
    return float(np.nan_to_num(class_ious(confusion)[list(parts)], nan=1).mean())


def part_ious(shape_ious: Sequence[float], categories: Sequence[int]) -> tuple[float, float]:
    """The mean over shapes, and the mean over categories of each one's mean."""
    ious, category = np.array(shape_ious), np.array(categories)
    by_category = [ious[category == own].mean() for own in np.unique(category)]
    return float(ious.mean()), float(np.mean(by_category))
