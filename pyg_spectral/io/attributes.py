"""The checks and units that the attributes of every format share."""

from collections.abc import Mapping

import numpy as np

from pyg_spectral.io.checks import check_count
from pyg_spectral.io.cloud import UNLABELLED, Cloud
from pyg_spectral.io.frame_numbers import numbers_of_times

_WIDTHS = {"normal": 3, "rgb": 3, "y": 1, "frame": 1, "time": 1}
_SHORTEST_FRAME = 0.004  # Seconds. A scanner fires far more often than any sensor gives frames.


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool(
        (np.isfinite(values) & (values == values.round())).all()
    )


def make_cloud(
    arrays: Mapping[str, np.ndarray], face: np.ndarray | None = None, keep: np.ndarray | None = None
) -> Cloud:
    """Checks a file's arrays, drops its holes and brings the attributes to their units.

    ``keep`` marks the rows that are no holes, where the file says so itself.
    """
    pos = arrays["pos"]
    if pos.ndim != 2 or pos.shape[1] != 3:
        raise ValueError(f"coordinates must have shape [points, 3], not {list(pos.shape)}")
    check_count(len(pos))
    for name, values in arrays.items():
        width = _WIDTHS.get(name)
        if values.dtype.kind not in "biuf":
            raise ValueError(f"'{name}' must hold numbers, not {values.dtype}")
        if values.shape[:1] != (len(pos),) or (width and values.size != width * len(pos)):
            raise ValueError(f"'{name}' has shape {list(values.shape)} for {len(pos):,} points")
    if face is not None and face.size and not 0 <= face.min() <= face.max() < len(pos):
        raise ValueError(f"a face refers to a vertex beyond the {len(pos):,} that it holds")

    valid = np.isfinite(pos[:, 0]) & np.isfinite(pos[:, 1]) & np.isfinite(pos[:, 2])
    if keep is not None:
        valid &= keep
    if not valid.all():
        arrays = {name: values[valid] for name, values in arrays.items()}
        if face is not None:
            face = (valid.cumsum() - 1)[face[valid[face].all(axis=1)]]
    pos = arrays["pos"]
    if not len(pos):
        return Cloud(pos, valid, {})

    given = {name: values.reshape(len(pos), -1) for name, values in arrays.items() if name != "pos"}
    found: dict[str, np.ndarray | None] = {name: given.get(name) for name in ("normal", "x")}
    if "rgb" in given:
        found["rgb"] = unit_colours(given["rgb"])
    if "y" in given:
        found["y"] = _labels(given["y"][:, 0])
    if "frame" in given:
        found["time"] = _frames_of_numbers(given["frame"][:, 0])
    elif "time" in given:
        found["time"] = _frames_of_times(given["time"][:, 0])
    attributes = {name: values for name, values in found.items() if values is not None}
    return Cloud(pos, valid, attributes, face if face is not None and face.size else None)


def unit_colours(rgb: np.ndarray) -> np.ndarray:
    # By value, not by type: arrays and text state no scale.
    top = np.fmax.reduce(rgb, axis=None)
    if rgb.dtype.kind == "f":
        if top <= 1 and rgb.min() >= 0:
            return rgb
        rgb = np.nan_to_num(rgb).clip(0, 1 if top < 2 else 65535)
        if top < 2:
            return rgb
    return np.divide(rgb, 255 if top <= 255 else 65535, dtype=np.float32)


def _labels(values: np.ndarray) -> np.ndarray | None:
    if values.dtype.kind != "f":
        return values
    if (missing := np.isnan(values)).all():
        return None
    values = np.where(missing, UNLABELLED, values)
    if not is_whole(values):
        example = values[(values != values.round()) | np.isinf(values)][0]
        raise ValueError(f"labels must be whole numbers, and one is {example:g}")
    return values.astype(np.int64)


def _frames_of_numbers(frame: np.ndarray) -> np.ndarray | None:
    """Counts from the first frame and keeps the gaps."""
    if (missing := ~np.isfinite(frame)).all():
        return None
    if missing.any():
        raise ValueError(f"the frame number is missing for {missing.sum():,} of its points")
    if not is_whole(frame):
        stamps, ranks = np.unique(frame, return_inverse=True)
        return numbers_of_times(stamps)[ranks]
    frame = frame.astype(np.int64) - int(frame.min())
    if _restarts(frame):
        raise ValueError(
            "its frame counter starts again and repeats numbers, which would merge frames; split "
            "the file there or, if equal numbers are the same frame, sort the rows by them"
        )
    return frame


def _restarts(frame: np.ndarray) -> bool:
    """Whether it is a long recording in order, but for a few steps back to numbers already used."""
    runs = frame[np.r_[True, frame[1:] != frame[:-1]]]
    drops = np.flatnonzero(runs[1:] < runs[:-1])
    if not 0 < 10 * len(drops) <= len(runs) <= len(frame) / 2:
        return False
    # Objects or sensors stored one after another each go through the same frames.
    same_span = (runs[drops + 1] == runs[0]).all() and (runs[drops] == runs[-1]).all()
    return not same_span and len(np.unique(runs)) < len(runs)


def _frames_of_times(time: np.ndarray) -> np.ndarray | None:
    """Numbers the times, unless they are a scanner's clock."""
    stamps, ranks = np.unique(time, return_inverse=True)
    if not np.isfinite(stamps).all():
        return None
    count, points = len(stamps), len(time) / len(stamps)
    if count == 1:
        return ranks
    steps = np.diff(stamps).astype(np.float64)
    step, whole = np.median(steps), is_whole(stamps)
    # Times since 1970 show their unit by their size, and fractions are seconds.
    unit = next((1e3**-k for k in range(4) if 1e9 <= stamps[0] * 1e3**-k < 4e9), None)
    if unit or not whole:
        is_slow = points >= 2 and step * (unit or 1) >= _SHORTEST_FRAME
    else:  # Milliseconds or microseconds: a scanner's sweep has many more than a short video.
        is_slow = points >= 3 and count <= 256 and step <= 1000
    # A clock in whole microseconds counts up too, but skips most numbers or gives each point one.
    ticks = count > 256 and (step > 10 or points < 2)
    counts_up = whole and not ticks and (steps.sum() < len(time) or (step == 1 and points >= 2))
    shared = points >= min(count, 256)  # A lidar has up to 128 beams.
    if not (is_slow or counts_up or shared):
        return None
    are_numbers = whole and steps.min() == 1
    return _frames_of_numbers(time) if are_numbers else numbers_of_times(stamps)[ranks]
