"""A confusion matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy import ndarray
from torch import Tensor

from pyg_spectral.analysis.drawing import INK, MUTED, label_chart, panel, printable, sheet
from pyg_spectral.tasks import metrics

_MAX_NAMED = 60  # Classes. The figure grows no further.
_LONGEST_NAME = 40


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
    neither occur nor are predicted are not drawn. With more than 60 classes, the cells give no
    numbers and the commonest mistakes are listed instead.

    Args:
        counts (Tensor or numpy.ndarray): Entry :math:`(i, j)` is how often class :math:`i` was
            predicted as :math:`j`.
        classes (Sequence[str]): The classes' names.
        unit (str): What was counted. (default: :obj:`"samples"`)

    Example:
        >>> import torch
        >>> from pyg_spectral.analysis import class_confusion
        >>> class_confusion(torch.tensor([[3, 1], [0, 4]]), ["chair", "table"]).accuracy
        0.875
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
    names = [_shortened(printable(name)) for name in names]
    is_large, longest = len(names) > _MAX_NAMED, 0.072 * max(map(len, names))
    side, margin = max(4.6, 0.22 * min(len(names), _MAX_NAMED)), 0.7 + longest
    if not is_large:
        scores += f" Cells give {'percent of the row' if in_percent else 'counts'}."
    width = max(7.2, margin + side + 1.3 + is_large * (1.2 + 2 * longest))
    figure = sheet(width, margin + side, "Which classes are confused", scores)
    ax = panel(figure, margin, margin - 0.05, side, side)
    label_chart(ax, "", "predicted class", "true class")
    ax.grid(False)
    style: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1}
    cells: ScalarMappable
    if is_large:  # One image, instead of a polygon for each cell.
        extent = 0, len(names), 0, len(names)
        cells = ax.imshow(
            shares, origin="lower", extent=extent, interpolation_stage="data", **style
        )
    else:
        cells = ax.pcolormesh(shares, edgecolors="white", linewidth=0.6, **style)
    step = -(-len(names) // _MAX_NAMED)
    ticks = np.arange(len(names)) + 0.5
    ax.set_xticks(ticks[::step], names[::step], rotation=90)
    ax.set_yticks(ticks[::step], names[::step])
    ax.invert_yaxis()
    if is_large:
        place = (margin + side + 1.3) / width, ax.get_position().y1
        figure.text(*place, _commonest_mistakes(counts, names), size=9, color=INK, va="top")
    else:
        numbers = (100 * shares).round() if in_percent else counts
        for row, column in np.argwhere(numbers):
            text = ax.text(ticks[column], ticks[row], f"{numbers[row, column]:g}")
            color = "white" if shares[row, column] > 0.55 else INK
            text.set(color=color, size=7 if len(names) > 16 else 9, ha="center", va="center")
    scale = panel(figure, margin + side + 0.2, margin + side - 3.05, 0.15, 3)
    bar = figure.colorbar(cells, scale, format=PercentFormatter(1))
    bar.set_label(f"share of the true class's {unit}", color=MUTED)
    bar.ax.spines[:].set_visible(False)
    return figure


def _shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"


def _commonest_mistakes(counts: ndarray, names: list[str]) -> str:
    true, predicted = (counts * ~np.eye(len(counts), dtype=bool)).nonzero()
    worst = np.argsort(-counts[true, predicted], kind="stable")[:_MAX_NAMED]
    pairs = zip(true[worst], predicted[worst], strict=True)
    lines = [f"{counts[i, j]:,}   {names[i]} → {names[j]}" for i, j in pairs]
    return "\n".join(["Commonest mistakes" if lines else "No mistakes", "", *lines])
