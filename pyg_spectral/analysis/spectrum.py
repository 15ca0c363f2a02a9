"""A cloud's spectrum, its bands and its band-rejected reconstructions in one figure."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.analysis.drawing import INK, MUTED
from pyg_spectral.analysis.frames import even_points, guess_up, spaced_frames, without_strays
from pyg_spectral.analysis.points import as_array, draw_points, project
from pyg_spectral.analysis.surface import surface_spectrum
from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.io import check_output, output_path
from pyg_spectral.spectral.bands import bands_of, check_cuts
from pyg_spectral.spectral.eigen import component_spectra
from pyg_spectral.spectral.graph import neighbor_graph

FIGURE_SUFFIXES = ".png", ".jpg", ".jpeg", ".pdf", ".svg", ".gif"

_BAND_COLORS = to_rgba_array(["#2166ac", "#1b9e77", "#d9541e"])[:, :3]
_PALE = np.array([0.96, 0.96, 0.97])
_CLOUD_POINTS, _VIDEO_POINTS = 4096, 1024
_MIN_FREQUENCIES = 32
_ENERGY_FLOOR = 1e-6


class Spectrum(NamedTuple):
    """The lowest frequencies of a cloud, or of a video's middle frame, and their picture.

    ``energy`` is each frequency's squared GFT coefficients of the centred coordinates, and
    ``shares`` is each band's part of the total. A graph that falls apart is decomposed piece by
    piece: energies of the same index are added, and ``frequencies`` are the largest piece's.
    """

    frequencies: Tensor
    energy: Tensor
    shares: Tensor
    figure: Figure


class _Frame(NamedTuple):
    number: int
    bands: Tensor
    frequencies: Tensor
    energy: Tensor
    total: float
    shares: Tensor
    pieces: int


def _analyze(number: int, pos: Tensor, k: int, cuts: Sequence[int]) -> _Frame:
    centre = pos.mean(dim=0)
    signal, count = pos - centre, max(_MIN_FREQUENCIES, 3 * max(cuts, default=0) // 2)
    graph = neighbor_graph(pos, None, k, None, None)
    energy, pieces, signal = signal.new_zeros(count), 0, graph.to_nodes(signal)
    for nodes, values, vectors in component_spectra(*graph.laplacian(), count):  # Largest last.
        own = (vectors[:, :, :count].mT @ signal[nodes]).square().sum(dim=(0, 2))
        energy[: len(own)] += own
        frequencies, pieces = values[-1, :count], pieces + len(nodes)
    bands = bands_of(graph, pos, cuts)
    in_band = torch.cat([bands[:, :1] - centre, bands[:, 1:]], dim=1).square().sum(dim=(0, 2))
    total = float(in_band.sum()) or 1.0
    energy = energy[: len(frequencies)]
    return _Frame(number, bands, frequencies, energy, total, in_band / total, pieces)


class _Sheet:
    """The figure's fixed parts, laid out so that any of the frames can be drawn on them."""

    def __init__(self, frames: Sequence[_Frame], cuts: Sequence[int], up: str, is_video: bool):
        count = len(cuts) + 1
        self.up, self.is_video = up, is_video
        self.fit = torch.cat([without_strays(frame.bands.sum(dim=1)) for frame in frames])
        self.elevation = 40.0 if up.endswith("z") else 12.0
        places = np.linspace(0, 2, count)
        self.colors = np.stack([np.interp(places, range(3), c) for c in _BAND_COLORS.T], axis=1)
        if count > 3:
            self.colors = colormaps["turbo"](np.linspace(0.08, 0.92, count))[:, :3] * 0.8
        names = {1: ["all"], 2: ["low", "high"], 3: ["low", "mid", "high"]}
        self.names = names.get(count, [f"band {i + 1}" for i in range(count)])

        self.figure = Figure(figsize=(max(9.6, 2.8 * count), 9.6), dpi=80, facecolor="white")
        self.plot = self.figure.add_axes((0.085, 0.745, 0.885, 0.18))
        width = 0.94 / count
        self.band_axes, self.rebuilt_axes = (
            [
                self.figure.add_axes((0.03 + (i + 0.04) * width, y, 0.92 * width, 0.265))
                for i in range(count)
            ]
            for y in (0.355, 0.015)
        )
        self._heading(0.975, "Spectrum", "the coordinates' energy at each graph frequency")
        self._heading(0.665, "Bands", "the stronger the colour, the more a band moves the point")
        self._heading(0.325, "Band rejection", "the shape rebuilt without its upper bands")
        self._lay_out_plot(max(len(frame.energy) for frame in frames), cuts)
        for i, ax in enumerate(self.rebuilt_axes):
            without = " and ".join(self.names[count - i :])
            if count > 3 and i > 1:
                without = f"bands {count - i + 1} to {count}"
            ax.set_title(f"without {without}" if i else "original", color=INK, size=11, pad=3)
        for ax in *self.band_axes, *self.rebuilt_axes:
            ax.set_axis_off()

    def _heading(self, y: float, title: str, explanation: str) -> None:
        heading = self.figure.text(0.03, y, title, size=13, weight="bold", color=INK, va="center")
        self.plot.annotate(
            f"   {explanation}", (1, 0.5), xycoords=heading, size=10.5, color=MUTED, va="center"
        )

    def _lay_out_plot(self, shown: int, cuts: Sequence[int]) -> None:
        ax, end = self.plot, max(shown, max(cuts, default=0) + 2)
        self.bar_colors = self.colors[np.searchsorted(cuts, np.arange(shown), side="right")]
        edges = np.array([0, *cuts, end]) - 0.5
        for (start, stop), name, color in zip(
            pairwise(edges), self.names, self.colors, strict=True
        ):
            ax.axvspan(start, stop, color=color, alpha=0.12, linewidth=0)
            label = name.removeprefix("band ")
            ax.text((start + stop) / 2, 1.3, label, color=color, weight="bold", ha="center")
        ax.set(yscale="log", xlim=edges[[0, -1]], ylim=(_ENERGY_FLOOR, 1))
        ax.set_yticks([1e-6, 1e-4, 1e-2, 1], ["0.0001%", "0.01%", "1%", "100%"])
        ax.minorticks_off()
        ax.set_xlabel("frequency index, from smooth to rough", color=MUTED, labelpad=2)
        ax.tick_params(colors=MUTED, labelsize=9)
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[["left", "bottom"]].set_color(MUTED)

    def draw(self, frame: _Frame) -> list[Artist]:
        rebuilt, shares = frame.bands.cumsum(dim=1).flip(1), as_array(frame.energy) / frame.total
        pos = rebuilt[:, 0]
        show = partial(draw_points, up=self.up, fit=self.fit, elevation=self.elevation)
        facts = [f"frame {frame.number}"] * self.is_video + [f"{len(pos):,} points"]
        facts += [f"{frame.pieces} pieces"] * (frame.pieces > 1)
        bars = self.plot.bar(range(len(shares)), shares, 0.7, color=self.bar_colors[: len(shares)])
        note = self.figure.text(0.97, 0.975, ", ".join(facts), color=MUTED, ha="right", va="center")
        artists: list[Artist] = [*bars, note]

        # The lowest band is measured from the centroid; the others have no mean.
        reach = as_array((frame.bands - frame.bands.mean(dim=0)).norm(dim=2))
        strength = (reach / np.quantile(reach, 0.95, axis=0).clip(min=1e-12)).clip(max=1) ** 1.5
        for i, (ax, color) in enumerate(zip(self.band_axes, self.colors, strict=True)):
            tint = _PALE + strength[:, i, None] * (color - _PALE)
            title = f"{self.names[i]}: {100 * frame.shares[i]:.3g}% of the energy"
            artists.append(show(ax, pos, tint))
            artists.append(
                ax.text(0.5, 1.015, title, c=color, size=11, ha="center", transform=ax.transAxes)
            )

        # A point keeps the colour of its original height, which shows where it has gone.
        height = project(pos, self.up, 0, 0)[:, 1]
        tint = colormaps["viridis"](0.2 + 0.75 * height.argsort().argsort() / len(pos))
        for ax, points in zip(self.rebuilt_axes, rebuilt.unbind(1), strict=True):
            artists.append(show(ax, points, tint))
        return artists

    def animate(self, frames: Sequence[_Frame], path: Path) -> None:
        canvas = FigureCanvasAgg(self.figure)
        canvas.draw()
        background, pictures = canvas.copy_from_bbox(self.figure.bbox), []
        for frame in frames:
            canvas.restore_region(background)
            for artist in self.draw(frame):
                self.figure.draw_artist(artist)
                artist.remove()
            pictures.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=150, loop=0)


