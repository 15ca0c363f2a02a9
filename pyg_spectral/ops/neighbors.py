"""Neighbour search, with the arguments and results of PyG's functions of the same names.

Distances are direct differences, summed axis by axis, and ties go to the lowest index. So every
device finds the same neighbours, at any scale.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.ops.backends import choose_geometry, register_triton
from pyg_spectral.ops.batching import batch_to_ptr, check_points, ptr_to_batch
from pyg_spectral.ops.capture import exportable, indices, uncompiled, unknown_size
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.cpu import neighbors as cpu
from pyg_spectral.ops.dispatch import precise, register
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum, table_edges

_REFERENCE_PAIRS = 1 << 24

_search = register(
    "neighbor_search",
    cpu.search,
    lambda pos, ptr, queries, clouds, k, radius: ptr.new_empty(queries.size(0), k),
)
register_triton("neighbor_search", "neighbors", "search")


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    total = (a[..., 0] - b[..., 0]).square()
    for axis in range(1, a.size(-1)):
        total = total + (a[..., axis] - b[..., axis]).square()
    return total


def _search_reference(
    pos: Tensor, ptr: Tensor, queries: Tensor, clouds: Tensor, k: int, radius: float | None
) -> Tensor:
    longest = int(ptr.diff().max())
    step = max(1, _REFERENCE_PAIRS // (longest * pos.size(1)))
    tables = []
    for points, cloud in zip(queries.split(step), clouds.split(step), strict=True):
        rows = ptr[cloud, None] + torch.arange(longest, device=pos.device)
        admitted = rows < ptr[cloud + 1, None]
        keys = squared_distance(pos[rows.clamp(max=pos.size(0) - 1)], points[:, None])
        if radius is not None:
            admitted &= keys < radius * radius
            keys = torch.zeros_like(keys)
        best = keys.masked_fill(~admitted, torch.inf).argsort(dim=1, stable=True)[:, :k]
        tables.append(rows.masked_fill(~admitted, -1).gather(1, best))
    return torch.cat(tables)


def neighbor_table(
    pos: Tensor,
    ptr: Tensor,
    queries: Tensor,
    clouds: Tensor,
    k: int,
    radius: float | None = None,
    longest: int | None = None,
) -> Tensor:
    """Searches checked cloud ``clouds[i]`` around ``queries[i]``.

    Each row lists the ``k`` nearest points, nearest first, or with a radius the first ``k``
    strictly within it. It is padded with -1, and no wider than the largest cloud, whose size
    ``longest`` saves a wait for the device.
    """
    if k < 1:
        raise ValueError(f"The number of neighbours must be at least 1, got {k}")
    if radius is not None and not radius >= 0:
        raise ValueError(f"The radius must not be negative, got {radius}")
    if pos.size(0) == 0 or queries.size(0) == 0:
        return ptr.new_full((queries.size(0), 1), -1)
    k = min(int(k), longest or int(ptr.diff().max()))
    radius = None if radius is None else float(radius)
    choice = choose_geometry(pos.device, pos.dtype, k if radius is None else 0)
    search = _search_reference if choice.backend == "reference" else _search
    return search(pos.detach(), ptr, queries.detach(), clouds, k, radius)


def own_table(
    pos: Tensor, ptr: Tensor, k: int, radius: float | None = None, longest: int | None = None
) -> Tensor:
    """:func:`neighbor_table` around each point of the clouds themselves."""
    return neighbor_table(pos, ptr, pos, ptr_to_batch(ptr, pos.size(0)), k, radius, longest)


def _points(x: Tensor, name: str, cosine: bool = False) -> Tensor:
    x = check_points(x[:, None] if x.dim() == 1 else x, name)
    return F.normalize(x, dim=1) if cosine else x


def _between(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    batch_size: int | None,
    k: int,
    radius: float | None = None,
) -> Tensor:
    if x.size(1) != y.size(1):
        raise ValueError(f"'x' has {x.size(1)} dimensions and 'y' has {y.size(1)}")
    ptr_x = batch_to_ptr(batch_x, x, batch_size, "batch_x")
    ptr_y = batch_to_ptr(batch_y, y, batch_size, "batch_y")
    if (batch_x is None) != (batch_y is None) and max(ptr_x.numel(), ptr_y.numel()) > 2:
        raise ValueError("Give both 'batch_x' and 'batch_y', or neither")
    ptr_x = F.pad(ptr_x, (0, max(0, ptr_y.numel() - ptr_x.numel())), value=x.size(0))
    dtype, clouds = torch.promote_types(x.dtype, y.dtype), ptr_to_batch(ptr_y, y.size(0))
    return neighbor_table(x.to(dtype), ptr_x, y.to(dtype), clouds, k, radius)


def _within(
    x: Tensor, ptr: Tensor, loop: bool, flow: str, k: int, radius: float | None = None
) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"'flow' must be 'source_to_target' or 'target_to_source', got {flow!r}")
    if k < 1:
        raise ValueError(f"The number of neighbours must be at least 1, got {k}")
    loops = "drop" if not loop else "first" if radius is None else "keep"
    return table_edges(
        own_table(x, ptr, k + (not loop), radius), loops, flow != "source_to_target"
    )[0]


def _pairs(x: Tensor, *settings: Any) -> Tensor:
    return indices(x, 2, unknown_size())


@uncompiled
@exportable(_pairs)
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    r"""Finds for each row of :obj:`y` the :obj:`k` nearest rows of :obj:`x`, nearest first.

    Args:
        x (Tensor): The points to search :math:`(N, D)`.
        y (Tensor): The queries :math:`(M, D)`.
        k (int): The number of neighbours. A smaller cloud gives all that it has.
        batch_x (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        batch_y (Tensor, optional): Each query's cloud, sorted. (default: :obj:`None`)
        cosine (bool): Compare directions, not positions. (default: :obj:`False`)
        num_workers (int): Unused: the search runs on torch's threads. (default: :obj:`1`)
        batch_size (int, optional): The number of clouds. (default: :obj:`None`)

    Returns:
        Pairs :math:`(2, E)`: rows of :obj:`y`, then rows of :obj:`x`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import knn
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> knn(pos, torch.tensor([[6.0]]), k=2).tolist()
        [[0, 0], [3, 2]]
    """
    x, y = _points(x, "x", cosine), _points(y, "y", cosine)
    return table_edges(_between(x, y, batch_x, batch_y, batch_size, k), flip=True)[0]


@uncompiled
@exportable(_pairs)
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    r"""The edges :math:`(2, E)` to each point from its :obj:`k` nearest; see :func:`knn`.

    With :obj:`loop`, the point itself is the first of them.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import knn_graph
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> knn_graph(pos, k=1).tolist()
        [[1, 0, 1, 2], [0, 1, 2, 3]]
    """
    x = _points(x, "x", cosine)
    return _within(x, batch_to_ptr(batch, x, batch_size), loop, flow, k)


@uncompiled
@exportable(_pairs)
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    r"""Finds for each row of :obj:`y` the rows of :obj:`x` strictly within distance :obj:`r`.

    Of more than :obj:`max_num_neighbors`, the lowest indices are kept. The other arguments and
    the result are those of :func:`knn`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import radius
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> radius(pos, torch.tensor([[2.0]]), r=1.5).tolist()
        [[0, 0], [1, 2]]
    """
    x, y = _points(x, "x"), _points(y, "y")
    table = _between(x, y, batch_x, batch_y, batch_size, max_num_neighbors, r)
    return table_edges(table, flip=True)[0]


@uncompiled
@exportable(_pairs)
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    r"""The edges :math:`(2, E)` to each point from those within :obj:`r`; see :func:`radius`.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import radius_graph
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> radius_graph(pos, r=1.5).tolist()
        [[1, 0], [0, 1]]
    """
    x = _points(x, "x")
    return _within(x, batch_to_ptr(batch, x, batch_size), loop, flow, max_num_neighbors, r)


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | Clouds | None = None,
    batch_y: Tensor | Clouds | None = None,
    k: int = 3,
    num_workers: int = 1,
    power: float = 2.0,
    eps: float = 1e-16,
) -> Tensor:
    r"""Carries features to other points as a weighted mean of the :obj:`k` nearest.

    .. math::
        \mathbf{f}(y) = \frac{\sum_i w_i \mathbf{f}(x_i)}{\sum_i w_i}, \quad
        w_i = \frac{1}{\|x_i - y\|^{\textrm{power}} + \epsilon}

    Args:
        x (Tensor): Features :math:`(N, F)` at :obj:`pos_x`.
        pos_x (Tensor): Their coordinates :math:`(N, D)`.
        pos_y (Tensor): The coordinates :math:`(M, D)` to interpolate at.
        batch_x (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        batch_y (Tensor, optional): Each query's cloud, sorted. (default: :obj:`None`)
        k (int): The number of neighbours. (default: :obj:`3`)
        num_workers (int): Unused. (default: :obj:`1`)
        power (float): How fast the weights fall with distance. (default: :obj:`2.0`)
        eps (float): Keeps a coincident point's weight finite. (default: :obj:`1e-16`)

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import knn_interpolate
        >>> pos = torch.tensor([[0.0], [1.0], [3.0], [7.0]])
        >>> knn_interpolate(10 * pos, pos, torch.tensor([[2.0]]), k=2)
        tensor([[20.]])
    """
    if x.dim() != 2 or x.size(0) != pos_x.size(0):
        raise ValueError(f"'x' must have shape [{pos_x.size(0)}, channels], got {list(x.shape)}")
    pos_x, pos_y = (pos[:, None] if pos.dim() == 1 else pos for pos in (pos_x, pos_y))
    graph = _nearest_sources(pos_x.detach(), pos_y.detach(), batch_x, batch_y, k)
    distance = squared_distance(*graph.ends(precise(pos_x.detach()), precise(pos_y.detach())))
    return neighbor_sum(x, graph, graph.normalize(1 / (distance ** (power / 2) + eps)))


@exportable(lambda pos_x, pos_y, *rest: [_pairs(pos_x), indices(pos_y, pos_y.size(0) + 1)])
def _interpolation_edges(
    pos_x: Tensor, pos_y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, k: int
) -> list[Tensor]:
    pos_x, pos_y = _points(pos_x, "pos_x"), _points(pos_y, "pos_y")
    return table_edges(_between(pos_x, pos_y, batch_x, batch_y, None, k))


@uncompiled
def _nearest_sources(
    pos_x: Tensor, pos_y: Tensor, batch_x: Any, batch_y: Any, k: int
) -> Neighborhoods:
    if not isinstance(batch_x, Clouds):
        (source, target), ptr = _interpolation_edges(pos_x, pos_y, batch_x, batch_y, k)
        return Neighborhoods(source, target, ptr)
    smallest, longest = batch_x.extremes()
    table = neighbor_table(pos_x, batch_x.ptr, pos_y, batch_y.batch(), k, longest=longest)
    return Neighborhoods.of_table(table, full=smallest >= table.size(1))
