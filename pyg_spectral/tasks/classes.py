"""What the tasks with classes share."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_spectral.progress import progress
from pyg_spectral.tasks import metrics
from pyg_spectral.tasks.base import Merges, Scores, Task


class Tally(NamedTuple):
    """A sample's filled cells of the confusion matrix, their counts, and what else is scored."""

    cells: ndarray
    counts: ndarray
    extra: Any = None


def class_weights(counts: ndarray, rule: str | None) -> Tensor | None:
    if rule is None:
        return None
    frequency = np.maximum(counts, 1) / counts.sum()
    weights = frequency ** (-1 / 3) if rule == "cube_root" else 1 / np.log(1.2 + frequency)
    return torch.from_numpy(np.where(counts > 0, weights / weights.min(), 1)).float()


def labels_of(data: Data, classes: int | None = None) -> Tensor:
    if data.get("y") is None:
        raise ValueError("The samples have no labels (y)")
    labels = torch.as_tensor(data.y).flatten()
    if labels.is_floating_point() and not labels.equal(labels.round()):
        raise ValueError("The labels (y) must be class numbers, and some are fractions")
    if classes and labels.is_cpu and len(labels) and labels.max() >= classes:
        raise ValueError(f"A label is {int(labels.max())}, and the model has {classes} classes")
    return labels.long().clamp(min=-1)


def _new_name(merges: Merges, name: str, value: int | None) -> str | None:
    for new, old in merges.items():
        if {name, str(value)} & set(map(str, [old] if isinstance(old, str | int) else old)):
            return new
    return None


