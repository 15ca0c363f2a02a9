"""Telling a person from the room around them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pyg_spectral.transforms.activity import unmatched
from pyg_spectral.transforms.planes import Slab, find_slabs, off_slabs

_POINTS, _FEWEST_POINTS = 768, 16
# Lengths as shares of the height of what stands in the room. Cells are tall, since a sensor
# often misses a band of dark clothes.
_CELL, _CELL_HEIGHT, _ARM = 0.035, 0.14, 0.4
# Lower things than this share of the scene are no person.
_LEAST_HEIGHT = 0.15
# Where no flat surface shows that there is a room, this share of the points must be furniture.
_CLUTTER = 0.4
_STIRRING = 0.004


def _cells(pos: ndarray, size: ndarray | float) -> tuple[ndarray, ndarray, ndarray]:
    """A row for each filled cell of a grid, each point's cell, and each cell's count."""
    steps = np.floor(pos / size).clip(-(2**19), 2**19).astype(np.int64)
    keys = (steps[:, 0] << 42) + (steps[:, 1] << 21) + steps[:, 2]
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def _objects(pos: ndarray, size: ndarray) -> ndarray:
    """Numbers the sets of touching cells."""
    first, cell, _ = _cells(pos, size)
    pairs = KDTree(np.floor(pos[first] / size)).query_pairs(1, np.inf, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(first),) * 2)
    return connected_components(links, directed=False)[1][cell]


def _moved(own: KDTree, other: KDTree, reach: float, camera: ndarray) -> ndarray:
    """Which points the other frame lacks, though nothing hid them there."""
    if (moved := unmatched(own, other, reach)).any():
        rays = own.data[moved] - camera, other.data - camera
        ranges = [np.linalg.norm(ray, axis=1).clip(min=1e-30) for ray in rays]
        angle, row = KDTree(rays[1] / ranges[1][:, None]).query(rays[0] / ranges[0][:, None])
        moved[moved] = (angle * ranges[0] > reach) | (ranges[1][row] > ranges[0])
    return moved


def _is_boxy(pos: ndarray, up: ndarray) -> bool:
    """Whether it is as wide at every height, unlike a body with a head."""
    layer = np.digitize(pos @ up, np.histogram_bin_edges(pos @ up, 8)[1:-1])
    parts = (pos[layer == index][:, up == 0] for index in np.unique(layer))
    widths = [np.linalg.norm(np.ptp(np.quantile(x, [0.03, 0.97], axis=0), axis=0)) for x in parts]
    return bool(min(widths) > 0.75 * max(widths))


def _standing(pos: ndarray, labels: ndarray, up: ndarray) -> ndarray:
    """Which objects may be a person if nothing moves: the tallest, but rather no cupboard."""
    counts = np.bincount(labels)
    heights, is_boxy = np.zeros(len(counts)), np.zeros(len(counts), bool)
    for label in np.flatnonzero(counts >= 0.1 * counts.max()):
        own = pos[labels == label]
        heights[label], is_boxy[label] = np.ptp(own @ up), _is_boxy(own, up)
    if (heights * ~is_boxy).max() >= 0.5 * heights.max():
        heights *= ~is_boxy
    return heights >= 0.7 * heights.max()


def _persons(pos: ndarray, moved: ndarray, size: ndarray, up: ndarray) -> ndarray:
    """Which points move, or belong to a resting body from which moving limbs hang."""
    resting, is_person = pos[~moved], moved.copy()
    if not len(resting):
        return is_person
    labels = _objects(resting, size)
    counts = np.bincount(labels)
    if moved.mean() >= _STIRRING:
        distance, row = KDTree(resting).query(pos[moved], distance_upper_bound=3 * size.min())
        votes = np.bincount(labels[row[np.isfinite(distance)]], minlength=len(counts))
        chosen = votes >= max(1, votes.max() / 2)
    else:
        chosen = _standing(resting, labels, up)
        is_person[:] = False
    is_person[~moved] = chosen[labels]
    if not is_person.any():
        return is_person
    # A speck that flickers is not the person, and a small piece beside them, such as a foot, is.
    pieces = _objects(pos[is_person], 2 * size)
    is_person[is_person] = (sizes := np.bincount(pieces))[pieces] >= 0.15 * sizes.max()
    is_small = counts < 0.15 * is_person.sum()
    if len(rows := np.flatnonzero(~moved)[is_small[labels]]):
        is_near = KDTree(pos[is_person] / size).query(pos[rows] / size)[0] < 2.5
        shares = np.bincount(labels[is_small[labels]], is_near, len(counts)) / counts
        is_person[~moved] |= shares[labels] > 0.5
    return is_person


class Room(NamedTuple):
    """A room's flat surfaces, and samples of the other things in it, a person among them."""

    slabs: list[Slab]
    things: KDTree
    is_person: ndarray
    height: float

    def person(self, pos: ndarray) -> ndarray:
        """The rows of a frame that are not the room's."""
        rows, cell = off_slabs(pos, self.slabs), _CELL * self.height
        first, cells, counts = _cells(pos := pos.take(rows, axis=0), side := cell / 2)
        distance, nearest = self.things.query((np.floor(pos[first] / side) + 0.5) * side)
        # Something solid where no sample was is a person who has walked on.
        is_new = (distance > 3 * cell) & (counts > 1)
        return rows[(self.is_person[nearest] & (distance < _ARM * self.height) | is_new)[cells]]


