"""Telling actions from pauses, one frame at a time."""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.spatial import KDTree

DEFAULT_PAUSE = 10
DENSE_FRAME = 100  # Frames of fewer points differ too much by chance to show that nothing moves.
_POINTS, _FEWEST_POINTS = 1024, 32
_RADII = 0.15  # The least move that counts.
# Two samplings of one surface, of any density, leave such a gap at one point in a thousand.
_NEIGHBOR, _GAP = 6, 1.5
# The shares of moved points that make an action, and that keep one going.
_MOVING, _STIRRING = 0.01, 0.004
_MIX = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)


class Span(NamedTuple):
    """The numbers of a first and a last frame."""

    start: int
    end: int


def even_rows(pos: ndarray, count: int) -> ndarray:
    """A pseudo-random subset that the coordinates alone decide: a point at rest stays in it."""
    bits = np.ascontiguousarray(pos, np.float32).view(np.uint32)
    keys = np.zeros(len(pos), np.uint32)
    for axis, factor in enumerate(_MIX):
        keys = (keys ^ bits[:, axis]) * factor
        keys ^= keys >> 15
    rows = keys.argpartition(count)[:count] if len(pos) > count else np.arange(len(pos))
    return rows[keys[rows].argsort()]


def median_radius(pos: ndarray) -> float:
    return float(np.median(np.linalg.norm(pos - np.median(pos, axis=0), axis=1)))


def unmatched(own: KDTree, other: KDTree, reach: float) -> ndarray:
    """Which points lie farther from the other frame than ``reach``, and than chance explains."""
    is_far = np.isinf(other.query(own.data, distance_upper_bound=reach)[0])
    far = own.data[is_far]
    is_far[is_far] = other.query(far)[0] > _GAP * own.query(far, k=[_NEIGHBOR + 1])[0][:, 0]
    return is_far


class _Shape(NamedTuple):
    """A frame, ready to be compared."""

    time: int
    tree: KDTree
    reach: float

    @staticmethod
    def of(time: int, pos: ndarray) -> "_Shape":
        pos = pos.take(even_rows(pos, _POINTS), axis=0)
        return _Shape(time, KDTree(pos, balanced_tree=False), _RADII * median_radius(pos[:256]))

    def change(self, other: "_Shape") -> float:
        """The share of the two frames' points that have no counterpart."""
        reach = max(self.reach, other.reach)
        pairs = (self.tree, other.tree), (other.tree, self.tree)
        return float(np.concatenate([unmatched(*pair, reach) for pair in pairs]).mean())


class Motion:
    """How much moves in each frame: its change from an earlier or to a later one, if that is less.

    So a cut between two still scenes is no motion. A frame's level comes ``lag`` frames late.
    """

    def __init__(self, lag: int) -> None:
        self.waiting: deque[tuple[_Shape, float]] = deque()
        self.lag = lag

    def push(self, time: int, pos: ndarray) -> list[tuple[int, float]]:
        if len(pos) < _FEWEST_POINTS:
            return (
                self.flush() if self.waiting and time > self.waiting[-1][0].time + self.lag else []
            )
        shape, waiting = _Shape.of(time, pos), self.waiting
        levels = self.flush() if waiting and time > waiting[-1][0].time + self.lag + 1 else []
        change = shape.change(waiting[0][0]) if waiting else 0.0
        if len(waiting) == self.lag:
            earlier, before = waiting.popleft()
            levels.append((earlier.time, min(before, change)))
        waiting.append((shape, change))
        return levels

    def flush(self) -> list[tuple[int, float]]:
        levels = [(shape.time, 0.0) for shape, _ in self.waiting]
        self.waiting.clear()
        return levels


class Segmenter:
    """Finds the spans between pauses. See :class:`Repetitions` for the settings."""

    def __init__(self, pause: int, shortest: int, still: bool, longest: int | None = None) -> None:
        self.pause, self.shortest, self.longest = pause, shortest, longest
        self.motion = Motion(max(1, 2 * pause // 5)) if still else None
        self.margin = pause // 2 if still else 0
        self.open: Span | None = None
        self.moving = 0

    def undecided(self, time: int) -> int:
        """The earliest frame that a span may still start with."""
        if self.open is None and self.motion and self.motion.waiting:
            time = self.motion.waiting[0][0].time
        return (self.open.start if self.open else time) - self.margin

    def push(self, time: int, pos: ndarray) -> list[Span]:
        """Takes the next frame. Returns the spans that are now known to have ended."""
        levels = self.motion.push(time, pos) if self.motion else [(time, float(len(pos) > 0))]
        spans = [span for level in levels for span in self._advance(*level)]
        is_waiting = self.motion and self.motion.waiting
        return spans if is_waiting else spans + self._advance(time, 0.0)

    def flush(self) -> list[Span]:
        if self.motion:
            self.motion.flush()
        return self._close()

    def _advance(self, time: int, level: float) -> list[Span]:
        is_active, spans = level >= _STIRRING, []
        if self.open and (
            time - self.open.end - is_active >= self.pause
            or (self.longest and time - self.open.start >= self.longest)
        ):
            spans = self._close()
        if is_active:
            self.open = Span(self.open.start if self.open else time, time)
            self.moving += level >= _MOVING
        return spans

    def _close(self) -> list[Span]:
        span, moving, self.open, self.moving = self.open, self.moving, None, 0
        if span is None or moving < self.shortest:
            return []
        return [Span(span.start - self.margin, span.end + self.margin)]
