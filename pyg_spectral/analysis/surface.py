"""A surface's eigenfunctions and signatures in one figure."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import TriMesh
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.analysis.drawing import BLUE, INK, label_chart, label_row, panel, sheet
from pyg_spectral.analysis.frames import even_points, guess_up, spaced_frames, without_strays
from pyg_spectral.analysis.points import LitCloud, fit_axes, lit, project
from pyg_spectral.arguments import check_counts
from pyg_spectral.spectral.eigen import settle
from pyg_spectral.spectral.signatures import PieceSpectra, heat_weights, wave_weights
from pyg_spectral.spectral.surface import surface_graph

_FREQUENCIES = 128
_SHOWN = 1, 2, 3, 8, 30
_MESH_VERTICES, _CLOUD_POINTS = 100_000, 20_000
_AZIMUTH = 25.0
_CELL = 2.1  # Inches.


class SurfaceSpectrum(NamedTuple):
    """The lowest frequencies of a surface's largest piece, in 1/length², and their picture."""

    frequencies: Tensor
    figure: Figure


def _draw_mesh(
    ax: Axes, color: np.ndarray, *, pos: Tensor, face: Tensor, up: str, elevation: float
) -> None:
    view, corners = project(pos, up, _AZIMUTH, elevation), face.T.numpy()
    corners = corners[view[corners, 2].mean(axis=1).argsort()]
    points = view[corners]
    fit_axes(ax, points.reshape(-1, 3))
    normals = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-300)
    colors = color[corners]
    colors[..., :3] *= lit(points.mean(axis=1), normals)[:, None, None]
    own_corners = np.arange(corners.size).reshape(-1, 3)
    triangles = Triangulation(points[..., 0].ravel(), points[..., 1].ravel(), own_corners)
    mesh = TriMesh(triangles, facecolors=colors.reshape(-1, 4), rasterized=True)
    ax.add_collection(mesh, autolim=False)


def _eigenfunctions(spectra: PieceSpectra, shown: list[int]) -> Tensor:
    """Each piece's own, scaled to run from about -1 to 1."""
    out = torch.zeros(spectra.size, len(shown), dtype=torch.float64)
    for nodes, values, functions, _ in spectra.pieces:
        if own := [index for index in shown if index < values.size(1)]:
            chosen = settle(values[:, own], functions[:, :, own])
            reach = chosen.abs().quantile(0.98, dim=1, keepdim=True).clamp(min=1e-300)
            out[nodes, : len(own)] = chosen / reach
    return out


def _ranks(values: Tensor) -> np.ndarray:
    """From 0 to 1 in each column. A signature's tips are so high that the rest would look flat."""
    columns = values.T.float().contiguous()
    return torch.searchsorted(columns.sort().values, columns).T.numpy() / len(values)


def surface_spectrum(
    data: Data, up: str | None = None, max_points: int | None = None, seed: int = 0
) -> SurfaceSpectrum:
    r"""Draws the :func:`~pyg_spectral.spectral.laplace_beltrami` eigenfunctions and the heat and
    wave kernel signatures of a mesh, a cloud or a video's middle frame, piece by piece.

    Args:
        data (Data): The sample, with three-dimensional :obj:`pos`.
        up (str, optional): The axis that points up, as for :func:`spectrum`.
        max_points (int, optional): A larger sample is replaced by this many evenly spread points.
            (default: a mesh of up to 100,000 vertices is kept, and otherwise 20,000)
        seed (int): Chooses those points. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.analysis import surface_spectrum
        >>> sphere = Data(pos=torch.nn.functional.normalize(torch.randn(700, 3)))
        >>> surface_spectrum(sphere).frequencies[:5].round().tolist()
        [0.0, 2.0, 2.0, 2.0, 6.0]
    """
    check_counts(max_points=_CLOUD_POINTS if max_points is None else max_points)
    ((_, frame),) = spaced_frames(data, 1)
    up = guess_up(data) if up is None else up
    pos, face = frame.pos.double(), frame.face
    if face is None or len(pos) > (max_points or _MESH_VERTICES):
        pos, face = even_points(frame, max_points or _CLOUD_POINTS, seed), None
    graph = surface_graph(pos, face, None)
    spectra = PieceSpectra(*graph.laplacian(), _FREQUENCIES)

    frequencies, pieces = spectra.main, sum(len(nodes) for nodes, *_ in spectra.pieces)
    shown = [index for index in _SHOWN if index < len(frequencies)]
    between = [""] * (len(_SHOWN) - 2)
    rows = {
        "eigenfunctions": (
            colormaps["coolwarm"](0.5 + _eigenfunctions(spectra, shown).numpy() / 2),
            [f"{index}: λ = {frequencies[index]:.4g}" for index in shown],
        ),
        "heat kernel signature": (
            colormaps["plasma"](_ranks(spectra.signature(heat_weights(len(_SHOWN), None)))),
            ["short time", *between, "long time"],
        ),
        "wave kernel signature": (
            colormaps["viridis"](_ranks(spectra.signature(wave_weights(len(_SHOWN))))),
            ["low frequency", *between, "high frequency"],
        ),
    }

    facts = [f"{len(pos):,} {'points' if face is None else 'vertices'}"]
    facts += [f"{pieces} pieces, each decomposed alone"] * (pieces > 1)
    explanation = f"{', '.join(facts)}. A signature is brightest where it is highest."
    width, step = 0.8 + _CELL * len(_SHOWN), _CELL + 0.3
    figure = sheet(width, 2.2 + 3 * step, "Spectrum of the surface", explanation)
    chart = panel(figure, 0.95, 0.65 + 3 * step, width - 1.3, 1.25)
    chart.plot(frequencies, ".", color=BLUE, markersize=4)
    label_chart(chart, "Frequencies of the largest piece", "index", "λ, in 1/length²")
    elevation = 25.0 if up.endswith("z") else 12.0
    draw: Callable = partial(_draw_mesh, pos=pos, face=face, up=up, elevation=elevation)
    if face is None:
        draw = LitCloud(pos, up, _AZIMUTH, elevation, without_strays(pos)).draw
    for row, (name, (colors, titles)) in enumerate(rows.items()):
        for column, title in enumerate(titles):
            ax = panel(figure, 0.55 + column * _CELL, 0.1 + (2 - row) * step, _CELL - 0.15, _CELL)
            draw(ax, colors[graph.node.numpy(), column])
            ax.set_title(title, size=10, color=INK, pad=2)
            if column == 0:
                label_row(ax, name)
    return SurfaceSpectrum(frequencies, figure)
