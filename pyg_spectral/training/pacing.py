"""Choosing a video's frames by how much has moved, not by how much time has passed."""

from itertools import pairwise, product

import numpy as np
from numpy import ndarray

_DIRECTIONS = np.array([step for step in product((-1.0, 0.0, 1.0), repeat=3) if any(step)])
_DIRECTIONS /= np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
_MOST_POINTS = 2048
# The farthest hundredth of a body follows a hand, at any density and despite a stray point.
_OUTERMOST = 0.01
# Noise is the stillest quarter's change, or a fifth of the sixth largest, which no glitch sets.
_STILL_SHARE, _FAST_STEPS, _FAST_SHARE = 0.25, 6, 0.2
_IDLE_PACE = 0.02


def _outline(pos: ndarray) -> ndarray:
    """How far a frame reaches along each direction."""
    reach = _DIRECTIONS @ pos[:: -(-len(pos) // _MOST_POINTS)].T
    count = max(1, round(_OUTERMOST * reach.shape[1]))
    return np.partition(reach, -count, axis=1)[:, -count:].mean(axis=1)


def progress(pos: ndarray, ptr: ndarray) -> ndarray:
    """The share of a video's motion that has happened by each frame. It rises from 0 to 1."""
    outlines = np.array([_outline(pos[first:stop]) for first, stop in pairwise(ptr)])
    change = np.linalg.norm(np.diff(outlines, axis=0), axis=1)
    if len(change) == 0:
        return np.zeros(1)
    noise = max(np.quantile(change, _STILL_SHARE), _FAST_SHARE * np.sort(change)[-_FAST_STEPS:][0])
    pace = np.sqrt((change - noise).clip(min=0))
    total = np.cumsum([0, *(pace + (_IDLE_PACE * pace.mean() or 1))])
    return total / total[-1]


def frames_at(progress: ndarray, shares: ndarray) -> ndarray:
    """The frames by which these shares of the motion have happened."""
    return np.interp(shares, progress, np.arange(len(progress))).round().astype(int)
