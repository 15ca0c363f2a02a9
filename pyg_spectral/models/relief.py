"""What :class:`SpectralUNet` measures before it learns: a pyramid of cells, and heights.

Lengths are in cells, and the last axis points up.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.ops.grid import CountedGrid, Grid
from pyg_spectral.ops.neighbors import own_table

FACTOR = 3  # From one level's cells to the next one's.
PLACE_CHANNELS, SHAPE_CHANNELS, HEIGHT_CHANNELS, PLANES = 2, 10, 7, 3
_RING, _TWO_RINGS = 9, 21  # The columns of a full grid that lie so near.
# A cell is a stray if its neighbours lie e to this power times as far apart as is usual nearby.
_STRAY = 1.0


def squash(height: Tensor) -> Tensor:
    """A signed logarithm, in which a kerb and a tower both show."""
    sign = height.new_full((), 4).copysign(height.detach())
    size = sign * height
    return (size + (size * size + 1).sqrt()).log() * sign / 8  # torch's asinh is not vectorised.


def rows(values: Tensor, index: Tensor) -> Tensor:
    """``values[index]``, several times as fast."""
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def _nearest(pos: Tensor, clouds: Clouds, k: int) -> Tensor:
    return own_table(pos, clouds.ptr, k, longest=clouds.extremes()[1])


def _graph(table: Tensor, clouds: Clouds, loops: str = "keep") -> Neighborhoods:
    return Neighborhoods.of_table(table, loops, full=clouds.extremes()[0] >= table.size(1))


def _around(values: Tensor, table: Tensor, missing: float) -> Tensor:
    """Each row's neighbours' values. Tables are padded with -1 where a cloud is small."""
    return rows(values, table.clamp(min=0)).masked_fill(table < 0, missing)


def _total(values: Tensor, graph: Neighborhoods) -> Tensor:
    return neighbor_sum(values, graph, values.new_ones(len(graph.source)))


class Level(NamedTuple):
    """The cells of one size, in units of that size. Its points are the cells of the level below."""

    counted: CountedGrid
    pos: Tensor
    graph: Neighborhoods
    shape: Tensor  # Of each cell's neighbourhood.
    spread: Tensor  # The logarithm of its radius.
    place: Tensor  # Each point's height above its cell's centroid, and along the local slope.

    @property
    def grid(self) -> Grid:
        return self.counted.grid

    @staticmethod
    def of(counted: CountedGrid, points: Tensor, k: int) -> "Level":
        grid, clouds, _ = counted
        pos = grid.pool(points)
        table = _nearest(pos, clouds, k)
        # One row for each neighbour's axis, so that all arithmetic runs along the cells.
        present = (table >= 0).T.contiguous()
        ends = table.T.clamp(min=0).contiguous()
        offsets = [(rows(axis, ends) - axis) * present for axis in pos.T.contiguous()]
        count = present.sum(dim=0)
        x, y, z = (axis.sum(dim=0) / count for axis in offsets)
        xx, yy, zz, xy, xz, yz = (
            (offsets[a] * offsets[b]).sum(dim=0) / count - (x, y, z)[a] * (x, y, z)[b]
            for a, b in ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))
        )
        size = (xx + yy + zz).clamp(min=0) + 1e-4
        xx, yy, zz, xy, xz, yz = (moment / size for moment in (xx, yy, zz, xy, xz, yz))
        # The covariance's invariants tell lines, planes and volumes apart, as eigenvalues would.
        flat = xx * yy - xy * xy
        area = flat + (xx + yy) * zz - xz * xz - yz * yz
        volume = zz * flat - xx * yz * yz - yy * xz * xz + 2 * xy * xz * yz
        along_x, along_y = _slope(xx, yy, xy, xz, yz, 0.01)
        shape = [
            spread := size.log() / 2,
            2 * (zz + 1e-4).abs().sqrt(),
            4 * area,
            ((volume / (area + 1e-3)).abs() + 1e-4).log() / 2 + 2,
            flat / (area + 1e-3),
            ((x * x + y * y) / size + 1e-4).sqrt(),
            squash(2 * z),
            squash(4 * (along_x * x + along_y * y - z)),
            squash(offsets[2].amin(dim=0)),
            squash(offsets[2].amax(dim=0)),
        ]
        dx, dy, dz = (points - rows(pos, grid.cluster)).unbind(1)
        above = dz - dx * rows(along_x, grid.cluster) - dy * rows(along_y, grid.cluster)
        place = squash(torch.stack([2 * dz, 4 * above], dim=1))
        graph = _graph(table, clouds, "first")
        return Level(counted, pos, graph, torch.stack(shape, 1), spread, place)


def _slope(
    xx: Tensor, yy: Tensor, xy: Tensor, xz: Tensor, yz: Tensor, ridge: float
) -> tuple[Tensor, Tensor]:
    """The least-squares plane from central moments. The ridge levels that of a line or a point."""
    xx, yy = xx + ridge, yy + ridge
    determinant = xx * yy - xy * xy
    return (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant


def pyramid(grid: CountedGrid, pos: Tensor, depth: int, k: int) -> list[Level]:
    levels = [Level.of(grid, pos, k)]
    while len(levels) < depth:
        levels.append(Level.of(levels[-1].counted.coarsen(FACTOR), levels[-1].pos / FACTOR, k))
    return levels


class Relief:
    """Heights above the floor, which is estimated in columns one, three and nine cells wide.

    Attributes:
        floors: For each cell, several estimates and its column's top.
        clearance: How far each cell's lowest point lies from the likeliest floor.
    """

    def __init__(self, level: Level, pos: Tensor) -> None:
        self.level, self.pos, cells = level, pos, level.grid
        (narrow, *_), (middle, middles, _), (wide, wides, _) = (
            level.counted.coarsen(FACTOR**power, axes=2) for power in range(3)
        )
        ring = _nearest(middle.cells.to(pos), middles, _RING)
        far = _nearest(wide.cells.to(pos), wides, _TWO_RINGS)
        self.columns, self.ring, near = middle, _graph(ring, middles), far[:, :_RING]

        spread = torch.stack([level.spread, torch.ones_like(level.spread)], dim=1)
        totals = _total(wide.pool(spread, "sum"), _graph(near, wides))
        total, count = rows(totals, wide.cluster).unbind(1)
        is_stray = level.spread > total / count + _STRAY
        self.lowest = cells.pool(pos[:, 2:], "min")
        solid = self.lowest.masked_fill(is_stray[:, None], torch.inf)
        low = [grid.pool(solid, "min")[:, 0] for grid in (narrow, middle, wide)]
        estimates = [
            (low[0], narrow),
            (low[1], middle),
            (low[2], wide),
            (_opening(low[1], ring), middle),
            (_opening(low[2], near), wide),
            (_around(low[2], far, torch.inf).amin(dim=1), wide),
            (narrow.pool(level.pos[:, 2:], "max")[:, 0], narrow),
        ]
        floors = torch.stack([rows(floor, grid.cluster) for floor, grid in estimates], dim=1)
        self.floors = floors.where(floors.isfinite(), self.lowest)
        self.clearance = (self.lowest - self.floors[:, 3:5]).abs().mean(dim=1, keepdim=True)
        self.feet = torch.cat([level.pos[:, :2], self.lowest], dim=1)

    def heights(self, points: slice) -> Tensor:
        return squash(self.pos[points, 2:] - rows(self.floors, self.level.grid.cluster[points]))

    def above(self, planes: Tensor, points: slice) -> Tensor:
        """The points' heights above their cells' :meth:`planes`."""
        cells = self.level.grid.cluster[points]
        base, along_x, along_y = rows(planes, cells).unbind(1)
        dx, dy, dz = (self.pos[points] - rows(self.feet, cells)).split(1, dim=1)
        return base + dz - along_x * dx - along_y * dy

    def planes(self, weight: Tensor) -> Tensor:
        """Fits planes through the cells' feet with these weights: a foot's height, and two slopes.

        They are fitted over 15 cells, over 9, and over a cell's neighbours. Each fit falls back on
        the wider one where it has little weight.
        """
        level, columns, dtype = self.level, self.columns, self.pos.dtype
        # Squares of coordinates need float64, which MPS lacks.
        home = "cpu" if weight.is_mps else weight.device
        x, y, z = self.feet.to(home).double().unbind(1)
        moments = torch.stack([torch.ones_like(x), x, y, z, x * x, y * y, x * y, x * z, y * z], 1)
        moments = moments * weight.to(home).double()
        columns = Grid(*(part.to(home) for part in columns))
        ring, graph = (
            Neighborhoods(own.source.to(home), own.target.to(home), own.ptr.to(home))
            for own in (self.ring, level.graph)
        )
        middle = _total(columns.pool(moments, "sum"), ring)
        wide = _means(_total(middle, ring))
        middle = _means(middle + 0.3 * wide)
        own = _means(_total(moments, graph) + 0.1 * rows(middle, columns.cluster))
        planes = [rows(_plane(wide), columns.cluster), rows(_plane(middle), columns.cluster)]
        base, along_x, along_y = torch.stack([*planes, _plane(own)], dim=2).unbind(1)
        base = z[:, None] - base - along_x * x[:, None] - along_y * y[:, None]
        return torch.stack([part.to(dtype) for part in (base, along_x, along_y)], 1).to(
            weight.device
        )


def _opening(floor: Tensor, table: Tensor) -> Tensor:
    """The highest of the lowest nearby: it drops what is narrower than the window, not slopes."""
    return _around(_around(floor, table, torch.inf).amin(dim=1), table, -torch.inf).amax(dim=1)


def _means(moments: Tensor) -> Tensor:
    return moments / moments[:, :1]


def _plane(means: Tensor) -> Tensor:
    """Its height at the origin, and its two slopes."""
    _, x, y, z, xx, yy, xy, xz, yz = means.unbind(1)
    along_x, along_y = _slope(xx - x * x, yy - y * y, xy - x * y, xz - x * z, yz - y * z, 0.1)
    return torch.stack([z - along_x * x - along_y * y, along_x, along_y], dim=1)
