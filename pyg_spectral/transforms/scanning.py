"""Making a model indifferent to the scanner: its units, its gain, its density and its noise."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.transforms.attributes import is_per_point
from pyg_spectral.transforms.augmentation import check_between, check_range
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.features import feature
from pyg_spectral.transforms.geometry import move, positions
from pyg_spectral.transforms.randomness import generator
from pyg_spectral.transforms.views import view_of

_RANK_BITS = 20
_UNTHINNED = 0.4


@dataclass(eq=False)
class ToMetres(PointTransform):
    r"""Converts a sample whose file states other units, and removes its :obj:`unit`.

    :func:`~pyg_spectral.read` gives such a LAS file a :obj:`unit` :math:`(1, 3)`: the metres in one
    unit of each axis. Other samples stay as they are. Apply it before the sample is turned.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import ToMetres
        >>> ToMetres()(Data(pos=torch.full((1, 3), 10.0), unit=torch.full((1, 3), 0.3048))).pos
        tensor([[3.0480, 3.0480, 3.0480]])
    """

    def transform(self, data: Data) -> Data:
        pos, unit = positions(data), data.pop("unit", None)
        return data if unit is None else move(data, pos * unit.to(pos))


def _bins(values: Tensor) -> ndarray:
    """The leading bits of each float32, as numbers that rise with it."""
    bits = (values.numpy(force=True) + np.float32(0)).view(np.int32) >> (32 - _RANK_BITS)
    return np.where(bits < 0, -1 - (bits & (2 ** (_RANK_BITS - 1) - 1)), bits) + 2 ** (
        _RANK_BITS - 1
    )


@dataclass(eq=False)
class RankFeatures(PointTransform):
    r"""Replaces columns of :obj:`x` by their ranks in the sample, from 0 to 1.

    Scanners record intensity on any scale, and ranks are the same on all of them. Equal values
    share their mean rank, as do those within about one part in 2,000.

    Args:
        columns (Sequence[int], optional): By default all.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RankFeatures
        >>> data = Data(pos=torch.zeros(4, 3), x=torch.tensor([[900.0], [7], [7], [60]]))
        >>> RankFeatures()(data).x.flatten()
        tensor([0.8750, 0.2500, 0.2500, 0.6250])
    """

    columns: Sequence[int] | None = None

    def _columns(self, x: Tensor) -> Sequence[int]:
        if self.columns is not None and max(self.columns, default=0) >= x.size(1):
            raise ValueError(f"'x' has {x.size(1)} columns, so none is number {max(self.columns)}")
        return range(x.size(1)) if self.columns is None else self.columns

    def count(self, data: Data) -> ndarray:
        """The columns' histograms. Those of a sample's parts add up to the whole's."""
        x = feature(data, "x")
        bins = (_bins(x[:, column]) for column in self._columns(x))
        return np.array([np.bincount(own, minlength=2**_RANK_BITS) for own in bins])

    def within(self, data: Data, counts: ndarray) -> Data:
        """Ranks a part of a sample by the :meth:`count` of the whole."""
        data, x = copy(data), feature(data, "x").clone()
        for column, own in zip(self._columns(x), counts, strict=True):
            bins = _bins(x[:, column])
            x[:, column] = torch.from_numpy((own.cumsum()[bins] - own[bins] / 2) / own.sum())
        data.x = x
        return data

    def transform(self, data: Data) -> Data:
        positions(data)
        return self.within(data, self.count(data))


@dataclass(eq=False)
class RandomDensity(PointTransform):
    r"""Thins three samples in five, to a share that is drawn on a logarithmic scale.

    Args:
        least (float): The smallest share of the points to keep.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomDensity
        >>> 100 <= len(RandomDensity(0.1)(Data(pos=torch.rand(1000, 3))).pos) <= 1000
        True
    """

    least: float

    def __post_init__(self) -> None:
        check_range(least=(self.least, 1))

    def transform(self, data: Data) -> Data:
        count, rng = len(positions(data)), generator()
        if rng.random() < _UNTHINNED:
            return data
        kept = int(np.ceil(count * self.least ** rng.random()))
        return view_of(data, np.sort(rng.choice(count, kept, replace=False, shuffle=False)))


@dataclass(eq=False)
class RandomStrays(PointTransform):
    r"""Sinks or lifts a few points of a y-up sample, as false echoes do, and unlabels them.

    Args:
        distances (tuple): The range of how far they move. Three in four move down.
        chance (float): The share of the samples that get strays. (default: :obj:`0.3`)
        share (float): The share of their points that move. (default: :obj:`0.001`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomStrays
        >>> data = Data(pos=torch.zeros(100, 3), y=torch.ones(100).long())
        >>> data = RandomStrays((5, 50), chance=1, share=0.5)(data)
        >>> (data.pos[:, 1].abs() >= 5).equal(data.y == -1)
        True
    """

    distances: tuple[float, float]
    chance: float = 0.3
    share: float = 0.001

    def __post_init__(self) -> None:
        check_range(distances=self.distances)
        check_between(0, 1, chance=self.chance, share=self.share)

    def transform(self, data: Data) -> Data:
        pos, rng = positions(data).clone(), generator()
        if rng.random() >= self.chance:
            return data
        rows = torch.from_numpy(np.flatnonzero(rng.random(len(pos)) < self.share))
        near, far = self.distances
        moves = np.exp(rng.uniform(np.log(near), np.log(far), len(rows)))
        pos[rows, 1] += torch.from_numpy(moves * rng.choice([-1, -1, -1, 1], len(rows))).to(pos)
        if is_per_point("y", data.get("y"), len(pos)):
            data.y = data.y.index_fill(0, rows.to(pos.device), -1)
        return move(data, pos)


@dataclass(eq=False)
class RandomFeatures(PointTransform):
    r"""Scales, shifts and blanks the standardised columns of :obj:`x`, alike for all points.

    Args:
        jitter (float): The largest change of a column's gain, and the deviation of its shift.
            (default: :obj:`0`)
        drop (float): The chance that a column is zero, and half that all are. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RandomFeatures
        >>> bool(RandomFeatures(drop=1)(Data(pos=torch.zeros(5, 3), x=torch.ones(5, 2))).x.any())
        False
    """

    jitter: float = 0.0
    drop: float = 0.0

    def __post_init__(self) -> None:
        check_between(0, 1, jitter=self.jitter, drop=self.drop)

    def transform(self, data: Data) -> Data:
        positions(data)
        if data.get("x") is None:
            return data
        x, rng = feature(data, "x"), generator()
        width = x.size(1)
        kept = (rng.random(width) >= self.drop) & (rng.random() >= self.drop / 2)
        changes = 1 + self.jitter * rng.uniform(-1, 1, width), rng.normal(0, self.jitter, width)
        gain, shift = (torch.from_numpy(change * kept).to(x) for change in changes)
        data.x = shift.addcmul(x, gain)
        return data
