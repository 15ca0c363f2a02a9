"""Each task's loss."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """Both directions' mean squared distance to the nearest point, for ``[*, points, 3]``."""
    squares = (a.float()[..., :, None, :] - b.float()[..., None, :, :]).square().sum(dim=-1)
    return squares.min(dim=-1).values.mean(dim=-1) + squares.min(dim=-2).values.mean(dim=-1)


def class_weights(counts: ndarray, rule: str | None) -> Tensor | None:
    if rule is None:
        return None
    frequency = np.maximum(counts, 1) / counts.sum()
    weights = frequency ** (-1 / 3) if rule == "cube_root" else 1 / np.log(1.2 + frequency)
    return torch.from_numpy(np.where(counts > 0, weights / weights.min(), 1)).float()


def task_loss(
    output: Any, labels: Tensor | None, weights: Tensor | None, smoothing: float
) -> Tensor:
    """Cross-entropy over the labels that are not -1; without labels, the Chamfer distance."""
    if labels is None:
        return chamfer_distance(*output).mean()
    losses = F.cross_entropy(
        output.float(), labels, weights, ignore_index=-1, reduction="sum", label_smoothing=smoothing
    )
    return losses / (labels >= 0).sum().clamp(min=1)
