"""The look that the studies' figures share."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

INK, MUTED, PALE = "#222b36", "#66707c", "#d5dae1"
BLUE, ORANGE = "#2166ac", "#d9541e"
_FIRST_COLORS = BLUE, ORANGE, "#1b9e77", "#8e5fbf", "#e0a800", "#d6479a", "#35b4d6", "#8c5a3c"
HEADER = 0.85  # Inches, as are all lengths here.


def palette(count: int) -> np.ndarray:
    """RGBA colours for ``count`` classes. They repeat after 48."""
    more = [colormaps[name](np.arange(20).reshape(-1, 4).T.ravel()) for name in ("tab20b", "tab20")]
    return np.resize(np.concatenate([to_rgba_array(_FIRST_COLORS), *more]), (count, 4))


def sheet(width: float, height: float, title: str, explanation: str) -> Figure:
    """A figure with ``height`` inches of room below its heading."""
    figure = Figure(figsize=(width, height + HEADER), facecolor="white")
    top = height + HEADER

    def write(y: float, text: str, **style: Any) -> None:
        figure.text(0.25 / width, y / top, text, va="center", **style)

    write(top - 0.28, title, size=14, weight="bold", color=INK)
    write(top - 0.56, explanation, size=10, color=MUTED)
    return figure


def panel(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes at a fixed place, which :func:`draw_points` needs to size its dots."""
    across, up = figure.get_size_inches()
    ax = figure.add_axes((left / across, bottom / up, width / across, height / up))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(colors=MUTED, labelcolor=INK, labelsize=9)
    return ax


def label_chart(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(title, loc="left", size=11, color=INK)
    ax.set_xlabel(x, color=MUTED)
    ax.set_ylabel(y, color=MUTED)
    ax.grid(axis="y", color=PALE, linewidth=0.6)
    ax.set_axisbelow(True)


def label_row(ax: Axes, text: str) -> None:
    place = {"transform": ax.transAxes, "ha": "right", "va": "center", "ma": "center"}
    ax.text(-0.03, 0.5, text, rotation=90, size=11, color=INK, **place)  # type: ignore[arg-type]


def swatch(name: str, color: Any, marker: str = "o") -> Line2D:
    return Line2D([], [], linestyle="", marker=marker, color=color, label=name)
