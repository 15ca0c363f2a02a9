"""Pooling over the occupied cells of a regular grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.ops.batching import check_points, counts_to_ptr, ptr_to_batch
from pyg_spectral.ops.clouds import Clouds, checked_clouds
from pyg_spectral.ops.cpu import largest as cpu
from pyg_spectral.ops.dispatch import has_kernel, precise, register_differentiable
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.ops.segment import segment_max

_MOST_CELLS = 2**52  # Along an axis: beyond it, float64 cannot count them.

_neighbor_max = register_differentiable(
    "neighbor_max",
    cpu.neighbor_max,
    cpu.neighbor_max_backward,
    lambda x, source, ptr: [x.new_empty(ptr.numel() - 1, x.size(1))],
    differentiable=1,
)


def neighbor_max(x: Tensor, source: Tensor, ptr: Tensor) -> Tensor:
    """``segment_max(x[source], ptr)``."""
    if has_kernel(x):
        return _neighbor_max(precise(x), source, ptr).to(x.dtype)
    return segment_max(x.index_select(0, source), ptr)


class Grid(NamedTuple):
    r"""The occupied cells of a grid, sorted by cloud and then by place. See :func:`grid_pool`.

    Attributes:
        cluster (Tensor): Each point's cell :math:`(N)`, so :obj:`x[cluster]` undoes a pooling.
        cells (Tensor): Each cell's integer coordinates :math:`(M, D)`.
        batch (Tensor): Each cell's cloud :math:`(M)`.
        order (Tensor): The points :math:`(N)`, cell after cell.
        ptr (Tensor): Cell :obj:`i` holds the points :obj:`order[ptr[i]:ptr[i + 1]]`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import grid_pool
        >>> _, _, grid = grid_pool(None, torch.tensor([[0.5], [7.5], [0.75], [1.5]]), 1.0)
        >>> grid.pool(torch.tensor([[1.0], [2.0], [3.0], [4.0]]), "max").flatten()
        tensor([3., 4., 2.])
        >>> grid.coarsen(2).cluster
        tensor([0, 0, 1])
    """

    cluster: Tensor
    cells: Tensor
    batch: Tensor
    order: Tensor
    ptr: Tensor

    @staticmethod
    def of(cells: Tensor, batch: Tensor) -> "Grid":
        """Groups the equal rows of integer coordinates within each cloud."""
        bounds = _bounds(torch.cat([batch[:, None], cells], dim=1))
        order, ranks = _ranked(cells, batch, bounds)
        return _grouped(cells, batch, order, ranks, int(ranks[-1]))

    def coarsen(self, factor: int) -> "Grid":
        """The grid whose points are these cells, and whose cells are so many times as wide."""
        check_counts(factor=factor)
        return Grid.of(self.cells.div(factor, rounding_mode="floor"), self.batch)

    def pool(self, x: Tensor, reduce: str = "mean") -> Tensor:
        """Each cell's :obj:`"mean"`, :obj:`"sum"`, :obj:`"max"` or :obj:`"min"` of its rows."""
        check_choice("reduce", reduce, ("mean", "sum", "max", "min"))
        if x.dim() != 2 or len(x) != len(self.order) or not x.is_floating_point():
            raise ValueError(
                f"'x' must be floats of shape [{len(self.order)}, channels], "
                f"got {x.dtype} {list(x.shape)}"
            )
        if reduce == "min":
            return -self.pool(-x, "max")
        if reduce == "max":
            return neighbor_max(x, self.order, self.ptr)
        members = Neighborhoods(self.order, ptr_to_batch(self.ptr, len(x)), self.ptr)
        if reduce == "sum":
            return neighbor_sum(x, members, x.new_ones(len(x)))
        # In float64 the order of the points leaves no trace, so it cannot tip a later tie.
        sums = self.pool(x if x.is_mps else x.double(), "sum")
        return (sums / self.ptr.diff()[:, None]).to(x.dtype)


def _bounds(rows: Tensor) -> Tensor:
    """The lowest and the highest of each column, on the CPU."""
    if len(rows) == 0:
        return torch.zeros(2, rows.size(1), dtype=rows.dtype, device="cpu")
    return torch.stack([torch.stack(axis.aminmax()) for axis in rows.T.contiguous()], dim=1).cpu()


