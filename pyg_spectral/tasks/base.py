"""The base class of tasks."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

Scores = dict[str, Any]
# Each new class, with the names or label values of those that it replaces.
Merges = Mapping[str, str | int | Sequence[str | int]]

_TASKS: dict[str, type["Task"]] = {}


class Task(ABC):
    r"""A loss, a way to merge the outputs for a sample's views, and scores.

    A subclass needs :meth:`loss` and :meth:`measure`. Defining it lets recipes and checkpoints use
    its :obj:`name`, which is by default the class's.

    Attributes:
        per_point (bool): Whether the model answers for each point, not for the sample.
        layout (str): How folders are read: as for :obj:`"classification"`,
            :obj:`"segmentation"`, or :obj:`"pretraining"`, without labels.
        lower_is_better (bool): Of the first score, by which validation selects.
        classes (list[str]): The class names, if the task has classes.
        label_values (list[int]): Each class's value in the training files.
        categories (dict): In part segmentation, each object category's index and parts.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.tasks import Task
        >>> class Regression(Task):
        ...     lower_is_better = True
        ...     def loss(self, output, batch):
        ...         return (output.flatten() - batch.y).square().mean()
        ...     def measure(self, result, data):
        ...         return {"error": float((result - data.y).abs())}
        >>> task = Regression()
        >>> task.scores([task.measure(torch.tensor([3.0]), Data(y=torch.tensor([1.0])))])
        {'error': 2.0}
    """

    name: ClassVar[str]
    per_point: ClassVar[bool] = False
    layout: ClassVar[str] = "pretraining"
    lower_is_better: ClassVar[bool] = False

    classes: Sequence[str] = ()
    label_values: Sequence[int] = ()
    categories: Mapping[str, Any] = {}
    #: After :meth:`for_training`, the number of labels in each sample, if they were counted.
    label_counts: Sequence[int] | None = None

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        if (taken := _TASKS.get(cls.name)) and taken.__module__.startswith("pyg_spectral."):
            raise ValueError(f"'{cls.name}' is one of pyg_spectral's tasks: choose another name")
        _TASKS[cls.name] = cls

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'{len(self.classes)} classes' if self.classes else ''})"

    def replace(self, **attributes: Any) -> Self:
        """A copy with other attributes."""
        task = copy.copy(self)
        vars(task).update(attributes)
        return task

    def for_training(self, samples: Any, output: Any, weighting: str | None, smooth: float) -> Self:
        """The task with what it takes from the training samples and from one model output."""
        if weighting or smooth:
            raise ValueError(f"{self.name} takes no class_weights or label_smoothing")
        return self

    def with_iou_loss(self, weight: float) -> Self:
        """The task whose loss also has a smooth stand-in for the mean IoU."""
        raise ValueError(f"{self.name} takes no iou_loss")

    def for_scoring(self, dataset: Any, merges: Merges | None = None, clip_length: int = 1) -> Self:
        """The task, ready to measure the samples of this data set."""
        if merges:
            raise ValueError(f"{self.name} has no classes to merge")
        return self

    @abstractmethod
    def loss(self, output: Any, batch: Batch) -> Tensor:
        """The mean loss of a batch."""

    def split(self, output: Any, batch: Batch) -> Sequence[Tensor]:
        """The output for each view of a batch, on the CPU: one row, or one for each point."""
        sizes = batch.ptr.diff().tolist() if self.per_point else [1] * batch.num_graphs
        if not isinstance(output, Tensor) or output.shape[:1] != (sum(sizes),):
            found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"{self.name} needs a row for each of the {sum(sizes)} "
                f"{'points' if self.per_point else 'samples'}, and the model gives {found}. "
                "Is the task the right one?"
            )
        return output.float().cpu().reshape(len(output), -1).split(sizes)

    def merge(self, data: Data, outputs: Iterable[tuple[Data, Tensor]], voting: bool) -> Tensor:
        """A sample's result from each view with its output: by default their weighted mean."""
        size = data.num_nodes if self.per_point else 1
        total, weight = None, torch.zeros(size)
        for view, output in outputs:
            total = torch.zeros(size, output.size(1)) if total is None else total
            rows = view.n_id if self.per_point else torch.zeros(1, dtype=torch.long)
            own = view.get("view_weight", torch.ones(len(rows)))
            total.index_add_(0, rows, output * own[:, None])
            weight.index_add_(0, rows, own)
        assert total is not None
        mean = total.div_(weight[:, None])
        return mean if self.per_point else mean[0]

    @abstractmethod
    def measure(self, result: Tensor, data: Data) -> Any:
        """What :meth:`scores` needs of one sample: by default, a dictionary of numbers."""

    def scores(self, measures: Sequence[Any]) -> Scores:
        """The scores of all samples, the main one first: by default each number's mean."""
        return {key: fmean(own[key] for own in measures) for key in measures[0]}

    def merit(self, scores: Scores) -> float:
        """Higher for a better model."""
        return next(iter(scores.values())) * (-1 if self.lower_is_better else 1)

    def describe(self, result: Tensor, top: int) -> dict[str, Any]:
        """What ``predict`` reports about a result."""
        if self.per_point:
            return {"label": None, "points": len(result), "mean": result.nanmean(dim=0).tolist()}
        return {"label": None, "result": result.tolist()}

    def point_labels(self, result: Tensor) -> Tensor | None:
        """The integers that ``predict`` writes into a file, if there are any."""
        return None


def find_task(task: Task | str) -> Task:
    r"""The task of a name, such as :obj:`"classification"`. A :class:`Task` is returned as it is.

    Example:
        >>> from pyg_spectral.tasks import find_task
        >>> find_task("segmentation").per_point
        True
    """
    if isinstance(task, Task):
        return task
    known = {name: cls for name, cls in _TASKS.items() if not cls.__abstractmethods__}
    if task not in known:
        raise ValueError(
            f"The task {task!r} is none of {', '.join(sorted(known))}. For your own, import the "
            "module that defines it (--import FILE)."
        )
    return known[task]()
