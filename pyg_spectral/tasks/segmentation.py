"""One class for each point."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_spectral.tasks import metrics
from pyg_spectral.tasks.base import Merges, Scores
from pyg_spectral.tasks.classes import ClassTask, Tally, labels_of

_IOU_POINTS = 4096


def lovasz_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The Lovász extension of one minus the IoU, averaged over the classes that are present."""
    truth = (labels == torch.arange(logits.size(1), device=labels.device)[:, None]).float()
    errors = (truth - logits.float().softmax(dim=1).T).abs() * (labels >= 0)
    errors, order = errors.sort(dim=1, descending=True, stable=True)
    truth = truth.gather(1, order)
    sizes = truth.sum(dim=1, keepdim=True)
    losses = 1 - (sizes - truth.cumsum(dim=1)) / (sizes + (1 - truth).cumsum(dim=1))
    steps = losses.diff(dim=1, prepend=torch.zeros_like(sizes))
    return (errors * steps * (sizes > 0)).sum() / sizes.count_nonzero().clamp(min=1)


class Segmentation(ClassTask):
    r"""The model gives logits for each point or node, and :obj:`y` holds each one's class or -1.

    With object categories, only the parts of a sample's :obj:`category` are predicted.

    Args:
        classes (Sequence[str], optional): The names; by default the data set's, or numbers.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.tasks import Segmentation
        >>> task, result = Segmentation(["ground", "roof"]), torch.eye(2)[[0, 0, 1, 1]]
        >>> task.scores([task.measure(result, Data(y=torch.tensor([0, 1, 1, -1])))])["iou"]
        {'ground': 0.5, 'roof': 0.5}
    """

    name = layout = "segmentation"
    per_point = True
    iou_weight = 0.0

    def with_iou_loss(self, weight: float) -> Self:
        return self.replace(iou_weight=weight)

    def loss(self, output: Any, batch: Batch) -> Tensor:
        loss = super().loss(output, batch)
        if not self.iou_weight:
            return loss
        # It sorts each class's errors, and a few thousand tell enough.
        rows = slice(None, None, len(output) // _IOU_POINTS + 1)
        return loss + self.iou_weight * lovasz_loss(output[rows], labels_of(batch)[rows])

    def _parts(self, data: Data) -> list[int] | None:
        if not self.categories or "category" not in data:
            return None
        index = int(data.category)
        return next(own["parts"] for own in self.categories.values() if own["index"] == index)

    def for_scoring(self, dataset: Any, merges: Merges | None = None, clip_length: int = 1) -> Self:
        if merges and self.categories:
            raise ValueError("Parts are scored within their categories, so they cannot be merged")
        return super().for_scoring(dataset, merges, clip_length)

    def merge(self, data: Data, outputs: Iterable[tuple[Data, Tensor]], voting: bool) -> Tensor:
        if (parts := self._parts(data)) is not None:
            barred = torch.ones(len(self.classes), dtype=torch.bool)
            barred[parts] = False
            outputs = ((view, x.masked_fill(barred, -torch.inf)) for view, x in outputs)
        return super().merge(data, outputs, voting)

    def measure(self, result: Tensor, data: Data) -> Tally:
        tally = super().measure(result, data)
        if (parts := self._parts(data)) is None:
            return tally
        shape = metrics.shape_iou(self.confusion([tally]), parts), int(data.category)
        return tally._replace(extra=shape)

    def scores(self, measures: Sequence[Tally]) -> Scores:
        scores, total = super().scores(measures), self.confusion(measures)
        ious = zip(self.classes, metrics.class_ious(total).tolist(), strict=True)
        per_class = {name: iou for name, iou in ious if not np.isnan(iou)}
        for name, iou in per_class.items():
            scores["per_class"][name]["iou"] = iou
        if shapes := sorted(own.extra for own in measures if own.extra):
            by_shape, by_category = metrics.part_ious(*zip(*shapes, strict=True))
            return {"miou": by_shape, "category_miou": by_category} | scores
        return {"miou": metrics.mean_iou(total)} | scores | {"iou": per_class}

    def describe(self, result: Tensor, top: int) -> dict[str, Any]:
        return self.describe_counts(result.argmax(dim=1).bincount(minlength=result.size(1)), top)

    def describe_counts(self, counts: Tensor, top: int) -> dict[str, Any]:
        """:meth:`describe`, from each class's number of points."""
        return {"points": int(counts.sum())} | super().describe(counts / counts.sum(), top)

    def point_labels(self, result: Tensor) -> Tensor:
        return torch.tensor(self.label_values)[result.argmax(dim=1)]
