"""Lit views of clouds on two-dimensional axes."""

import math
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from scipy.spatial import KDTree
from torch import Tensor

from pyg_spectral.arguments import check_choice
from pyg_spectral.axes import TO_Y_UP, UP_AXES
from pyg_spectral.ops.batching import check_points

_LIGHT = np.array([-0.4, 0.6, 0.7]) / math.hypot(0.4, 0.6, 0.7)


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def project(pos: Any, up: str, azimuth: float, elevation: float) -> np.ndarray:
    check_choice("up", up, UP_AXES)
    pos = as_array(check_points(torch.as_tensor(pos), dimensions=3)).astype(float)
    turn, tilt = np.radians([azimuth, elevation])
    about_up = [[np.cos(turn), 0, -np.sin(turn)], [0, 1, 0], [np.sin(turn), 0, np.cos(turn)]]
    about_right = [[1, 0, 0], [0, np.cos(tilt), -np.sin(tilt)], [0, np.sin(tilt), np.cos(tilt)]]
    return pos @ (np.array(about_right) @ about_up @ TO_Y_UP[up]).T


def lit(view: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Lights planes with these normals, and dims what is far away."""
    closeness = (view[:, 2] - view[:, 2].min()) / (np.ptp(view[:, 2]) or 1)
    return 0.6 + 0.27 * np.abs(normals @ _LIGHT) + 0.13 * closeness


def _brightness(view: np.ndarray) -> np.ndarray:
    """Lights the plane through each point's neighbours."""
    near = view[KDTree(view).query(view, range(1, min(12, len(view)) + 1))[1]]
    near = near - near.mean(axis=1, keepdims=True)
    return lit(view, np.linalg.eigh(near.swapaxes(1, 2) @ near)[1][:, :, 0])


def fit_axes(ax: Axes, outline: np.ndarray) -> np.ndarray:
    """Hides the frame, and fits projected points in. Returns the room in typographic points."""
    low, high = outline[:, :2].min(axis=0), outline[:, :2].max(axis=0)
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    room = np.array([box.width, box.height]) * 72 / ax.figure.dpi
    unit = 1.08 * ((high - low) / room).max() or 1  # The length of a typographic point.
    (left, bottom), (right, top) = (low + high + np.outer([-unit, unit], room)) / 2
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    return room


class LitCloud:
    """One view of a cloud, which is lit once and can be drawn in many colours."""

    def __init__(self, pos: Any, up: str, azimuth: float, elevation: float, fit: Any) -> None:
        self.view = project(pos, up, azimuth, elevation)
        if len(self.view) == 0:
            raise ValueError("There are no points to draw")
        self.outline = self.view if fit is None else project(fit, up, azimuth, elevation)
        self.brightness = _brightness(self.view)

    def draw(self, ax: Axes, color: Any, size: float | None = None) -> PathCollection:
        view, room = self.view, fit_axes(ax, self.outline)
        colors = to_rgba_array(as_array(color) if isinstance(color, Tensor) else color)
        if len(colors) not in (1, len(view)):
            raise ValueError(f"There are {len(colors)} colours for {len(view)} points")
        colors = np.broadcast_to(colors, (len(view), 4)).copy()
        colors[:, :3] *= self.brightness[:, None]
        size = size or float(np.clip(1.4 * room.min() / len(view) ** 0.5, 1, 5))
        order = view[:, 2].argsort()
        x, y = view[order, :2].T
        return ax.scatter(x, y, size**2, colors[order], linewidths=0, rasterized=True)


def draw_points(
    ax: Axes,
    pos: Tensor | np.ndarray,
    color: Any = "#6b9ac9",
    up: str = "y",
    *,
    size: float | None = None,
    azimuth: float = 25.0,
    elevation: float = 20.0,
    fit: Tensor | np.ndarray | None = None,
) -> PathCollection:
    r"""Draws a lit, orthographic view of a cloud on ordinary two-dimensional axes.

    Args:
        ax (Axes): Where to draw. Its frame and ticks are hidden.
        pos (Tensor): Coordinates :math:`(N, 3)`.
        color: One matplotlib colour, or :math:`(N, 3)` or :math:`(N, 4)` values from 0 to 1.
        up (str): :obj:`"x"`, :obj:`"y"` or :obj:`"z"`, or one with a minus. (default: :obj:`"y"`)
        size (float, optional): A dot's diameter in points. By default dots about touch.
        azimuth (float): The turn about the up axis, in degrees. (default: :obj:`25.0`)
        elevation (float): How far to look down, in degrees. (default: :obj:`20.0`)
        fit (Tensor, optional): The points that must fit, to give several views one scale.
            (default: :obj:`pos`)

    Example:
        >>> import torch
        >>> from matplotlib.figure import Figure
        >>> from pyg_spectral.analysis import draw_points
        >>> ax = Figure().subplots()
        >>> _ = draw_points(ax, torch.rand(100, 3))
        >>> len(ax.collections[0].get_offsets())
        100
    """
    return LitCloud(pos, up, azimuth, elevation, fit).draw(ax, color, size)
