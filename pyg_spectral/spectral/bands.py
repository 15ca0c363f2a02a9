"""Splitting clouds into frequency bands."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.graph import table_edges
from pyg_spectral.ops.neighbors import own_table
from pyg_spectral.ops.order import canonical_frames, invert
from pyg_spectral.spectral.eigen import component_spectra
from pyg_spectral.spectral.lanczos import first_of_group
from pyg_spectral.spectral.laplacian import adjacency_matrix, laplacian_matrix


def check_cuts(cuts: Sequence[int]) -> tuple[int, ...]:
    if any(cut != int(cut) for cut in cuts) or any(a >= b for a, b in pairwise((0, *cuts))):
        raise ValueError(f"'cuts' must be positive, rising integers, got {tuple(cuts)}")
    return tuple(int(cut) for cut in cuts)


def _canonical_graph(
    pos: Tensor, batch: Tensor | None, k: int, time: Tensor | None, x: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The canonical order, and the edges between the points once they are in it."""
    if k < 1:
        raise ValueError(f"'k' must be at least 1, got {k}")
    frames = canonical_frames(pos, batch, x, time)
    points = check_points(pos).index_select(0, frames.order)
    return frames.order, table_edges(own_table(points, frames.ptr, k), "drop")[0]


def point_graph(
    pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> Tensor:
    r"""The edges :math:`(2, E)` of the graph on which :func:`band_split` works.

    Each point counts as the first of its :obj:`k` nearest, so it receives :obj:`k - 1` edges.
    Ties are broken in a way that ignores the points' order, and frames are not linked.
    """
    order, edges = _canonical_graph(pos, batch, k, time, None)
    return order[edges]


@torch.compiler.disable
def band_split(
    pos: Tensor,
    batch: Tensor | None = None,
    k: int = 10,
    cuts: Sequence[int] = (6, 10),
    time: Tensor | None = None,
    x: Tensor | None = None,
) -> Tensor:
    r"""Splits coordinates into bands of graph frequency, as in STS-Mixer.

    .. math::
        \mathbf{P}_b = \mathbf{U}_b \mathbf{U}_b^{\top} \mathbf{P}

    :math:`\mathbf{U}_b` holds the eigenvectors of :math:`\mathbf{D} - \mathbf{W}` between two cuts,
    on the unweighted :func:`point_graph`. Each connected component is split on its own, and a
    repeated eigenvalue goes whole to the lower band. Gradients flow through the signal alone.

    Args:
        pos (Tensor): Coordinates :math:`(N, D)`.
        batch (Tensor, optional): Each point's cloud, sorted. (default: :obj:`None`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        cuts (Sequence[int]): The first frequency of each band after the lowest.
            (default: :obj:`(6, 10)`)
        time (Tensor, optional): Frame numbers; each frame is split alone. (default: :obj:`None`)
        x (Tensor, optional): A signal :math:`(N, F)` to split instead. (default: :obj:`None`)

    Returns:
        :math:`(N, \textrm{len(cuts)} + 1, D)`, lowest band first. The bands sum to the signal.
    """
    cuts, pos = check_cuts(cuts), check_points(pos)
    given = pos if x is None else check_points(x, "x")
    if given.size(0) != pos.size(0):
        raise ValueError(f"'x' has {given.size(0)} rows and 'pos' has {pos.size(0)}")
    order, edges = _canonical_graph(pos, batch, k, time, x)
    if not cuts or pos.size(0) == 0:
        return given[:, None].repeat(1, len(cuts) + 1, 1)
    signal = given.index_select(0, order).cpu().double()
    laplacian = laplacian_matrix(adjacency_matrix(edges, None, pos.size(0)), None)
    members, parts = [], []
    for nodes, values, vectors in component_spectra(laplacian, cuts[-1], signal.detach()):
        own = signal.index_select(0, nodes.flatten()).view(*nodes.shape, -1)
        # The mean is the zero frequency. Taking it out first keeps large coordinates precise.
        mean = own.mean(dim=1, keepdim=True)
        coefficients = vectors.mT @ (own - mean)
        band = torch.bucketize(first_of_group(values), torch.tensor(cuts), right=True)
        in_band = band[:, :, None, None] == torch.arange(len(cuts))[:, None]
        lower = (vectors @ (coefficients[:, :, None] * in_band).flatten(2)).unflatten(
            2, (len(cuts), -1)
        )
        highest = own - mean - lower.sum(dim=2)
        bands = [lower[:, :, :1] + mean[:, :, None], lower[:, :, 1:], highest[:, :, None]]
        members.append(nodes.flatten())
        parts.append(torch.cat(bands, dim=2).flatten(0, 1).to(given.dtype))
    place = invert(order[torch.cat(members).to(order.device)])
    return torch.cat(parts).to(given.device).index_select(0, place)