def _prepare(
    data: Data,
    k: int,
    cuts: Sequence[int],
    up: str | None,
    max_points: int | None,
    seed: int,
    max_frames: int,
) -> tuple[_Sheet, list[_Frame]]:
    cuts, is_video = check_cuts(cuts), "time" in data
    if max_points is None:
        max_points = _VIDEO_POINTS if is_video else _CLOUD_POINTS
    check_counts(k=k, max_points=max_points, max_frames=max_frames)
    chosen = spaced_frames(data, max_frames)
    up = guess_up(data) if up is None else up
    frames = [_analyze(i, even_points(frame, max_points, seed), k, cuts) for i, frame in chosen]
    return _Sheet(frames, cuts, up, is_video), frames


def spectrum(
    data: Data,
    k: int = 10,
    cuts: Sequence[int] = (6, 10),
    up: str | None = None,
    max_points: int | None = None,
    seed: int = 0,
) -> Spectrum:
    r"""Decomposes and draws a cloud, a mesh or a video's middle frame, as STS-Mixer does.

    Args:
        data (Data): The sample, with three-dimensional :obj:`pos`.
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        cuts (Sequence[int]): The first frequency of each band after the lowest.
            (default: :obj:`(6, 10)`)
        up (str, optional): The axis that points up; see :func:`draw_points`. By default the
            file's own, or :obj:`"-y"` for a video in front of a camera, :obj:`"z"` for a cloud
            that is flat in z, and otherwise :obj:`"y"`.
        max_points (int, optional): Meshes and larger frames are sampled evenly to this many
            points. (default: 4,096, or 1,024 for a video)
        seed (int): Chooses that sample. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.analysis import spectrum
        >>> shares = spectrum(Data(pos=torch.rand(200, 3))).shares
        >>> len(shares), int(shares.argmax())  # The low band holds most of the energy.
        (3, 0)
    """
    sheet, (frame,) = _prepare(data, k, cuts, up, max_points, seed, max_frames=1)
    sheet.draw(frame)
    return Spectrum(frame.frequencies, frame.energy, frame.shares, sheet.figure)


