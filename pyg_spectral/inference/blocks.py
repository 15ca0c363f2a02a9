"""Cutting a scan of any size, in any order, into large blocks that leave no seams.

All blocks share one grid of tiles, and each comes with the ring of tiles around it, which is about
as far as a model looks. Tiles denser than any in training are dealt into several passes.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch_geometric.data import Data

from pyg_spectral.models.relief import FACTOR
from pyg_spectral.models.spectral_unet import CORNER_GAP
from pyg_spectral.transforms.features import feature
from pyg_spectral.transforms.geometry import positions

BLOCK_POINTS = 1_200_000  # With the ring.
_WIDEST = 256  # Tiles along a block's side, within which float32 resolves a thousandth of a cell.
_STRIDE = 1 << 31  # A tile's key is its column times this, plus its row.
_RING = np.array([a * _STRIDE + b for a, b in product((-1, 0, 1), repeat=2)])
_PERIOD = FACTOR**5  # Blocks move by whole cells of a model's coarsest level.
_FEWEST = 16  # Points or tiles that tell a density.


class _Piece(NamedTuple):
    """Stored points: those of tile ``keys[i]`` are rows ``ptr[i]:ptr[i + 1]`` of the store."""

    keys: ndarray
    ptr: ndarray


def _runs(indices: ndarray) -> Iterator[tuple[int, int]]:
    """The ranges of consecutive numbers."""
    breaks = np.flatnonzero(np.diff(indices) != 1) + 1
    return ((run[0], run[-1] + 1) for run in np.split(indices, breaks) if len(run))


def _places(keys: ndarray, wanted: ndarray) -> ndarray:
    """Where those of the wanted keys lie that the sorted ``keys`` hold."""
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return places[keys[places] == wanted]


def _lots(pos: ndarray) -> ndarray:
    """A pseudo-random number for each point, which depends on its place alone."""
    lots = np.zeros(len(pos), np.uint64)
    for axis in pos.T:
        lots = (lots + (axis * 64).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        lots ^= lots >> np.uint64(29)
    return (lots >> np.uint64(33)).astype(np.int64)


class Blocks:
    """Takes a y-up scan in pieces, keeps it in ``store``, and gives it back in blocks.

    Their ``pos`` is in cells, ``n_id`` names each point, and ``view_weight`` is 0 in the ring.
    """

    def __init__(
        self, store: BinaryIO, cell_size: float, tile_cells: int, attributes: Sequence[str] = ()
    ) -> None:
        self.store, self.cell_size, self.tile_cells = store, cell_size, tile_cells
        self.attributes, self.count = attributes, 0
        #: For each attribute, the columns in which some point is not zero.
        self.recorded: dict[str, ndarray] = {}
        self._sizes: list[int] = []
        self._corner = np.full(3, np.inf)

    def add(self, data: Data) -> None:
        pos = positions(data).numpy(force=True)
        columns = {name: feature(data, name).numpy(force=True) for name in self.attributes}
        fields = [(name, "f4", values.shape[1:]) for name, values in columns.items()]
        self._dtype = np.dtype([("pos", "f8", 3), ("n_id", "i8"), *fields])
        points = np.empty(len(pos), self._dtype)
        points["pos"] = pos
        points["n_id"] = data.n_id if "n_id" in data else np.arange(len(pos)) + self.count
        for name, values in columns.items():
            points[name] = values
            used = np.array([column.any() for column in values.T])
            self.recorded[name] = self.recorded.get(name, False) | used
        self._corner = np.minimum(self._corner, [axis.min() for axis in pos.T])
        self.store.write(points.data)
        self._sizes.append(len(pos))
        self.count += len(pos)

    def _read(self, start: int, stop: int) -> ndarray:
        self.store.seek(start * self._dtype.itemsize)
        return np.frombuffer(self.store.read((stop - start) * self._dtype.itemsize), self._dtype)

    def _keys(self, pos: ndarray) -> ndarray:
        across, along = (np.floor(pos[:, axis] / self.tile_cells) for axis in (0, 2))
        if max(across.max(), along.max()) >= _STRIDE - 1:
            raise ValueError("some points lie billions of times too far from the others")
        return across.astype(np.int64) * _STRIDE + along.astype(np.int64)

    @cached_property
    def _pieces(self) -> list[_Piece]:
        """Measures each piece in cells and sorts it by tile, now that the corner is known."""
        pieces, start = [], 0
        for size in self._sizes:
            points = self._read(start, start + size).copy()
            for axis, low in zip(points["pos"].T, self._corner, strict=True):
                axis[:] = (axis - low) / self.cell_size + CORNER_GAP
            keys = self._keys(points["pos"])
            order = keys.argsort(kind="stable")
            self.store.seek(start * self._dtype.itemsize)
            self.store.write(points.take(order).data)
            keys = keys[order]
            firsts = np.flatnonzero(np.diff(keys, prepend=-1))
            pieces.append(_Piece(keys[firsts], np.append(firsts, size) + start))
            start += size
        return pieces

    @cached_property
    def _tiles(self) -> tuple[ndarray, ndarray]:
        """The occupied tiles' keys and their numbers of points."""
        keys, tile = np.unique(np.concatenate([p.keys for p in self._pieces]), return_inverse=True)
        sizes = np.concatenate([np.diff(piece.ptr) for piece in self._pieces])
        return keys, np.bincount(tile, sizes).astype(np.int64)

    def _load(self, keys: ndarray) -> Iterator[ndarray]:
        for piece in self._pieces:
            for first, stop in _runs(_places(piece.keys, keys)):
                yield self._read(piece.ptr[first], piece.ptr[stop])

    def _as_data(self, points: ndarray) -> Data:
        pos = np.empty((len(points), 3), np.float32)
        for axis, values in enumerate(points["pos"].T):
            pos[:, axis] = values - np.round(np.median(values) / _PERIOD) * _PERIOD
        arrays = {name: points[name].copy() for name in ("n_id", *self.attributes)} | {"pos": pos}
        return Data(**{name: torch.from_numpy(values) for name, values in arrays.items()})

    @cached_property
    def _typical(self) -> int:
        """The tile of the median point's density."""
        counts = self._tiles[1]
        order = counts.argsort(kind="stable")
        return order[np.searchsorted(counts[order].cumsum(), self.count / 2)]

    def typical(self) -> tuple[Data, float | None]:
        """Points of a typical tile, and how far apart its points lie from above.

        That is in the scan's units, or ``None`` if there are too few points to tell.
        """
        (keys, counts), tile = self._tiles, self._typical
        data, count = self._as_data(next(self._load(keys[[tile]]))), counts[tile]
        if count < _FEWEST:
            spacing = self.cell_size * self.tile_cells / math.sqrt(count)
            return data, spacing if len(keys) >= _FEWEST else None
        parts = (part["pos"][:, ::2] for part in self._load(keys[[tile]]))
        sides = np.ptp(np.concatenate([(p.min(axis=0), p.max(axis=0)) for p in parts]), axis=0)
        return data, self.cell_size * max(math.sqrt(sides.prod() / count), sides.max() / count)

    def _plan(self, core: ndarray, loads: ndarray) -> Iterator[tuple[ndarray, ndarray]]:
        """Groups the tiles ``core`` into blocks, and gives each with and without its ring."""
        keys = self._tiles[0]
        around = _places(keys, np.unique(keys[core, None] + _RING))
        load, places = loads[around].sum(), np.stack(np.divmod(keys[core], _STRIDE))
        sides = np.ptp(places, axis=1) + 1
        if len(core) == 1 or (load <= BLOCK_POINTS and sides.max() <= _WIDEST):
            yield core, around
            return
        # Square blocks have the shortest rings.
        fitting = np.clip(math.sqrt(BLOCK_POINTS * len(around) / load) - 2, 1, _WIDEST) // 1
        axis = places[sides.argmax()]
        parts = (axis - axis.min()) * max(2, math.ceil(sides.max() / fitting)) // sides.max()
        order = parts.argsort(kind="stable")
        for part in np.split(core[order], np.flatnonzero(np.diff(parts[order])) + 1):
            yield from self._plan(part, loads)

    def views(self, most: int) -> Iterator[Data]:
        """Blocks whose tiles hold about ``most`` points at most. Each point is weighted once."""
        keys, counts = self._tiles
        # The grid starts at a usual height, since one false echo would move the lowest.
        heights = [part["pos"][:, 1] for part in self._load(keys[[self._typical]])]
        level = np.quantile(np.concatenate(heights), 0.25, method="lower") - CORNER_GAP
        passes = 2 ** np.ceil(np.log2(counts / most)).clip(min=0).astype(np.int64)
        # Sparse points have cells to themselves, and so take about three times the memory.
        loads = np.maximum(counts / passes, np.minimum(3 * counts, 4 * self.tile_cells**2))
        for turn in range(passes.max()):
            for core, around in self._plan(np.flatnonzero(passes > turn), loads):
                parts, is_dense = [], passes[around].max() > 1
                for part in self._load(keys[around]):
                    if is_dense:
                        own = passes[np.searchsorted(keys, self._keys(part["pos"]))]
                        part = part[(_lots(part["pos"]) - turn) % own == 0]
                    parts.append(part)
                if not len(points := np.concatenate(parts)):
                    continue
                in_core = np.isin(self._keys(points["pos"]), keys[core])
                if in_core.any():
                    points["pos"][:, 1] -= level
                    block = self._as_data(points)
                    block.view_weight = torch.from_numpy(in_core).float()
                    del parts, points
                    yield block
