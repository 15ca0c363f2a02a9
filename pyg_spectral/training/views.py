"""Views: the clips, tiles and subsets of a scene that a model is shown."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator

from pyg_spectral.ops.sampling import farthest_points
from pyg_spectral.training.augmentation import augment, random_rotation
from pyg_spectral.training.pacing import frames_at
from pyg_spectral.training.recipe import Augmentation, Preprocessing
from pyg_spectral.training.scene import Scene

# A tile's floor is this quantile of its heights, which stray low points do not move.
_FLOOR_QUANTILE = 0.02
_EDGE_WEIGHT = 0.05
# Paced clips hold at least this share of a video's motion in training, and these parts in scoring.
_SHORTEST_PART = 0.5
_SCORED_PARTS = ((0, 1), (0, 0.75), (0.25, 1), (0.05, 0.85), (0.15, 0.95))


class Selection(NamedTuple):
    frames: Sequence[ndarray]  # The scene's rows, for each frame of the clip.
    tile: ndarray | None = None  # The tile's centre on the ground.
    weight: float = 1.0  # Its say in a result for the whole scene.


class View(NamedTuple):
    x: ndarray | None
    pos: ndarray
    time: ndarray
    rows: ndarray
    category: int | None


def _normalize(pos: ndarray, tile: ndarray | None, steps: Preprocessing) -> ndarray:
    """Centres and scales ``[3, points]``."""
    if tile is not None and steps.tile_size:
        rank = int(_FLOOR_QUANTILE * pos.shape[1])
        pos -= np.array([tile[0], np.partition(pos[1], rank)[rank], tile[1]])[:, None]
        return pos * (steps.scale / steps.tile_size)
    centre = (
        (pos.min(axis=1) + pos.max(axis=1)) / 2 if steps.normalize == "box" else pos.mean(axis=1)
    )
    pos -= centre[:, None]
    if steps.normalize == "center":
        return pos * steps.scale
    squares = np.einsum("ij,ij->j", pos, pos)
    size = np.sqrt(squares.mean() if steps.normalize == "rms" else squares.max())
    return pos * (steps.scale / (size or 1))


def render(
    scene: Scene,
    selection: Selection,
    steps: Preprocessing,
    changes: Augmentation | None = None,
    rng: Generator | None = None,
) -> View:
    """The model's input: y up, centred in float64, scaled and, given both, augmented."""
    rows = np.concatenate(selection.frames)
    time = np.repeat(np.arange(len(selection.frames)), [len(part) for part in selection.frames])
    turn = scene.turn * [[1], [1], [steps.depth_gain]]
    pos = _normalize(turn @ scene.pos.take(rows, axis=0).T, selection.tile, steps)
    rotation, x = np.eye(3), None
    if changes is not None and rng is not None:
        rotation = random_rotation(changes, rng)
        pos = augment(pos, rotation, changes, rng)
    if steps.features:
        x = np.concatenate([scene.feature(name, rows, rotation) for name in steps.features], axis=1)
        if x.shape[1] != len(steps.feature_mean):
            raise ValueError(
                f"the model takes {len(steps.feature_mean)} features, not {x.shape[1]}"
            )
        x = ((x - steps.feature_mean) / steps.feature_std).astype(np.float32)
    return View(x, pos.T.astype(np.float32, order="C"), time, rows, scene.category)


def _farthest(scene: Scene, rows: ndarray, count: int) -> ndarray:
    pos, ptr = torch.from_numpy(scene.pos[rows]), torch.tensor([0, len(rows)])
    return rows[farthest_points(pos, ptr, ptr[1:].clamp(max=count)).numpy()]


def _draw(rows: ndarray, count: int, rng: Generator) -> ndarray:
    return (
        rows
        if len(rows) <= count
        else rows[rng.choice(len(rows), count, replace=False, shuffle=False)]
    )


def _clip_offsets(steps: Preprocessing) -> ndarray:
    return np.arange(0, steps.clip_length, steps.frame_stride)


def random_selection(
    scene: Scene,
    steps: Preprocessing,
    changes: Augmentation,
    rng: Generator,
    labelled: ndarray | None,
) -> Selection:
    """A training view. With per-point labels, it holds one of the ``labelled`` rows."""
    last = scene.num_frames - 1
    regular = _clip_offsets(steps)
    phase = np.linspace(0, 1, len(regular))
    if changes.time_warp:
        phase += rng.uniform(-changes.time_warp, changes.time_warp) * phase * (1 - phase)
    offsets = (phase * regular[-1] * rng.uniform(*changes.speed)).round().astype(int)
    tile = None
    if steps.paced and rng.random() < steps.paced:
        part = rng.uniform(_SHORTEST_PART, 1)
        frames = frames_at(scene.progress, rng.uniform(0, 1 - part) + part * phase)
    elif labelled is None:
        frames = np.minimum(rng.integers(max(0, last - offsets[-1]) + 1) + offsets, last)
    else:
        row = labelled[rng.integers(len(labelled))]
        own = np.searchsorted(scene.ptr, row, side="right") - 1
        start = own - rng.choice(offsets)
        frames = np.minimum(np.clip(start, 0, max(0, last - offsets[-1])) + offsets, last)
        frames = np.union1d(frames, own)  # A fast clip could skip it.
        if steps.tile_size:
            tile = scene.ground[:, row] + rng.uniform(-0.25, 0.25, 2) * steps.tile_size
    count = max(1, round(steps.num_points * (1 - changes.drop_points * rng.random() ** 2)))
    chosen = []
    for frame in frames:
        first, stop = scene.ptr[frame : frame + 2]
        if tile is not None and steps.tile_size:
            low, high = tile - steps.tile_size / 2, tile + steps.tile_size / 2
            along, across = scene.ground[:, first:stop]
            strip = np.flatnonzero((along >= low[0]) & (along <= high[0]))
            rows = first + strip[(across[strip] >= low[1]) & (across[strip] <= high[1])]
        else:
            rows = np.arange(first, stop)
        if steps.fps_points:
            rows = _farthest(scene, rows, max(steps.fps_points, count))
        chosen.append(_draw(rows, count, rng))
    return Selection(chosen, tile)


