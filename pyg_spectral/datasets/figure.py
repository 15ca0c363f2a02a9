"""An articulated figure, about 1.7 tall and facing +z, and its motions."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from torch_geometric.data import Data

from pyg_spectral.datasets.samples import make_sample
from pyg_spectral.datasets.solids import directions, share, turn

_NOISE = 0.005


class _Bone(NamedTuple):
    joint: tuple[float, float, float]
    length: float
    radius: float
    rest: float  # The angle from straight down, towards +x.
    weight: float  # Its share of the points.


_BONES = {
    "head": _Bone((0, 0.72, 0), 0.04, 0.11, 0, 2),
    "torso": _Bone((0, 0.48, 0), 0.42, 0.14, 0, 4),
    "left arm": _Bone((0.2, 0.52, 0), 0.62, 0.04, 0.25, 3),
    "right arm": _Bone((-0.2, 0.52, 0), 0.62, 0.04, -0.25, 3),
    "left leg": _Bone((0.1, -0.08, 0), 0.78, 0.06, 0.06, 3),
    "right leg": _Bone((-0.1, -0.08, 0), 0.78, 0.06, -0.06, 3),
}
BODY_PARTS = tuple(_BONES)

# The angles by which limbs have left their rest, evenly spaced over the video.
MOTIONS: dict[str, dict[str, tuple[float, ...]]] = {
    "raise arm": {"left arm": (0, 2.4)},
    "lower arm": {"left arm": (2.4, 0)},
    "raise both arms": {"left arm": (0, 2.4), "right arm": (0, -2.4)},
    "lower both arms": {"left arm": (2.4, 0), "right arm": (-2.4, 0)},
    "swing arm": {"right arm": (-0.3, -1.4, -0.3, -1.4, -0.3)},
    "swing leg": {"right leg": (-0.3, -1.2, -0.3, -1.2, -0.3)},
}


def draw_action(kind: str, rng: Generator, num_points: int, frames: int) -> Data:
    """A random video of this motion, with each point's body part in `y`."""
    length = int(rng.integers(frames, frames + frames // 2, endpoint=True))
    phase = np.linspace(0, 1, length) ** rng.uniform(0.8, 1.25)
    reach = rng.uniform(0.85, 1.1)
    counts = share(num_points, [bone.weight for bone in _BONES.values()])
    limbs = []
    for (name, bone), count in zip(_BONES.items(), counts, strict=True):
        keys = MOTIONS[kind].get(name, (0, 0))
        angle = bone.rest + reach * np.interp(phase, np.linspace(0, 1, len(keys)), keys)
        axis = np.stack([np.sin(angle), -np.cos(angle), np.zeros(length)], axis=1)[:, None]
        along = bone.length * rng.random((length, count, 1))
        limbs.append(bone.joint + along * axis + bone.radius * directions(rng, length, count))
    order = rng.permutation(num_points)
    pos = np.concatenate(limbs, axis=1)[:, order].reshape(-1, 3) * rng.uniform(0.9, 1.1, 3)
    pos = turn(pos, rng.uniform(-0.4, 0.4)) + rng.uniform(-0.1, 0.1, 3)
    return make_sample(
        pos + rng.normal(0, _NOISE, pos.shape),
        y=np.tile(np.repeat(np.arange(len(_BONES)), counts)[order], length),
        time=np.repeat(np.arange(length), num_points),
    )
