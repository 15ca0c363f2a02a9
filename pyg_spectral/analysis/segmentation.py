"""Predicted beside true per-point labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.analysis.drawing import INK, PALE, label_row, palette, panel, sheet, swatch
from pyg_spectral.analysis.inputs import middle_frame
from pyg_spectral.analysis.points import draw_points
from pyg_spectral.tasks import metrics

_DRAWN_POINTS = 20_000
_WRONG = "#c1121f"


class SegmentationComparison(NamedTuple):
    """Each sample's point accuracy, and its mean IoU over the classes that it has or is given.

    Both are NaN for a sample without any labelled point.
    """

    accuracy: list[float]
    miou: list[float]
    figure: Figure


def compare_segmentation(
    samples: Sequence[Data], predicted: Sequence[Tensor], classes: Sequence[str], up: str = "y"
) -> SegmentationComparison:
    r"""Draws each sample's true labels, its predicted labels and the points where they differ.

    All points are scored. Of a video the middle frame is drawn, and of a large cloud 20,000 points.

    Args:
        samples (Sequence[Data]): Clouds or videos with :obj:`y` :math:`(N)`; :obj:`-1` is ignored.
        predicted (Sequence[Tensor]): Each sample's predicted classes :math:`(N)`.
        classes (Sequence[str]): The classes' names.
        up (str): The axis that points up. (default: :obj:`"y"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.analysis import compare_segmentation
        >>> data = Data(pos=torch.rand(4, 3), y=torch.tensor([0, 0, 1, 1]))
        >>> compare_segmentation([data], [torch.tensor([0, 1, 1, 1])], ["a", "b"]).accuracy
        [0.75]
    """
    if not 0 < len(samples) == len(predicted):
        raise ValueError(f"There are {len(predicted)} predictions for {len(samples)} samples")
    accuracy, miou, drawn = [], [], []
    for data, guess in zip(samples, predicted, strict=True):
        if "y" not in data or not data.y.shape == guess.shape == data.pos.shape[:1]:
            raise ValueError("'y' and the prediction must each hold one class for each point")
        labels = torch.stack([data.y.cpu(), guess.cpu()]).numpy()
        if labels.max() >= len(classes) or labels[1].min() < 0:
            raise ValueError(f"Some labels are none of the {len(classes)} classes")
        counts = metrics.confusion_matrix(labels[0], labels[1], len(classes))
        accuracy.append(metrics.accuracy(counts) if counts.any() else np.nan)
        miou.append(metrics.mean_iou(counts) if counts.any() else np.nan)
        rows = np.flatnonzero(middle_frame(data).cpu())
        rows = np.random.default_rng(0).permutation(rows)[:_DRAWN_POINTS]
        drawn.append((data.pos.cpu()[rows], labels[:, rows]))
    titles = [f"{a:.0%} right, mIoU {m:.0%}" for a, m in zip(accuracy, miou, strict=True)]
    return SegmentationComparison(accuracy, miou, _draw(drawn, titles, classes, up))


def _draw(
    drawn: list[tuple[Tensor, np.ndarray]], titles: list[str], classes: Sequence[str], up: str
) -> Figure:
    labels = np.unique(np.concatenate([pair.ravel() for _, pair in drawn]))
    present, colors = labels[labels >= 0], to_rgba_array([PALE] * (len(classes) + 1))
    colors[present] = palette(len(present))
    legend = [swatch(classes[i] if i >= 0 else "no label", colors[i]) for i in labels]
    cell = 2.0
    width = max(7, 0.8 + cell * len(drawn))
    columns = int(width / (0.7 + 0.075 * max(len(str(item.get_label())) for item in legend)))
    footer = 0.25 + 0.21 * -(-len(legend) // max(1, columns))
    explanation = "Each column is one sample. The last row marks wrong points in red."
    figure = sheet(width, footer + 3 * cell + 0.25, "True and predicted labels", explanation)
    for column, (pos, (truth, guess)) in enumerate(drawn):
        wrong = (truth != guess) & (truth >= 0)
        errors = to_rgba_array([PALE, _WRONG])[wrong.astype(int)]
        views = {"True": colors[truth], "Predicted": colors[guess], "Errors": errors}
        for row, (name, tint) in enumerate(views.items()):
            place = 0.6 + cell * column, footer + cell * (2 - row)
            ax = panel(figure, *place, 0.95 * cell, 0.95 * cell)
            draw_points(ax, pos, tint, up, elevation=40 if up.endswith("z") else 20)
            if row == 0:
                ax.set_title(titles[column], size=10, color=INK)
            if column == 0:
                label_row(ax, name)
    figure.legend(handles=legend, loc="lower center", ncols=columns or 1, frameon=False, fontsize=9)
    return figure
