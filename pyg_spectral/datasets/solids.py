"""Objects composed of simple solids, and points on their surfaces."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from pyg_spectral.datasets.samples import make_sample

SHAPE_PARTS = ("slab", "rod", "ball", "cone", "ring", "tube")
_NOISE = 0.005


class Solid(NamedTuple):
    """One of `SHAPE_PARTS`, filling the box with this centre and these half-widths."""

    part: str
    centre: tuple[float, float, float]
    extent: tuple[float, float, float]


def _rod(x: float, z: float, bottom: float, top: float) -> Solid:
    return Solid("rod", (x, (bottom + top) / 2, z), (0.04, (top - bottom) / 2, 0.04))


def _legs(x: float, z: float, bottom: float, top: float) -> list[Solid]:
    return [_rod(i * x, j * z, bottom, top) for i in (-1, 1) for j in (-1, 1)]


# Each takes two proportions near one.
SHAPES: dict[str, Callable[[float, float], list[Solid]]] = {
    "chair": lambda a, b: [
        Solid("slab", (0, -0.1, 0), (0.4, 0.03, 0.4)),
        Solid("slab", (0, 0.45 * a - 0.1, -0.4), (0.4, 0.45 * a, 0.03)),
        *_legs(0.35, 0.35, -0.8 * b, -0.1),
    ],
    "dumbbell": lambda a, b: [
        Solid("ball", (0, 0.5 * a + 0.27 * b, 0), (0.27 * b,) * 3),
        Solid("ball", (0, -0.5 * a - 0.27 * b, 0), (0.27 * b,) * 3),
        _rod(0, 0, -0.5 * a, 0.5 * a),
    ],
    "hoop": lambda a, b: [
        Solid("ring", (0, 0.55 * a - 0.2, 0), (0.55 * a, 0.55 * a, 0.07)),
        _rod(0, 0, -0.9 * b, -0.2),
    ],
    "lamp": lambda a, b: [
        Solid("cone", (0, 0.6, 0), (0.45 * a, 0.25, 0.45 * a)),
        _rod(0, 0, -0.8 * b, 0.4),
        Solid("slab", (0, -0.8 * b, 0), (0.28, 0.03, 0.28)),
    ],
    "mug": lambda a, b: [
        Solid("tube", (0, 0, 0), (0.5 * a, 0.55 * b, 0.5 * a)),
        Solid("ring", (0.5 * a + 0.28, 0, 0), (0.3, 0.35, 0.06)),
    ],
    "rocket": lambda a, b: [
        Solid("tube", (0, -0.2, 0), (0.2 * a, 0.6 * b, 0.2 * a)),
        Solid("cone", (0, 0.6 * b + 0.05, 0), (0.2 * a, 0.25, 0.2 * a)),
        Solid("slab", (0, -0.6 * b - 0.05, 0), (0.55, 0.15, 0.02)),
    ],
    "snowman": lambda a, b: [
        Solid("ball", (0, 0.1 - 0.52 * a, 0), (0.52 * a,) * 3),
        Solid("ball", (0, 0.1 + 0.3 * b, 0), (0.3 * b,) * 3),
    ],
    "table": lambda a, b: [
        Solid("slab", (0, 0.35, 0), (0.8 * a, 0.03, 0.5)),
        *_legs(0.7 * a, 0.42, -0.45 * b, 0.35),
    ],
}


def draw_shape(kind: str, rng: Generator, num_points: int) -> Data:
    """A random object of this kind, with each point's part in `y`."""
    solids = SHAPES[kind](*rng.uniform(0.8, 1.2, 2))
    # The root of the area gives thin parts enough points to be seen.
    weights = [np.sqrt(x * y + y * z + z * x) for x, y, z in (s.extent for s in solids)]
    counts = share(num_points, weights)
    pos = np.concatenate(
        [_surface(s, rng, n) * s.extent + s.centre for s, n in zip(solids, counts, strict=True)]
    )
    parts = np.repeat([SHAPE_PARTS.index(solid.part) for solid in solids], counts)
    pos = turn(pos * rng.uniform(0.9, 1.1, 3), rng.uniform(0, 2 * np.pi))
    order = rng.permutation(num_points)
    return make_sample(pos[order] + rng.normal(0, _NOISE, pos.shape), y=parts[order])


def share(total: int, weights: Sequence[float]) -> np.ndarray:
    """Whole numbers in proportion to `weights` that add up to `total`."""
    return np.diff(np.rint(total * np.cumsum([0, *weights]) / sum(weights))).astype(int)


def turn(pos: np.ndarray, angle: float) -> np.ndarray:
    """Rotates about the y axis."""
    return Rotation.from_rotvec([0, angle, 0]).apply(pos)


def directions(rng: Generator, *shape: int) -> np.ndarray:
    vectors = rng.normal(size=(*shape, 3))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _surface(solid: Solid, rng: Generator, n: int) -> np.ndarray:
    """Points on the solid as it is before stretching, within [-1, 1]³."""
    if solid.part == "ball":
        return directions(rng, n)
    if solid.part == "slab":
        pos, areas = rng.uniform(-1, 1, (n, 3)), 1 / np.array(solid.extent)
        pos[np.arange(n), rng.choice(3, n, p=areas / areas.sum())] = rng.choice([-1, 1], n)
        return pos
    angle, along = rng.uniform(0, 2 * np.pi, n), rng.random(n)
    if solid.part == "ring":
        radius, depth = 0.88 + 0.12 * np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)
        return np.stack([radius * np.cos(angle), radius * np.sin(angle), depth], axis=1)
    radius = np.sqrt(along) if solid.part == "cone" else np.ones(n)
    height = 1 - 2 * (radius if solid.part == "cone" else along)
    return np.stack([radius * np.cos(angle), height, radius * np.sin(angle)], axis=1)