class ClassTask(Task):
    """Cross-entropy, mean probabilities and a confusion matrix. Negative labels count nowhere."""

    weights: Tensor | None = None
    smoothing = 0.0
    _truths: ndarray | None = None  # The scored class for each of the data's, and last -1.
    _answers: Tensor | None = None  # The scored class for each of the model's.

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self.classes, self.label_values = list(classes), list(range(len(classes)))

    def for_training(self, samples: Any, output: Any, weighting: str | None, smooth: float) -> Self:
        width, source = output.size(1), samples.source
        classes = list(map(str, self.classes or getattr(source, "classes", None) or range(width)))
        if len(classes) != width:
            raise ValueError(f"The data have {len(classes)} classes, and the model has {width}")
        if width == 1:
            raise ValueError(
                f"There is one class, '{classes[0]}', so any model would score 100%. Check the "
                "labels and the folder's layout, and that the model gives a logit for each class."
            )
        values = list(getattr(source, "label_values", range(width)))
        task = self.replace(classes=classes, label_values=values, smoothing=smooth)
        if weighting or self.per_point:
            task._count(samples, weighting)
        return task

    def _count(self, samples: Any, weighting: str | None) -> None:
        counts, sizes, seen = np.zeros(len(self.classes), np.int64), [], set()
        for data in progress(samples, "Counting labels", unit="sample"):
            labels = labels_of(data, len(counts)).numpy(force=True)
            counts += (own := np.bincount(labels[labels >= 0], minlength=len(counts)))
            sizes.append(int(own.sum()))
            seen.add(int(data.category) if "category" in data else None)
        if not counts.any():
            raise ValueError("No training point has a label")
        self.weights, self.label_counts = class_weights(counts, weighting), sizes
        if parts := getattr(samples.source, "category_parts", None):
            named = enumerate(samples.source.categories)
            self.categories = {n: {"index": i, "parts": parts[i]} for i, n in named if i in seen}

    def for_scoring(self, dataset: Any, merges: Merges | None = None, clip_length: int = 1) -> Self:
        """Classes are matched by name, and per-point labels by value. Merges act on both sides."""

        def listed(owner: Any) -> list[tuple[str, int | None]]:
            values = getattr(owner, "label_values", None) if self.per_point else None
            values = values or [None] * len(owner.classes)
            return list(zip(map(str, owner.classes), values, strict=True))

        merges, known = merges or {}, listed(self)
        present = listed(dataset) if getattr(dataset, "classes", None) else known
        for new, old in merges.items():
            for member in [old] if isinstance(old, str | int) else old:
                if not any(_new_name({new: member}, *own) for own in known + present):
                    raise ValueError(f"Neither the model nor the data have a class '{member}'")
        # Two label values may share a name, so a class that is not merged is known by its place.
        keys = [
            _new_name(merges, name, value) or (name if name in merges else place)
            for place, (name, value) in enumerate(known)
        ]
        scored = list(dict.fromkeys(keys))
        by_name = {name: key for (name, _), key in zip(known, keys, strict=True)}
        by_value = dict(zip(self.label_values, keys, strict=True))
        truths, unknown = [], []
        for name, value in present:
            own = by_name.get(name) if value is None else by_value.get(value)
            key = _new_name(merges, name, value) or own
            if key in scored:
                truths.append(scored.index(key))
            else:
                unknown.append(name if value is None else str(value))
        if unknown:
            raise ValueError(
                f"The data have classes that the model lacks: {', '.join(unknown[:10])}. "
                "--merge MODELS=DATAS gives one the name of a class of the model."
            )
        return self.replace(
            classes=[key if isinstance(key, str) else self.classes[key] for key in scored],
            clip_length=clip_length,
            _truths=np.array([*truths, -1]),
            _answers=torch.tensor([scored.index(key) for key in keys]) if merges else None,
        )

    def loss(self, output: Any, batch: Batch) -> Tensor:
        labels = labels_of(batch, output.size(1))
        if len(labels) != len(output):
            raise ValueError(
                f"{self.name} needs one label for each {'point' if self.per_point else 'sample'}: "
                f"there are {len(labels)} for the model's {len(output)} rows"
            )
        if self.weights is not None:
            self.weights = self.weights.to(output.device)
        losses = F.cross_entropy(
            output.float(),
            labels,
            self.weights,
            ignore_index=-1,
            reduction="sum",
            label_smoothing=self.smoothing,
        )
        return losses / (labels >= 0).sum().clamp(min=1)

    def merge(self, data: Data, outputs: Iterable[tuple[Data, Tensor]], voting: bool) -> Tensor:
        """The mean of the views' probabilities or, when voting, of their logits."""
        if voting:
            return super().merge(data, outputs, voting).softmax(dim=-1)
        return super().merge(data, ((view, x.softmax(dim=1)) for view, x in outputs), voting)

    def truth(self, data: Data) -> ndarray:
        """A sample's labels as numbers of this task's classes."""
        count = len(self.classes if self._truths is None else self._truths[1:])
        labels = labels_of(data, count).numpy(force=True)
        return labels if self._truths is None else self._truths[labels]

    def measure(self, result: Tensor, data: Data) -> Tally:
        size, result = len(self.classes), result.reshape(-1, result.size(-1))
        if self._answers is not None:
            result = result.new_zeros(len(result), size).index_add_(1, self._answers, result)
        truth, predicted = self.truth(data), result.argmax(dim=1).numpy()
        if len(truth) != len(predicted):
            raise ValueError(f"A sample has {len(truth)} labels for {len(predicted)} answers")
        return Tally(*np.unique((truth * size + predicted)[truth >= 0], return_counts=True))

    def confusion(self, measures: Iterable[Tally]) -> ndarray:
        """The counts, with a row for each true class."""
        total = np.zeros(len(self.classes) ** 2, np.int64)
        for cells, counts, _ in measures:
            total[cells] += counts
        return total.reshape(len(self.classes), -1)

    def scores(self, measures: Sequence[Tally]) -> Scores:
        if not (total := self.confusion(measures)).any():
            raise ValueError("No point to score has a label")
        right, true, given = total.diagonal(), total.sum(axis=1), total.sum(axis=0)
        return {
            "accuracy": metrics.accuracy(total),
            "class_accuracy": metrics.class_accuracy(total),
            "per_class": {
                name: {
                    "count": int(true[i]),
                    "recall": float(right[i] / true[i]) if true[i] else None,
                    "precision": float(right[i] / given[i]) if given[i] else None,
                }
                for i, name in enumerate(self.classes)
                if true[i] or given[i]
            },
        }

    def describe(self, result: Tensor, top: int) -> dict[str, Any]:
        shares, best = result.topk(min(top, len(result)))
        ranked = dict(zip((self.classes[i] for i in best), shares.tolist(), strict=True))
        return {"label": next(iter(ranked)), "top": ranked}
