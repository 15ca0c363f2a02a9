"""Random changes to a view, whose y axis points up. All frames of a clip share them."""

import math

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from pyg_spectral.training.recipe import Augmentation

_WAVES = 4


def _about(axis: int, degrees: float) -> ndarray:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    a, b, matrix = (axis + 1) % 3, (axis + 2) % 3, np.eye(3)
    matrix[a, a], matrix[a, b], matrix[b, a], matrix[b, b] = cosine, -sine, sine, cosine
    return matrix


def random_rotation(changes: Augmentation, rng: Generator) -> ndarray:
    """A turn about the vertical, with a tilt and a mirror image where asked."""
    heading, pitch, roll, quarters, side = rng.uniform(-1, 1, 5).tolist()
    share = changes.quarter_turns
    turns = 2 * quarters // share if abs(quarters) < share else 0
    rotation = _about(1, heading * changes.rotate + 90 * turns)
    if changes.tilt:
        rotation = _about(0, pitch * changes.tilt) @ _about(2, roll * changes.tilt) @ rotation
    if changes.mirror and side < 0:
        rotation[0] *= -1
    return rotation


def augment(pos: ndarray, rotation: ndarray, changes: Augmentation, rng: Generator) -> ndarray:
    """Bends, stretches, turns and moves ``[3, points]``."""
    if changes.depth_stretch > 1:
        pos = pos * [[1], [1], [changes.depth_stretch ** rng.uniform(-1, 1)]]
    if changes.warp:
        # Long waves change a shape's proportions and keep its detail.
        size = np.sqrt(np.mean(pos**2) * 3) or 1.0
        waves = rng.standard_normal((_WAVES, 3)) @ pos / size + rng.uniform(
            0, 2 * np.pi, (_WAVES, 1)
        )
        amplitudes = rng.standard_normal((3, _WAVES)) * (changes.warp * size / np.sqrt(_WAVES))
        pos = pos + amplitudes @ np.sin(waves, dtype=np.float32)
    pos = (rotation * (rng.uniform(*changes.scale) * rng.uniform(*changes.stretch, 3))) @ pos
    pos += rng.uniform(-changes.shift, changes.shift, (3, 1))
    if changes.jitter:
        pos += rng.standard_normal(pos.shape, np.float32) * (changes.jitter * rng.random())
    return pos
