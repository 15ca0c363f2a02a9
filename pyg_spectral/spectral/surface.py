"""The Laplace-Beltrami operator of meshes and of clouds that sample a surface."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.batching import Frames, check_points, counts_to_ptr, ptr_to_batch
from pyg_spectral.ops.capture import uncompiled, untransformed
from pyg_spectral.ops.cpu.sort import lexsort
from pyg_spectral.ops.cpu.voronoi import measure_cells
from pyg_spectral.ops.neighbors import neighbor_table
from pyg_spectral.spectral.graph import Graph
from pyg_spectral.spectral.laplacian import entries_of

# Neighbours, and how far towards the last of them a cell's corner may lie. Within half the way no
# other point can change a cell. Those that reach further get a wider look.
_SEARCHES = (20, 0.8), (96, 0.6), (400, 0.6), (1600, 0.6)
# Wider looks would close real holes. They are for a point whose cell meets that of one beyond all
# its neighbours, which shows that the surface goes on more sparsely.
_WIDEST_AT_A_BORDER = 96
_ROWS_AT_ONCE = 1 << 22
# A triangle counts as at least this thick for its length, which bounds its cotangents.
_THINNEST = 1e-5
# A point that is on no part of the surface gets this share of the nearest one's mass.
_UNUSED_SHARE = 1e-6
# The weight that ties points at one node together. An ordinary edge has about 1.
_TIE = 1e5


class LaplaceBeltrami(NamedTuple):
    """Edges ``[2, E]`` in both directions, their weights ``[E]``, and each point's area ``[N]``.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import laplace_beltrami
        >>> laplace_beltrami(torch.eye(3))._fields
        ('edge_index', 'edge_weight', 'mass')
    """

    edge_index: Tensor
    edge_weight: Tensor
    mass: Tensor


def _weld(pos: Tensor, frames: Frames) -> tuple[Tensor, Tensor, Tensor]:
    """Each frame's distinct places, sorted, with their frames, and each point's place."""
    order = frames.order[lexsort(pos[frames.order], frames.ptr)]
    pos, frame = pos[order], ptr_to_batch(frames.ptr, len(pos))
    is_new = F.pad((pos[1:] != pos[:-1]).any(dim=1) | (frame.diff() > 0), (1, 0), value=True)
    node = torch.empty_like(order).index_put_((order,), is_new.cumsum(0) - 1)
    return pos[is_new], frame[is_new], node


def _distinct_triangles(face: Tensor, node: Tensor, frame: Tensor) -> ndarray:
    """Triangles ``[3, F]`` of three different places, each once, however it was wound."""
    if face.dim() != 2 or face.size(0) != 3 or face.is_floating_point():
        raise ValueError(
            f"'face' must hold integers of shape [3, faces], got {face.dtype} {list(face.shape)}"
        )
    if face.numel() and not 0 <= face.min() <= face.max() < len(node):
        raise ValueError(
            f"'face' names points {face.min()} to {face.max()}, but there are {len(node)}"
        )
    corners = node[face.long().T].sort(dim=1).values
    if (frame[corners[:, 0]] != frame[corners[:, 2]]).any():
        raise ValueError("'face' joins points of different samples or frames")
    rows = corners[lexsort(corners.double(), torch.tensor([0, len(corners)]))].numpy()
    is_new = np.diff(rows, axis=0, prepend=-1).any(axis=1)
    return rows[is_new & np.diff(rows).all(axis=1)].T


def _cotangents(pos: ndarray, corners: ndarray) -> tuple[sparse.csr_array, ndarray]:
    """Each edge's weight in one direction, and the mixed Voronoi areas of Meyer et al."""
    after, before = corners[[1, 2, 0]], corners[[2, 0, 1]]
    sides = pos[before] - pos[after]  # Opposite each corner.
    squares = np.einsum("cfd,cfd->cf", sides, sides)
    area = np.linalg.norm(np.cross(sides[0], sides[1]), axis=1) / 2
    area = np.maximum(area, _THINNEST * squares.max(axis=0))
    weights = -np.einsum("cfd,cfd->cf", sides[[1, 2, 0]], sides[[2, 0, 1]]) / (4 * area)
    parts = weights * squares
    parts = np.where((weights < 0).any(axis=0), 1 + (weights < 0), parts.sum(axis=0) - parts)
    mass = np.bincount(corners.ravel(), (parts * area / parts.sum(axis=0)).ravel(), len(pos))
    shape = len(pos), len(pos)
    ends = after.ravel().astype(np.int32), before.ravel().astype(np.int32)
    return sparse.csr_array((weights.ravel(), ends), shape), mass