def find_room(frames: Sequence[ndarray], up: ndarray, camera: ndarray) -> Room | None:
    """The room in some frames, each in a random order. ``None`` if there is none, or nobody."""
    everything = np.concatenate(frames)
    if len(everything) < _FEWEST_POINTS:
        return None
    slabs = find_slabs(everything, up, camera)
    standing = [pos[off_slabs(pos, slabs)[:_POINTS]].astype(np.float64) for pos in frames]
    if not (standing := [pos for pos in standing if len(pos) >= _FEWEST_POINTS]):
        return None
    pos, trees = np.concatenate(standing), [KDTree(own) for own in standing]
    height, whole = (np.ptp(np.quantile(x @ up, [0.02, 0.98])) for x in (pos, everything))
    if height <= _LEAST_HEIGHT * whole:
        return None
    spacing = np.median(trees[0].query(standing[0][:64], k=[2])[0])
    size = np.maximum(np.where(up, _CELL_HEIGHT, _CELL) * height, 1.5 * spacing)
    others = trees[len(trees) // 2 :] + trees[: len(trees) // 2]
    compared = zip(trees, others, strict=True)
    moved = np.concatenate([_moved(*pair, 1.5 * size.min(), camera) for pair in compared])
    if not slabs and moved.mean() < _STIRRING:
        return None
    # What is left of the floor would join everything, so the lowest layer follows what is above it.
    is_low = pos @ up < np.quantile(pos @ up, 0.02) + _CELL * height
    is_person = ~is_low
    is_person[~is_low] = _persons(pos[~is_low], moved[~is_low], size, up)
    if not is_person.any():
        return None
    is_person[is_low] = KDTree(pos[is_person] / size).query(pos[is_low] / size)[0] < 1.5
    if not slabs and is_person.mean() > 1 - _CLUTTER:
        return None
    # With samples of the surfaces, their noise goes too. Those at the person's feet would take
    # the feet along.
    flat = np.delete(frames[-1][: 4 * _POINTS], off_slabs(frames[-1][: 4 * _POINTS], slabs), axis=0)
    near = KDTree(pos[is_person]).query(flat, distance_upper_bound=2 * size.min())[0]
    things = np.concatenate([pos, flat[np.isinf(near)]])
    return Room(slabs, KDTree(things), np.pad(is_person, (0, len(things) - len(pos))), height)
