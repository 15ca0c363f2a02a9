"""Splitting clouds into frequency bands."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.capture import uncompiled, untransformed
from pyg_spectral.ops.order import invert
from pyg_spectral.spectral.eigen import component_spectra
from pyg_spectral.spectral.graph import Graph, given_graph, neighbor_edges, neighbor_graph
from pyg_spectral.spectral.lowest import first_of_group


def check_cuts(cuts: Sequence[int]) -> tuple[int, ...]:
    if any(cut != int(cut) for cut in cuts) or any(a >= b for a, b in pairwise((0, *cuts))):
        raise ValueError(f"'cuts' must be positive, rising integers, got {tuple(cuts)}")
    return tuple(int(cut) for cut in cuts)


def point_graph(
    pos: Tensor, batch: Tensor | None = None, k: int = 10, time: Tensor | None = None
) -> Tensor:
    r"""The edges :math:`(2, E)` of the graph on which :func:`band_split` works.

    Each point counts as the first of its :obj:`k` nearest, so it receives :obj:`k - 1` edges.
    Ties are broken in a way that ignores the points' order, and frames are not linked.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import point_graph
        >>> point_graph(torch.rand(20, 3), k=4).shape
        torch.Size([2, 60])
    """
    order, _, edges = neighbor_edges(pos, batch, k, time, None)
    return order[edges]


def bands_of(graph: Graph, x: Tensor, cuts: Sequence[int]) -> Tensor:
    if not cuts or x.size(0) == 0:
        return x[:, None].repeat(1, len(cuts) + 1, 1)
    signal, (laplacian, null) = graph.to_nodes(x), graph.laplacian()
    root, members, parts = torch.from_numpy(null)[:, None], [], []
    for nodes, values, vectors in component_spectra(
        laplacian, null, cuts[-1], root * signal.detach()
    ):
        own, scale = (
            t.index_select(0, nodes.flatten()).view(*nodes.shape, -1) for t in (signal, root)
        )
        # The mean is the zero frequency. Taking it out first keeps large coordinates precise.
        mean = scale.square().mT @ own / scale.square().sum(dim=1, keepdim=True)
        coefficients = vectors.mT @ (scale * (own - mean))
        band = torch.bucketize(first_of_group(values), torch.tensor(cuts), right=True)
        in_band = band[:, :, None, None] == torch.arange(len(cuts))[:, None]
        lower = vectors @ (coefficients[:, :, None] * in_band).flatten(2) / scale
        lower[:, :, : x.size(1)] += mean
        members.append(nodes.flatten())
        parts.append(lower.flatten(0, 1))
    by_component = graph._replace(node=invert(torch.cat(members))[graph.node])
    return by_component.with_rest(torch.cat(parts).unflatten(1, (len(cuts), -1)), x)


@uncompiled
def band_split(
    pos: Tensor,
    batch: Tensor | None = None,
    k: int = 10,
    cuts: Sequence[int] = (6, 10),
    time: Tensor | None = None,
    x: Tensor | None = None,
    *,
    edge_index: Any = None,
    edge_weight: Tensor | None = None,
    mass: Tensor | None = None,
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
        edge_index (Tensor or SparseTensor, optional): A graph to use in place of that of :obj:`k`
            and :obj:`time`, such as that of :func:`laplace_beltrami`. (default: :obj:`None`)
        edge_weight (Tensor, optional): That graph's weights. (default: :obj:`None`)
        mass (Tensor, optional): That graph's masses. (default: :obj:`None`)

    Returns:
        :math:`(N, \textrm{len(cuts)} + 1, D)`, lowest band first. The bands sum to the signal.

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import band_split
        >>> pos = torch.rand(50, 3)
        >>> bands = band_split(pos)
        >>> bands.shape, torch.allclose(bands.sum(dim=1), pos, atol=1e-5)
        (torch.Size([50, 3, 3]), True)
    """
    cuts, pos = check_cuts(cuts), check_points(pos)
    given = pos if x is None else check_points(x, "x")
    if given.size(0) != pos.size(0):
        raise ValueError(f"'x' has {given.size(0)} rows and 'pos' has {pos.size(0)}")
    if edge_index is None and (edge_weight is not None or mass is not None):
        raise ValueError("'edge_weight' and 'mass' belong to a graph: give its 'edge_index' too")
    arguments = pos, batch, k, cuts, time, x, edge_index, edge_weight, mass
    return untransformed(_split, given, *arguments)


def _split(
    signal: Tensor,
    pos: Tensor,
    batch: Tensor | None,
    k: int,
    cuts: Sequence[int],
    time: Tensor | None,
    x: Tensor | None,
    edge_index: Any,
    edge_weight: Tensor | None,
    mass: Tensor | None,
) -> Tensor:
    if edge_index is None:
        return bands_of(neighbor_graph(pos, batch, k, time, x), signal, cuts)
    return bands_of(given_graph(edge_index, edge_weight, mass, batch, len(pos)), signal, cuts)
