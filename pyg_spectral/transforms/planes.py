"""Finding a room's floor, walls and other flat surfaces."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from pyg_spectral.transforms.activity import median_radius

_POINTS, _SEEDS, _PATCH, _ROUNDS, _MOST_PLANES = 1536, 20, 32, 5, 6
# A strip of floor is too narrow for a patch, so these shares of the lowest points are seeds too.
_LOWEST, _LEVEL = (0.03, 0.07, 0.15), 0.8
# Shares of the scene's radius: a slab's first and least half thickness, and its longer deviation.
_FIRST_MARGIN, _LEAST_MARGIN, _LEAST_LENGTH = 0.02, 0.004, 0.5
# The least shares of the points. Once one surface has shown a room, smaller ones count.
_WALL_SHARE, _FLOOR_SHARE, _LATER = 0.15, 0.04, 0.25
# What may lie behind a surface, as shares of all points and of its own; and what just off it.
_BEHIND, _BEHIND_LARGE, _JUST_OFF = 0.01, 0.15, 0.4
# Shares of a surface's narrower deviation: its greatest half thickness, and what is just off it.
_THICKEST, _CLEARANCE = 0.2, 0.2


class Slab(NamedTuple):
    """A box around a flat surface. The columns of ``axes`` are its normal and its two sides."""

    axes: ndarray
    low: ndarray
    high: ndarray

    def holds(self, pos: ndarray) -> ndarray:
        along = self.axes.T.astype(pos.dtype) @ pos.T
        return ((self.low[:, None] <= along) & (along <= self.high[:, None])).all(axis=0)


def _fit(pos: ndarray, squares: ndarray, members: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """For each row of ``members``: its deviations, its axes and its mean."""
    weights = members / members.sum(axis=1, keepdims=True).clip(min=1)
    mean = weights @ pos
    variances, axes = np.linalg.eigh(
        (weights @ squares).reshape(-1, 3, 3) - mean[:, None] * mean[..., None]
    )
    return variances.clip(min=0) ** 0.5, axes, mean


def _largest_slab(
    everything: ndarray, rows: ndarray, up: ndarray, camera: ndarray, radius: float
) -> Slab | None:
    """Grows planes from patches. Unlike a slice of a person, a surface is thin and stands clear."""
    pos, is_first = everything[rows], len(rows) == len(everything)
    squares = (pos[:, None] * pos[..., None]).reshape(-1, 9)
    distances = (pos**2).sum(axis=1) - 2 * pos[:_SEEDS] @ pos.T
    patches = distances <= np.partition(distances, _PATCH, axis=1)[:, _PATCH, None]
    members = np.concatenate([patches, pos @ up <= np.quantile(pos @ up, _LOWEST)[:, None]])
    margin = np.full((len(members), 1), _FIRST_MARGIN * radius)
    for step in range(_ROUNDS):
        deviations, axes, mean = _fit(pos, squares, members)
        level = (axes[..., 0] * mean).sum(axis=1, keepdims=True)
        sizes = np.abs(axes[..., 0] @ pos.T - level)
        if step:  # Three deviations of a normal distribution are four of its mean sizes.
            noise = (sizes * members).sum(axis=1) / members.sum(axis=1).clip(min=1)
            margin = np.maximum(4 * noise[:, None], _LEAST_MARGIN * radius)
        members = sizes <= margin
    share, width = members.sum(axis=1) / len(everything), deviations[:, 1:2]
    near = (sizes <= np.maximum(2 * margin, _CLEARANCE * width)).sum(axis=1) / len(everything)
    is_flat = (margin <= _THICKEST * width)[:, 0] & (near <= (1 + _JUST_OFF) * share)
    is_level = np.abs(axes[..., 0] @ up) > _LEVEL
    # A cupboard's front may be in line with the person, so nothing at all may be behind a wall.
    heights, counted = (
        axes[..., 0] @ everything.T - level,
        ~is_level[:, None].repeat(len(everything), 1),
    )
    counted[:, rows] = True
    away = level[:, 0] - np.where(is_level, axes[..., 0] @ pos.mean(axis=0), axes[..., 0] @ camera)
    behind = ((np.sign(away)[:, None] * heights > 1.5 * margin) & counted).mean(axis=1)
    least = np.where(is_level, _FLOOR_SHARE, _WALL_SHARE) * (1 if is_first else _LATER)
    is_large = (share >= least) & (deviations[:, 2] >= _LEAST_LENGTH * radius)
    share *= is_flat & is_large & (behind <= _BEHIND + _BEHIND_LARGE * share)
    if not share.any():
        return None
    best = share.argmax()
    low, high = np.quantile(pos[members[best]] @ axes[best], [0.01, 0.99], axis=0)
    middle, half = (low + high) / 2, 0.6 * (high - low)
    middle[0], half[0] = level[best, 0], margin[best, 0]
    return Slab(axes[best], middle - half, middle + half)


def find_slabs(pos: ndarray, up: ndarray, camera: ndarray) -> list[Slab]:
    """The flat surfaces that bound the points, largest first."""
    pos = pos[np.random.default_rng(0).permutation(len(pos))[:_POINTS]].astype(np.float64)
    radius = median_radius(pos)
    slabs, rows = list[Slab](), np.arange(len(pos))
    while len(rows) > _PATCH and len(slabs) < _MOST_PLANES and radius:
        if (slab := _largest_slab(pos, rows, up, camera, radius)) is None:
            break
        slabs.append(slab)
        rows = off_slabs(pos, slabs)
    return slabs


def off_slabs(pos: ndarray, slabs: list[Slab]) -> ndarray:
    """The rows that no slab holds."""
    rows = np.arange(len(pos))
    for slab in slabs:
        rows = rows[~slab.holds(pos.take(rows, axis=0))]
    return rows
