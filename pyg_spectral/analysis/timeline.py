"""A picture of what happened when."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from pyg_spectral.analysis.drawing import PALE, label_chart, palette, panel, printable, sheet

_WIDTH, _ROW, _AROUND, _LETTER, _MOST_LETTERS = 9.0, 0.28, 0.95, 0.075, 40
_MOST_RECORDINGS = 60


def draw_timelines(records: Sequence[Mapping[str, Any]]) -> Figure:
    r"""Draws each recording's actions as bars, with a row for each class that occurs.

    Args:
        records (Sequence[dict]): As :obj:`predict --timeline --json` prints them: a
            :obj:`"path"`, the number of :obj:`"frames"` and the :obj:`"actions"`.

    Example:
        >>> from pyg_spectral.analysis import draw_timelines
        >>> wave = {"label": "wave", "start": 30, "end": 74, "confidence": 0.9}
        >>> len(draw_timelines([{"path": "a.csv", "frames": 100, "actions": [wave]}]).axes)
        1
    """
    if not 0 < len(records) <= _MOST_RECORDINGS:
        raise ValueError(f"A picture shows 1 to {_MOST_RECORDINGS} recordings, not {len(records)}")
    rows = [sorted({action["label"] for action in record["actions"]}) for record in records]
    names = sorted({name for own in rows for name in own})
    colors = dict(zip(names, palette(len(names)), strict=True))
    heights = [_ROW * max(len(own), 2) for own in rows]
    left = 0.4 + _LETTER * min(_MOST_LETTERS, max((len(printable(n)) for n in names), default=0))
    bottom = sum(heights) + _AROUND * len(records)
    explanation = "A bar is an action. It fills its row as far as the model is confident."
    figure = sheet(left + _WIDTH + 0.3, bottom, "Timeline", explanation)
    for record, own, height in zip(records, rows, heights, strict=True):
        bottom -= height + _AROUND
        ax = panel(figure, left, bottom + 0.6, _WIDTH, height)
        label_chart(ax, str(record["path"])[-100:], "Frame", "")
        for action in record["actions"]:
            row, frames = own.index(action["label"]), action["end"] - action["start"] + 1
            for share, color in (1, PALE), (action["confidence"], colors[action["label"]]):
                ax.bar(action["start"], -0.8 * share, frames, row + 0.4, align="edge", color=color)
        ax.set_yticks(range(len(own)), [name[:_MOST_LETTERS] for name in own])
        ax.set(xlim=(0, record["frames"]), ylim=(max(len(own), 1) - 0.5, -0.5))
    return figure