def _clip_starts(scene: Scene, span: int, stride: int) -> list[int]:
    last = max(0, scene.num_frames - span)
    return [*range(0, last, stride), last]


def _window(rows: ndarray, count: int, index: int) -> ndarray:
    """The ``index``-th run of ``count`` rows, wrapping around so that all are equally dense."""
    return rows if len(rows) <= count else rows[(index * count + np.arange(count)) % len(rows)]


def _whole_clips(scene: Scene, steps: Preprocessing) -> Iterator[tuple[ndarray, float]]:
    """Each clip's frames and weight. A short video repeats its last frame."""
    offsets = _clip_offsets(steps)
    starts = np.array(_clip_starts(scene, steps.clip_length, steps.clip_stride))
    clips = np.minimum(starts[:, None] + offsets, scene.num_frames - 1)
    if not steps.paced or scene.num_frames == 1:
        yield from ((frames, 1.0) for frames in clips)
        return
    for first, last in _SCORED_PARTS:
        shares = np.linspace(first, last, len(offsets))
        yield frames_at(scene.progress, shares), steps.paced / len(_SCORED_PARTS)
    if steps.paced < 1:  # A window in which little moves says little.
        motion = np.ptp(scene.progress[clips], axis=1) ** 2
        yield from zip(clips, motion * ((1 - steps.paced) / motion.sum()), strict=True)


def whole_selections(
    scene: Scene, steps: Preprocessing, rng: Generator | None
) -> Iterator[Selection]:
    """One subset for each clip, random for a vote."""
    subsets = []
    for frame in range(scene.num_frames):
        rows = np.arange(*scene.ptr[frame : frame + 2])
        if steps.fps_points:
            rows = _farthest(scene, rows, steps.num_points if rng is None else steps.fps_points)
        subsets.append(
            rows[: steps.num_points] if rng is None else _draw(rows, steps.num_points, rng)
        )
    for frames, weight in _whole_clips(scene, steps):
        yield Selection([subsets[frame] for frame in frames], weight=weight)


def _tiles(
    scene: Scene, first: int, stop: int, steps: Preprocessing
) -> Iterator[tuple[ndarray, ndarray | None]]:
    """The rows and centre of each occupied tile, in ``tile_overlap``² shifted grids."""
    if not steps.tile_size:
        yield np.arange(first, stop), None
        return
    ground = scene.ground[:, first:stop]
    corner = ground.min(axis=1).astype(np.float64)
    for shift in product(np.arange(steps.tile_overlap) / steps.tile_overlap, repeat=2):
        origin = corner - np.array(shift) * steps.tile_size
        cells = np.floor((ground - origin[:, None]) / steps.tile_size)
        order = np.lexsort(cells)
        cells = cells[:, order]
        starts = np.concatenate([[0], np.flatnonzero(np.diff(cells).any(axis=0)) + 1])
        for start, rows in zip(starts, np.split(first + order, starts[1:]), strict=True):
            yield rows, origin + (cells[:, start] + 0.5) * steps.tile_size


def covering_selections(scene: Scene, steps: Preprocessing) -> Iterator[Selection]:
    """Clips, tiles and subsets that between them hold every point."""
    for start in _clip_starts(scene, steps.clip_length, steps.clip_stride):
        ptr = scene.ptr[start : start + steps.clip_length + 1]
        for rows, tile in _tiles(scene, ptr[0], ptr[-1], steps):
            frames = np.split(rows, np.searchsorted(rows, ptr[1:-1]))
            for index in range(-(-max(map(len, frames)) // steps.num_points)):
                yield Selection([_window(part, steps.num_points, index) for part in frames], tile)


def merge_weights(
    scene: Scene, rows: ndarray, tile: ndarray | None, steps: Preprocessing
) -> ndarray:
    """How far to trust a view at each of its points: less towards a tile's edges."""
    if tile is None or not steps.tile_size:
        return np.ones(len(rows), np.float32)
    outward = np.abs(scene.ground[:, rows] - tile[:, None]) * (2 / steps.tile_size)
    return ((1 - outward).clip(min=0).prod(axis=0) + _EDGE_WEIGHT).astype(np.float32)
