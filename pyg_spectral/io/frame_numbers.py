"""Frame numbers from times and from files' names, in which a pause stays a gap."""

import re
from pathlib import Path

import numpy as np

from pyg_spectral.io.paths import time_stamps

_JITTER = 0.25  # Of the usual step.
_DATE_AND_TIME = re.compile(r"(19|20)\d{12}(\d{3})*(\.\d+)?")  # It leaps at each full minute.


def _in_usual_steps(steps: np.ndarray) -> np.ndarray:
    return steps / np.quantile(steps, 0.5, method="lower")


def numbers_of_times(stamps: np.ndarray) -> np.ndarray:
    """Counts rising times in their usual step. A frame may be late by most of one."""
    if len(stamps) < 2:
        return np.arange(len(stamps))
    steps = np.floor(_in_usual_steps(np.diff(stamps).astype(np.float64)) + _JITTER)
    return np.cumsum(np.r_[0, steps.clip(1, 2**31)], dtype=np.int64)


def numbers_of_files(files: list[Path]) -> np.ndarray:
    """Names show gaps only if most of them rise by one step. Otherwise the files are counted."""
    stamps = list((time_stamps(files) or {}).values())
    if len(set(stamps)) == len(files) > 1 and not _DATE_AND_TIME.fullmatch(str(stamps[0])):
        times = np.array([float(stamp - stamps[0]) for stamp in stamps])
        if np.mean(np.abs(_in_usual_steps(np.diff(times)) - 1) < _JITTER) > 0.5:
            return numbers_of_times(times)
    return np.arange(len(files))
