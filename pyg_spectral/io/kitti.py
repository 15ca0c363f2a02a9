"""Raw rows of float32 values, as KITTI stores scans, and SemanticKITTI's labels."""

from pathlib import Path

import numpy as np

from pyg_spectral.io.attributes import is_whole
from pyg_spectral.io.checks import check_count
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.unnamed import cloud_of_table

_STATE_COLUMNS = "if its rows are others, name them with columns=, as in 'x y z r g b'"
_SAMPLE = 30_030  # Rows: a multiple of every period that is tried.


def label_file(path: Path) -> Path | None:
    """The labels beside a scan, or in the folder ``labels`` beside its own."""
    beside = path.with_suffix(".label")
    apart = path.absolute().parent.parent / "labels" / beside.name
    return next(filter(Path.is_file, [beside, apart]), None)


def read_kitti(path: Path, options: ReadOptions) -> Cloud:
    names = options.column_names or ["x", "y", "z", "intensity"]
    if not options.column_names and path.name.lower().endswith(".pcd.bin"):  # nuScenes.
        names.append("ring")
    rows, surplus = divmod(path.stat().st_size, 4 * len(names))
    if surplus:
        raise ValueError(
            f"truncated or not rows of {len(names)} float32 values ({' '.join(names)}); "
            f"{_STATE_COLUMNS}"
        )
    check_count(rows)
    table = np.fromfile(path, "<f4").reshape(rows, -1)
    if not options.column_names:
        _check_layout(table[:_SAMPLE], rows)
    arrays = {}
    if labels := label_file(path):
        if labels.stat().st_size != 4 * rows:
            raise ValueError(f"{labels} does not hold one label for each of its {rows:,} points")
        arrays["y"] = np.fromfile(labels, "<u4") & 0xFFFF  # The upper half counts instances.
    return cloud_of_table(table, ReadOptions(options.features, names), arrays=arrays)


def _check_layout(table: np.ndarray, rows: int) -> None:
    """The format has no header, so only the values can show that a file is something else."""
    size = np.abs(table[np.isfinite(table) & (table != 0)])
    if size.size and ((size > 1e8) | (size < 1e-30)).mean() > 0.05:
        raise ValueError("not a KITTI scan: its values are not float32 x, y, z and intensity")
    # Cut at the wrong width, a column takes turns among the true ones. Every second row of a real
    # scan may differ somewhat, as a lidar's beams alternate between near and far.
    periods = [period for period in (2, 3, 5, 7, 11, 13) if rows % period == 0]
    is_scrambled = any(
        _differ(column[::period], column[phase::period], 0.4 if period == 2 else 0.15)
        for period in periods
        for phase in range(1, period)
        for column in table.T[:2]
    )
    last = table[:, 3][np.isfinite(table[:, 3])]
    is_intensity = is_whole(last) or 0 <= last.min() <= last.max() <= 1
    is_coordinate = not is_intensity and len(last) >= 30 and not _differ(table[:, 0], last, 0)
    if is_scrambled or (is_coordinate and {3, 5, 7}.intersection(periods)):
        raise ValueError(
            f"its values do not look like rows of {table.shape[1]}, starting x y z intensity; "
            "name a row's values with columns=, as in 'x y z r g b'"
        )


def _differ(one: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    """Whether two samples' distributions are further apart than chance and ``tolerance`` allow."""
    one, other = np.sort(one), np.sort(other)
    both = np.concatenate([one, other])
    below = [np.searchsorted(sample, both, "right") / len(sample) for sample in (one, other)]
    chance = 1.8 * np.sqrt(1 / len(one) + 1 / len(other))
    return bool(np.abs(below[0] - below[1]).max() > min(tolerance + chance, max(0.95, chance)))
