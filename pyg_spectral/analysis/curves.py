"""A run's loss, validation scores and learning rate by epoch."""

import json
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pyg_spectral.analysis.drawing import label_chart, palette, panel, sheet
from pyg_spectral.training.run_folder import METRICS

# Each chart's title, unit and curves.
_CHARTS = (
    ("Training loss", "mean over the epoch", {"loss": "loss"}),
    (
        "Validation",
        "score",
        {
            "accuracy": "accuracy",
            "class_accuracy": "class accuracy",
            "miou": "mIoU",
            "category_miou": "category mIoU",
        },
    ),
    ("Validation", "Chamfer distance", {"chamfer": "Chamfer distance"}),
    ("Learning rate", "at the epoch's last step", {"lr": "learning rate"}),
)


class TrainingCurves(NamedTuple):
    """Each logged figure by epoch, such as :obj:`curves["loss"][1]` or :obj:`curves["miou"][5]`."""

    curves: dict[str, dict[int, float]]
    figure: Figure


def _read(log: Path) -> dict[str, dict[int, float]]:
    if not log.is_file():
        raise ValueError(f"{log.parent} has no training log ({log.name})")
    curves: dict[str, dict[int, float]] = {}
    try:
        for row in map(json.loads, log.read_text(encoding="utf-8").splitlines()):
            for key, value in (row | row.get("validation", {})).items():
                if key == "seconds" or any(key in names for *_, names in _CHARTS):
                    curves.setdefault(key, {})[row["epoch"]] = float(value)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{log} is damaged: {error}") from None
    if "loss" not in curves:
        raise ValueError(f"{log} holds no finished epoch")
    return curves


def training_curves(run: str | Path) -> TrainingCurves:
    r"""Draws the training loss, any validation scores and the learning rate of each epoch.

    Args:
        run (str or Path): The folder that :func:`~pyg_spectral.training.train` wrote.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.analysis import training_curves
        >>> _ = Path("metrics.jsonl").write_text('{"epoch": 1, "loss": 0.7}')
        >>> training_curves(".").curves
        {'loss': {1: 0.7}}
    """
    curves = _read(Path(run).expanduser() / METRICS)
    charts = [chart for chart in _CHARTS if curves.keys() & chart[2].keys()]
    last, seconds = max(curves["loss"]), max(curves.get("seconds", {0: 0}).values())
    duration = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    explanation = f"{last:,} epoch{'s' * (last != 1)} in {duration}."
    figure = sheet(4.1 * len(charts) + 0.1, 3.7, "How training went", explanation)
    for column, (title, unit, names) in enumerate(charts):
        ax = panel(figure, 1 + 4.1 * column, 0.6, 3, 2.8)
        for key, color in zip(names, palette(len(names)), strict=True):
            if curve := curves.get(key):
                style = "o-" if len(curve) <= 40 else "-"
                ax.plot(*zip(*curve.items(), strict=True), style, c=color, ms=4, label=names[key])
        ax.set_xlim(0.5 - 0.02 * last, 1.02 * last + 0.5)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        label_chart(ax, title, "epoch", unit)
        if len(names) > 1:
            ax.yaxis.set_major_formatter(PercentFormatter(1))
            ax.legend(frameon=False, fontsize=9)
    return TrainingCurves(curves, figure)