def save_spectrum(
    data: Data,
    out: str | os.PathLike[str],
    k: int = 10,
    cuts: Sequence[int] = (6, 10),
    up: str | None = None,
    max_points: int | None = None,
    seed: int = 0,
    max_frames: int = 16,
    *,
    graph: str = "knn",
    source: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Path:
    r"""Writes the figure of :func:`spectrum`, whose arguments it takes, and returns the path.

    Args:
        out (str or Path): A PNG, JPEG, PDF or SVG file, or a GIF, which animates a video's bands.
        max_frames (int): A longer video is animated by this many evenly spaced frames.
            (default: :obj:`16`)
        graph (str): :obj:`"knn"`, or :obj:`"surface"` for the figure of :func:`surface_spectrum`.
            (default: :obj:`"knn"`)
        source (str or Path, optional): The file that :obj:`data` came from. (default: :obj:`None`)
        overwrite (bool): Replace any file at :obj:`out`, and not only an unchanged figure of the
            same source; see :func:`~pyg_spectral.io.output_path`. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.analysis import save_spectrum
        >>> save_spectrum(Data(pos=torch.rand(100, 3)), "bands.png").is_file()
        True
    """
    out, sources = Path(out), () if source is None else source
    if (suffix := out.suffix.lower()) not in FIGURE_SUFFIXES:
        raise ValueError(f"{out}: a figure's name must end in one of {' '.join(FIGURE_SUFFIXES)}")
    check_choice("graph", graph, ("knn", "surface"))
    if graph == "surface" and (suffix == ".gif" or (k, tuple(cuts)) != (10, (6, 10))):
        raise ValueError("A surface's figure has no bands, so it takes no 'k', 'cuts' or GIF")
    check_output(out, source=sources, overwrite=overwrite)
    write: Callable[[Path], None]
    if graph == "surface":
        write = partial(surface_spectrum(data, up, max_points, seed).figure.savefig, dpi=150)
    elif suffix == ".gif":
        sheet, frames = _prepare(data, k, cuts, up, max_points, seed, max_frames)
        write = partial(sheet.animate, frames)
    else:
        write = partial(spectrum(data, k, cuts, up, max_points, seed).figure.savefig, dpi=150)
    with output_path(out, source=sources, overwrite=overwrite) as path:
        write(path)
    return out
