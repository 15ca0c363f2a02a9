"""One class for each sample."""

from collections.abc import Sequence

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.tasks import metrics
from pyg_spectral.tasks.base import Scores
from pyg_spectral.tasks.classes import ClassTask, Tally


class Classification(ClassTask):
    r"""The model gives logits :math:`(\textrm{samples}, \textrm{classes})`; :obj:`y` is a class.

    Args:
        classes (Sequence[str], optional): The names; by default the data set's, or numbers.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.tasks import Classification
        >>> task, result = Classification(["cup", "bowl"]), torch.tensor([0.9, 0.1])
        >>> task.scores([task.measure(result, Data(y=y)) for y in (0, 0, 0, 1)])["accuracy"]
        0.75
    """

    name = layout = "classification"
    clip_length = 1

    def measure(self, result: Tensor, data: Data) -> Tally:
        fills_a_clip = self.clip_length > 1 and data.time.unique().numel() >= self.clip_length
        return super().measure(result, data)._replace(extra=fills_a_clip)

    def scores(self, measures: Sequence[Tally]) -> Scores:
        scores = super().scores(measures)
        if (unpadded := self.confusion(own for own in measures if own.extra)).any():
            scores["accuracy_unpadded"] = metrics.accuracy(unpadded)
            scores["samples_unpadded"] = int(unpadded.sum())
        return scores
