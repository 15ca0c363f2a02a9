"""Square columns of a scene."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.normalizing import check_positive
from pyg_spectral.transforms.randomness import generator
from pyg_spectral.transforms.views import Views, labelled_row, rows_by_frame, view_of

_EDGE_WEIGHT = 0.05
_PROBES = 16


def _ground(data: Data) -> ndarray:
    """The two horizontal coordinates, ``[2, points]``."""
    return positions(data).numpy(force=True).T[::2]


def tile_sides(data: Data, points: int, rng: Generator) -> list[float]:
    """The sides of squares around random points that hold so many of a frame's points."""
    frames = rows_by_frame(data)
    ground = _ground(data)[:, frames[rng.integers(len(frames))]].copy("C")
    rank = min(points, ground.shape[1]) - 1
    centres = rng.integers(ground.shape[1], size=_PROBES)
    distances = (np.abs(ground - ground[:, centre, None]).max(axis=0) for centre in centres)
    return [2 * float(np.partition(distance, rank)[rank]) for distance in distances]


@dataclass(eq=False)
class TileViews(Views):
    r"""Cuts a y-up scene into square columns, and sets each one's :obj:`tile_center`.

    A random tile lies around a labelled point. :meth:`views` gives the occupied tiles of shifted
    grids, with a :obj:`view_weight` for each point that falls towards the tile's edges.

    Args:
        size (float): A tile's side, in the data's units.
        overlap (int): Each point lies in this many tiles, squared. (default: :obj:`2`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import TileViews
        >>> scene = Data(pos=30 * torch.rand(1000, 3))
        >>> len(list(TileViews(10, overlap=1).views(scene)))
        9
    """

    size: float
    overlap: int = 2

    def __post_init__(self) -> None:
        check_positive(size=self.size)
        check_counts(overlap=self.overlap)

    def _tile(self, data: Data, rows: ndarray, centre: ndarray) -> Data:
        tile = view_of(data, rows)
        tile.tile_center = torch.from_numpy(centre[None])
        return tile

    def transform(self, data: Data) -> Data:
        ground, rng = _ground(data), generator()
        if ground.size == 0:
            return data
        centre = ground[:, labelled_row(data, rng)] + rng.uniform(-0.25, 0.25, 2) * self.size
        low, high = np.array([centre - self.size / 2, centre + self.size / 2], ground.dtype)
        strip = np.flatnonzero((ground[0] >= low[0]) & (ground[0] <= high[0]))
        across = ground[1, strip]
        return self._tile(data, strip[(across >= low[1]) & (across <= high[1])], centre)

    def views(self, data: Data) -> Iterator[Data]:
        if (ground := _ground(data).copy()).size == 0:
            return
        corner = ground.min(axis=1).astype(np.float64)
        for shift in product(np.arange(self.overlap) / self.overlap, repeat=2):
            origin = corner - np.array(shift) * self.size
            cells = np.floor((ground - origin[:, None]) / self.size)
            order = np.lexsort(cells)
            cells = cells[:, order]
            starts = np.concatenate([[0], np.flatnonzero(np.diff(cells).any(axis=0)) + 1])
            for start, rows in zip(starts, np.split(order, starts[1:]), strict=True):
                centre = origin + (cells[:, start] + 0.5) * self.size
                tile = self._tile(data, rows, centre)
                outward = np.abs(ground[:, rows] - centre[:, None]) * (2 / self.size)
                weight = (1 - outward).clip(min=0).prod(axis=0) + _EDGE_WEIGHT
                tile.view_weight = torch.from_numpy(weight).float()
                yield tile

    def main_view(self, data: Data) -> Data:
        return max(self.views(data), key=lambda tile: len(tile.pos), default=data)
