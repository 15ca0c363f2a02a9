"""Pooling over the occupied cells of a regular grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.ops.batching import batch_to_ptr, check_points, counts_to_ptr, ptr_to_batch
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
        key, order = _keys(cells, batch).sort(stable=True)
        _, cluster, counts = key.unique_consecutive(return_inverse=True, return_counts=True)
        ptr = counts_to_ptr(counts)
        first = order.index_select(0, ptr[:-1])
        cluster = torch.empty_like(cluster).scatter_(0, order, cluster)
        return Grid(cluster, cells.index_select(0, first), batch[first], order, ptr)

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


def _keys(cells: Tensor, batch: Tensor) -> Tensor:
    """One integer for each row, in the rows' lexical order."""
    if len(cells) == 0:
        return batch
    key, count = batch, int(batch.max()) + 1
    for axis in cells.T.contiguous():
        low, high = torch.stack(axis.aminmax()).tolist()
        axis, span = axis - low, high - low + 1
        if count * span >= 2**63:  # Ranks do as well, and fit.
            key, axis = (part.unique(return_inverse=True)[1] for part in (key, axis))
            count = span = len(cells)
        key, count = key * span + axis, count * span
    return key


@torch.compiler.disable
def make_grid(pos: Tensor, size: float | Sequence[float], batch: Tensor | None = None) -> Grid:
    pos = check_points(pos).detach()
    sizes = torch.as_tensor(size, dtype=pos.dtype if pos.is_mps else torch.float64).flatten()
    if len(sizes) not in (1, pos.size(1)) or not all(0 < side < math.inf for side in sizes):
        raise ValueError(f"'size' must be a positive number, or one for each axis, not {size!r}")
    cells = (pos / sizes.to(pos.device)).floor_()
    if cells.numel() and cells.abs().max() > _MOST_CELLS:
        raise ValueError(f"Cells of size {size} are too small to count at these coordinates")
    return Grid.of(cells.long(), ptr_to_batch(batch_to_ptr(batch, pos), len(pos)))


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
