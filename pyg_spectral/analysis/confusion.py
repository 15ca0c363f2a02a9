"""A confusion matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy import ndarray
from torch import Tensor

from pyg_spectral.analysis.drawing import INK, MUTED, label_chart, panel, sheet
from pyg_spectral.training import metrics


class Confusion(NamedTuple):
    """Counts with a row for each true class, their accuracy, and the classes' mean recall."""

    counts: ndarray
    classes: list[str]
    accuracy: float
    class_accuracy: float
    figure: Figure


def class_confusion(
    counts: Tensor | ndarray, classes: Sequence[str], unit: str = "samples"
) -> Confusion:
    r"""Draws a confusion matrix, coloured by each cell's share of its row.

    Cells give their counts or, if some count exceeds 999, their rounded percentages. Classes that
    neither occur nor are predicted are not drawn.

    Args:
        counts (Tensor or numpy.ndarray): Entry :math:`(i, j)` is how often class :math:`i` was
            predicted as :math:`j`.
        classes (Sequence[str]): The classes' names.
        unit (str): What was counted. (default: :obj:`"samples"`)
    """
    counts = np.array(counts.tolist())
    if counts.shape != (len(classes),) * 2:
        raise ValueError(f"'counts' has shape {list(counts.shape)} for {len(classes)} classes")
    if not counts.any() or (counts < 0).any():
        raise ValueError("'counts' must count something, and must not be negative")
    accuracy, class_accuracy = metrics.accuracy(counts), metrics.class_accuracy(counts)
    used = np.flatnonzero(counts.any(axis=0) | counts.any(axis=1))
    scores = f"{counts.sum():,} {unit}: accuracy {accuracy:.1%}, class mean {class_accuracy:.1%}."
    figure = _draw(counts[np.ix_(used, used)], [classes[i] for i in used.tolist()], scores, unit)
    return Confusion(counts, list(classes), accuracy, class_accuracy, figure)


def _draw(counts: ndarray, names: list[str], scores: str, unit: str) -> Figure:
    shares, in_percent = counts / counts.sum(axis=1, keepdims=True).clip(min=1), counts.max() > 999
    side, margin = max(4.6, 0.22 * len(names)), 0.7 + 0.072 * max(map(len, names))
    explanation = f"{scores} Cells give {'percent of the row' if in_percent else 'counts'}."
    figure = sheet(
        max(7.2, margin + side + 1.3), margin + side, "Which classes are confused", explanation
    )
    ax = panel(figure, margin, margin - 0.05, side, side)
    label_chart(ax, "", "predicted class", "true class")
    ax.grid(False)
    cells = ax.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.6)
    ticks = np.arange(len(names)) + 0.5
    ax.set_xticks(ticks, names, rotation=90)
    ax.set_yticks(ticks, names)
    ax.invert_yaxis()
    numbers = (100 * shares).round() if in_percent else counts
    for row, column in np.argwhere(numbers):
        text = ax.text(ticks[column], ticks[row], f"{numbers[row, column]:g}")
        color = "white" if shares[row, column] > 0.55 else INK
        text.set(color=color, size=7 if len(names) > 16 else 9, ha="center", va="center")
    place = panel(figure, margin + side + 0.2, margin + side - 3.05, 0.15, 3)
    bar = figure.colorbar(cells, place, format=PercentFormatter(1))
    bar.set_label(f"share of the true class's {unit}", color=MUTED)
    bar.ax.spines[:].set_visible(False)
    return figure
