"""Random changes to a sample whose y axis points up. All frames of a video share them.

PyG's own draw from three global generators, and leave normals behind when they turn points.
"""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import about, coordinates, like, move, product, turn
from pyg_spectral.transforms.randomness import generator

_WAVES = 4


def check_range(**ranges: tuple[float, float]) -> None:
    for name, (low, high) in ranges.items():
        if not 0 < low <= high < math.inf:
            raise ValueError(f"'{name}' must be two rising positive numbers, not {(low, high)}")


def check_between(low: float, high: float, **values: float) -> None:
    for name, value in values.items():
        if not (low <= value <= high and math.isfinite(value)):
            raise ValueError(f"'{name}' must lie from {low} to {high}, not {value!r}")


@dataclass(eq=False)
class RandomTurn(PointTransform):
    r"""Turns a y-up sample, and its normals, about the origin.

    Args:
        degrees (float): The largest turn about the vertical. (default: :obj:`180`)
        tilt (float): The largest turn about each horizontal axis. (default: :obj:`0`)
        quarter_turns (float): The share of calls that also turn by a random multiple of 90°.
            (default: :obj:`0`)
        mirror (bool): Mirror half of the samples. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomTurn
        >>> RandomTurn()(Data(pos=torch.tensor([[1.0, 2.0, 3.0]]))).pos[:, 1]
        tensor([2.])
    """

    degrees: float = 180.0
    tilt: float = 0.0
    quarter_turns: float = 0.0
    mirror: bool = False

    def __post_init__(self) -> None:
        check_between(0, math.inf, degrees=self.degrees, tilt=self.tilt)
        check_between(0, 1, quarter_turns=self.quarter_turns)

    def transform(self, data: Data) -> Data:
        heading, pitch, roll, quarters, side = generator().uniform(-1, 1, 5).tolist()
        turns = 2 * quarters // self.quarter_turns if abs(quarters) < self.quarter_turns else 0
        rotation = about(1, heading * self.degrees + 90 * turns)
        if self.tilt:
            rotation = about(0, pitch * self.tilt) @ about(2, roll * self.tilt) @ rotation
        if self.mirror and side < 0:
            rotation[0] *= -1
        return turn(data, rotation)


@dataclass(eq=False)
class RandomStretch(PointTransform):
    r"""Scales a sample about the origin, as a whole and along each axis.

    Args:
        scale (tuple): The range of one factor for all axes. (default: :obj:`(1, 1)`)
        stretch (tuple): The range of a factor for each axis. (default: :obj:`(1, 1)`)
        depth (float): The largest further factor by which z grows or shrinks. (default: :obj:`1`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomStretch
        >>> pos = RandomStretch(stretch=(2, 3))(Data(pos=torch.ones(1, 3))).pos
        >>> bool(2 <= pos.min() < pos.max() <= 3)
        True
    """

    scale: tuple[float, float] = (1.0, 1.0)
    stretch: tuple[float, float] = (1.0, 1.0)
    depth: float = 1.0

    def __post_init__(self) -> None:
        check_range(scale=self.scale, stretch=self.stretch)
        check_between(1, math.inf, depth=self.depth)

    def transform(self, data: Data) -> Data:
        pos, rng = coordinates(data), generator()
        factors = rng.uniform(*self.scale) * rng.uniform(*self.stretch, 3)
        factors[2] *= self.depth ** rng.uniform(-1, 1)
        return move(data, product(pos, np.diag(factors)))


@dataclass(eq=False)
class RandomWarp(PointTransform):
    r"""Bends a centred sample by long waves, which change its proportions and keep its detail.

    Args:
        strength (float): The waves' size, as a share of the root-mean-square radius.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomWarp
        >>> data = Data(pos=torch.randn(100, 3))
        >>> bool(0 < (RandomWarp(0.01)(data).pos - data.pos).abs().max() < 0.2)
        True
    """

    strength: float

    def __post_init__(self) -> None:
        check_between(0, math.inf, strength=self.strength)

    def transform(self, data: Data) -> Data:
        pos, rng = coordinates(data), generator()
        size = math.sqrt((pos * pos).sum().item() / (len(pos) or 1)) or 1.0
        angles = product(pos, rng.standard_normal((3, _WAVES)) / size)
        angles = angles + like(pos, rng.uniform(0, 2 * np.pi, _WAVES))
        waves = angles.sin() if isinstance(angles, Tensor) else np.sin(angles)
        amplitudes = rng.standard_normal((_WAVES, 3)) * (self.strength * size / math.sqrt(_WAVES))
        return move(data, pos + product(waves, amplitudes))


@dataclass(eq=False)
class RandomShift(PointTransform):
    r"""Moves a sample as a whole.

    Args:
        distance (float): The largest shift along each axis.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomShift
        >>> first, second = RandomShift(0.1)(Data(pos=torch.zeros(2, 3))).pos
        >>> first.equal(second), bool(first.abs().max() <= 0.1)
        (True, True)
    """

    distance: float

    def __post_init__(self) -> None:
        check_between(0, math.inf, distance=self.distance)

    def transform(self, data: Data) -> Data:
        pos = coordinates(data)
        return move(data, pos + like(pos, generator().uniform(-self.distance, self.distance, 3)))


@dataclass(eq=False)
class RandomNoise(PointTransform):
    r"""Adds Gaussian noise to each point, with a deviation that is drawn for the sample.

    Args:
        deviation (float): The largest deviation.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomNoise
        >>> bool(RandomNoise(0.01)(Data(pos=torch.zeros(1000, 3))).pos.std() < 0.011)
        True
    """

    deviation: float

    def __post_init__(self) -> None:
        check_between(0, math.inf, deviation=self.deviation)

    def transform(self, data: Data) -> Data:
        pos, rng = coordinates(data), generator()
        noise = like(pos, rng.standard_normal(tuple(pos.shape), np.float32))
        return move(data, pos + noise * (self.deviation * rng.random()))