def _cells(
    pos: Tensor, frame: Tensor, ptr: Tensor, wanted: ndarray
) -> tuple[sparse.csr_array, ndarray]:
    """Half of each edge's weight as the wanted points see it, and their areas."""
    points, (mass, reach) = pos.numpy(), np.zeros((2, len(pos)))
    weights, (targets, sources) = np.zeros(0), np.zeros((2, 0), np.int32)
    is_due = wanted.copy()
    for k, trust in _SEARCHES:
        if k > _WIDEST_AT_A_BORDER:
            ends = np.stack([targets, sources])[:, is_due[sources]]
            is_unseen = np.linalg.norm(np.subtract(*points[ends]), axis=1) > reach[ends[1]]
            is_due = np.bincount(ends[1, is_unseen], minlength=len(pos)) > 0
        if not is_due.any():
            break
        stays = ~is_due[targets]
        found: list[tuple] = [(weights[stays], targets[stays], sources[stays])]
        for part in torch.from_numpy(np.flatnonzero(is_due)).split(_ROWS_AT_ONCE // k):
            table, own = neighbor_table(pos, ptr, pos[part], frame[part], k).numpy(), part.numpy()
            sides, mass[own], is_due[own] = measure_cells(points, table, trust)
            last = np.where(table[:, -1] < 0, own, table[:, -1])
            reach[own] = np.linalg.norm(points[last] - points[own], axis=1)
            entries = np.flatnonzero(sides)
            pairs = own[entries // table.shape[1]], table.take(entries)
            found.append((sides.take(entries) / 2, *(end.astype(np.int32) for end in pairs)))
        weights, targets, sources = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((weights, (targets, sources)), (len(pos), len(pos))), mass


def surface_graph(
    pos: Tensor, face: Tensor | None, batch: Tensor | None, time: Tensor | None = None
) -> Graph:
    """A node for each distinct place on the surface. Other points belong to the nearest."""
    pos = check_points(pos).detach().cpu().double()
    if pos.size(1) > 3:
        raise ValueError(f"A surface lies in 2 or 3 dimensions, but 'pos' has {pos.size(1)}")
    frames = Frames.of(pos, batch, None if time is None else time.cpu())
    if len(pos) == 0:
        return Graph(sparse.csr_array((0, 0)), frames.ptr, frames.order, pos[:, 0], pos[:, 0])
    pos, frame, node = _weld(F.pad(pos, (0, 3 - pos.size(1))), frames)

    def offsets(frame: Tensor) -> Tensor:
        return counts_to_ptr(frame.bincount(minlength=len(frames.ptr) - 1))

    def in_bare_frame(mass: ndarray) -> Tensor:
        return offsets(frame[torch.from_numpy(mass > 0)]).diff()[frame] == 0

    half, mass = sparse.csr_array((len(pos), len(pos))), np.zeros(len(pos))
    if face is not None:
        half, mass = _cotangents(pos.numpy(), _distinct_triangles(face.cpu(), node, frame))
    if (is_bare := in_bare_frame(mass)).any():
        seen, areas = _cells(pos, frame, offsets(frame), is_bare.numpy())
        half, mass = half + seen, mass + areas
        mass[in_bare_frame(mass).numpy()] = 1  # One place alone has no area to measure.

    adjacency, is_used = half + half.T, torch.from_numpy(mass > 0)
    share, ptr = (
        torch.where(is_used, 1, pos.new_tensor(_UNUSED_SHARE))[node],
        offsets(frame[is_used]),
    )
    if not is_used.all():
        nearest = neighbor_table(pos[is_used], ptr, pos[~is_used], frame[~is_used], 1)[:, 0]
        node = (is_used.cumsum(0) - 1).index_put_((~is_used,), nearest)[node]
        adjacency, mass = adjacency[mass > 0][:, mass > 0], mass[mass > 0]
    return Graph(adjacency, ptr, node, torch.from_numpy(mass), share / node.bincount(share)[node])


@uncompiled
def laplace_beltrami(
    pos: Tensor, face: Tensor | None = None, batch: Tensor | None = None
) -> LaplaceBeltrami:
    r"""The Laplace-Beltrami operator :math:`\mathbf{M}^{-1} (\mathbf{D} - \mathbf{W})` of surfaces.

    Its eigenvalues are in 1/length², and do not depend on how the surface was sampled. A mesh gets
    cotangent weights, which are negative across some obtuse triangles, and mixed Voronoi areas. A
    sample without faces gets the same from each point's Voronoi cell in its tangent plane. Borders
    are free. Points at one place, as in an STL file, share their area and are tied together by
    stiff edges; a vertex on no face is tied to the nearest. There are no gradients.

    Args:
        pos (Tensor): Coordinates :math:`(N, 3)` or :math:`(N, 2)`.
        face (Tensor, optional): Triangles :math:`(3, F)`. (default: :obj:`None`)
        batch (Tensor, optional): Each point's sample, sorted. (default: :obj:`None`)

    Returns:
        :obj:`edge_index`, :obj:`edge_weight` and :obj:`mass`, for :func:`fourier_basis`.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import fourier_basis, laplace_beltrami
        >>> sphere = torch.nn.functional.normalize(torch.randn(3000, 3))
        >>> edges, weights, mass = laplace_beltrami(sphere)
        >>> fourier_basis(edges, weights, k=6, mass=mass).values.round()  # l (l + 1)
        tensor([[0., 2., 2., 2., 6., 6.]])
    """
    return LaplaceBeltrami(*untransformed(_on_points, check_points(pos).detach(), face, batch))


def _on_points(like: Tensor, face: Tensor | None, batch: Tensor | None) -> tuple[Tensor, ...]:
    graph = surface_graph(like, face, batch)
    assert graph.mass is not None and graph.share is not None
    (edges, weights), node, share = entries_of(graph.adjacency), graph.node, graph.share
    # Of the points at a node, the one that holds most of its mass gets its edges.
    by_share = share.argsort(descending=True, stable=True)
    rank = torch.full((graph.size,), len(node)).scatter_reduce_(
        0, node[by_share], torch.arange(len(node)), "amin"
    )
    first = by_share[rank]
    others = (first[node] != torch.arange(len(node))).nonzero()[:, 0]
    ties, stiffness = (
        torch.stack([others, first[node[others]]]),
        _TIE * share[others],
    )
    edges = torch.cat([first[edges], ties, ties.flip(0)], dim=1)
    # A sliver's large weights nearly cancel, and their rounding must not tip the balance.
    weights = torch.where(weights < 0, weights * (1 - 2 * torch.finfo(like.dtype).eps), weights)
    values = torch.cat([weights, stiffness, stiffness]), graph.mass[node] * share
    return edges.to(like.device), *(x.to(like.dtype).to(like.device) for x in values)
