"""The look that the studies' figures share."""

import unicodedata
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.lines import Line2D
from matplotlib.text import Text

INK, MUTED, PALE = "#222b36", "#66707c", "#d5dae1"
BLUE, ORANGE = "#2166ac", "#d9541e"
_FIRST_COLORS = BLUE, ORANGE, "#1b9e77", "#8e5fbf", "#e0a800", "#d6479a", "#35b4d6", "#8c5a3c"
HEADER = 0.85  # Inches, as are all lengths here.


class _PlainFigure(Figure):
    """Draws every text as it is written, since users' class and file names may be among them."""

    def draw(self, renderer: Any) -> None:
        self._make_texts_plain()
        super().draw(renderer)

    def get_tightbbox(self, *args: Any, **kwargs: Any) -> Any:
        self._make_texts_plain()
        return super().get_tightbbox(*args, **kwargs)

    def _make_texts_plain(self) -> None:
        for text in self.findobj(Text):
            _make_plain(text)


def _make_plain(text: Text) -> None:
    """Keeps a text from being read as a formula, and finds fonts for its characters."""
    content = text.get_text()
    if "\\mathdefault" in content:  # A number on one of matplotlib's own axes.
        return
    if "$" in content:
        text.set(parse_math=False, usetex=False)
    if not (content.isascii() and content.isprintable()):
        text.set_text(content := printable(content))
        families = (_family(character) for character in content if not character.isascii())
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, families)])))


def printable(name: str) -> str:
    """The name, with escapes for undecodable bytes and for characters that no font has."""
    return "".join(
        character if character == "\n" or _family(character) else _escape(character)
        for character in unicodedata.normalize("NFC", name)
    )


def _escape(character: str) -> str:
    is_byte = "\udc80" <= character <= "\udcff"  # As Python keeps one in a file's name.
    return f"\\x{ord(character) & 0xFF:02x}" if is_byte else ascii(character)[1:-1]


@cache
def _family(character: str) -> str | None:
    """An installed font family that can draw the character."""
    if unicodedata.category(character) in ("Cc", "Cs", "Co"):
        return None
    regular = [font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400)]
    for font in sorted(regular, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        with suppress(OSError, RuntimeError):  # Removed since matplotlib listed it, or a bitmap.
            if "Last Resort" not in font.name and get_font(font.fname).get_char_index(
                ord(character)
            ):
                return font.name
    return None


def palette(count: int) -> np.ndarray:
    """RGBA colours for ``count`` classes. They repeat after 48."""
    more = [colormaps[name](np.arange(20).reshape(-1, 4).T.ravel()) for name in ("tab20b", "tab20")]
    return np.resize(np.concatenate([to_rgba_array(_FIRST_COLORS), *more]), (count, 4))


def sheet(width: float, height: float, title: str, explanation: str) -> Figure:
    """A figure with ``height`` inches of room below its heading."""
    figure = _PlainFigure(figsize=(width, height + HEADER), facecolor="white")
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