def _ranked(cells: Tensor, batch: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """The rows in lexical order; and their cells' numbers in that order, then the count of cells.

    ``bounds`` are those of the batch vector and of each axis.
    """
    (_, last), *axes = bounds.T.tolist()
    key, count = batch, last + 1
    for axis, (low, high) in zip(cells.T.contiguous(), axes, strict=True):
        axis, span = axis - low, high - low + 1
        if count * span >= 2**63:  # Ranks do as well, and fit.
            key, axis = (part.unique(return_inverse=True)[1] for part in (key, axis))
            count = span = len(cells)
        key, count = key * span + axis, count * span
    key, order = key.sort(stable=True)
    return order, counts_to_ptr(key.diff(append=key.new_full((1,), -1)) != 0)


def _grouped(cells: Tensor, batch: Tensor, order: Tensor, ranks: Tensor, count: int) -> Grid:
    ptr = torch.searchsorted(ranks, torch.arange(count + 1, device=ranks.device))
    first = order.index_select(0, ptr[:-1])
    cluster = torch.empty_like(order).scatter_(0, order, ranks[:-1])
    return Grid(cluster, cells.index_select(0, first), batch[first], order, ptr)


class CountedGrid(NamedTuple):
    """A grid with what the host knows of it, so that a coarser one waits for the device once."""

    grid: Grid
    clouds: Clouds  # Of the cells.
    bounds: Tensor

    @staticmethod
    def _of(cells: Tensor, clouds: Clouds, bounds: Tensor) -> "CountedGrid":
        batch = clouds.batch()
        last = bounds.new_tensor([[0], [len(clouds.host) - 2]])
        order, ranks = _ranked(cells, batch, torch.cat([last, bounds], dim=1))
        host = (ptr := ranks[clouds.ptr]).cpu()
        grid = _grouped(cells, batch, order, ranks, count := int(host[-1]))
        return CountedGrid(grid, Clouds(ptr, host, count), bounds)

    @staticmethod
    def of(scaled: Tensor, clouds: Clouds) -> "CountedGrid":
        """The cells of side one that hold these points."""
        cells = scaled.detach().floor()
        if not (bounds := _bounds(cells)).abs().max() <= _MOST_CELLS:
            raise ValueError("The cells are too small to count at these coordinates")
        return CountedGrid._of(cells.long(), clouds, bounds.long())

    def coarsen(self, factor: int, axes: int | None = None) -> "CountedGrid":
        """As :meth:`Grid.coarsen`. Only the first ``axes`` tell the new cells apart."""
        cells, bounds = (x[:, :axes] // factor for x in (self.grid.cells, self.bounds))
        return CountedGrid._of(cells, self.clouds, bounds)


@torch.compiler.disable
def make_grid(pos: Tensor, size: float | Sequence[float], batch: Tensor | None = None) -> Grid:
    pos, clouds = checked_clouds(pos, batch)
    sizes = torch.as_tensor(size, dtype=pos.dtype if pos.is_mps else torch.float64).flatten()
    if len(sizes) not in (1, pos.size(1)) or not all(0 < side < math.inf for side in sizes):
        raise ValueError(f"'size' must be a positive number, or one for each axis, not {size!r}")
    return CountedGrid.of(pos.detach() / sizes.to(pos.device), clouds).grid


def grid_pool(
    x: Tensor | None,
    pos: Tensor,
    size: float | Sequence[float],
    batch: Tensor | None = None,
    reduce: str = "mean",
) -> tuple[Tensor | None, Tensor, Grid]:
    r"""Merges the points of each cell of a grid that has a corner at the origin.

    It does the work of PyG's :obj:`voxel_grid` and :obj:`avg_pool`, with no extension. Only
    occupied cells cost anything, and a cloud's result depends on neither the batch nor the order
    of its points. Gradients reach :obj:`x` and :obj:`pos`.

    Args:
        x (Tensor, optional): Features :math:`(N, F)`.
        pos (Tensor): Coordinates :math:`(N, D)`.
        size (float or Sequence[float]): A cell's side, or one for each axis.
        batch (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        reduce (str): How features merge: :obj:`"mean"`, :obj:`"sum"`, :obj:`"max"` or
            :obj:`"min"`. (default: :obj:`"mean"`)

    Returns:
        The cells' features :math:`(M, F)`, their centroids :math:`(M, D)`, and the :class:`Grid`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import grid_pool
        >>> pos = torch.tensor([[0.25, 0.0], [3.5, 1.0], [0.75, 0.5]])
        >>> x, centroids, grid = grid_pool(torch.tensor([[1.0], [5.0], [3.0]]), pos, size=1.0)
        >>> x.flatten(), centroids[0], grid.cluster
        (tensor([2., 5.]), tensor([0.5000, 0.2500]), tensor([0, 1, 0]))
    """
    grid = make_grid(pos, size, batch)
    return None if x is None else grid.pool(x, reduce), grid.pool(check_points(pos)), grid
