"""Polynomial filters, which need no eigenvectors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.arguments import check_choice
from pyg_spectral.ops.batching import batch_to_ptr, ptr_to_batch
from pyg_spectral.ops.capture import transforming, uncompiled
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.ops.segment import segment_max
from pyg_spectral.spectral.graph import check_graphs_apart
from pyg_spectral.spectral.laplacian import (
    adjacency_matrix,
    check_one_normalization,
    check_weights,
    checked_mass,
    entries_of,
    weighted_edges,
)
from pyg_spectral.spectral.polynomials import Response, chebyshev_sums, expansion
from pyg_spectral.spectral.resolvent import Resolvent

# Beyond this order, float32's rounding of the operator shows in the result.
_FLOAT32_ORDER = 64


def _links(edges: Tensor, weight: Tensor | None, nodes: int, signed: bool) -> tuple[Tensor, Tensor]:
    """The entries of :func:`adjacency_matrix` without its diagonal, with their gradients."""
    if transforming() and weight is None:
        weight = torch.ones(edges.size(1))
    if weight is None or not (weight.requires_grad or transforming()):
        links, values = entries_of(adjacency_matrix(edges, weight, nodes, signed))
    else:
        (source, target), weight = edges.cpu(), weight.cpu().double()
        check_weights(weight, len(source), signed)
        keys = torch.stack([target * nodes + source, source * nodes + target])
        keys, entry = keys.unique(return_inverse=True)
        values = weight.new_zeros(2, len(keys)).scatter_add(1, entry, weight.expand(2, -1))
        values = torch.where(values.sum(0) < 0, values.amin(0), values.amax(0))
        links = torch.stack([keys % nodes, keys // nodes])
    apart = links[0] != links[1]
    return (links, values) if apart.all() else (links[:, apart], values[apart])


def _given_bounds(lambda_max: float | Tensor, natural: Tensor, has_edges: Tensor) -> Tensor:
    bounds = torch.as_tensor(lambda_max, dtype=torch.float64, device="cpu").flatten()
    if len(bounds) not in (1, len(natural)):
        raise ValueError(
            f"'lambda_max' must be one bound, or one for each of {len(natural)} graphs, "
            f"got {len(bounds)}"
        )
    usable = (bounds > 0) & bounds.isfinite()
    if (has_edges & ~usable).any():
        raise ValueError(f"'lambda_max' must be positive and finite, got {lambda_max}")
    return torch.where(usable, bounds, natural)


@uncompiled
def chebyshev_filter(
    x: Tensor,
    edge_index: Any,
    response: Response | Tensor | Sequence[float],
    order: int | None = None,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    normalization: str | None = None,
    lambda_max: float | Tensor | None = None,
    damped: bool = False,
    tolerance: float | None = None,
    mass: Tensor | None = None,
) -> Tensor:
    r"""Filters a signal by a polynomial of its graph's :func:`laplacian`, in linear time.

    .. math::
        g(\mathbf{L}) \mathbf{X} \approx \sum_{k=0}^{K} c_k
        T_k(2 \mathbf{L} / \lambda_{max} - \mathbf{I}) \mathbf{X}

    :obj:`edge_weight`, :obj:`batch`, :obj:`normalization` and :obj:`lambda_max` take the forms that
    they take in :class:`~torch_geometric.nn.conv.ChebConv`. Unlike there, the graph is made
    undirected, an isolated node has frequency zero, and no graph's bound depends on its batch.

    With masses the Laplacian is :math:`\mathbf{M}^{-1} \mathbf{L}`, whose highest frequency one
    sliver can raise a millionfold. A callable is therefore expanded in
    :math:`(\mathbf{I} + \mathbf{M}^{-1} \mathbf{L} / s)^{-1}` instead, on the CPU, where :math:`s`
    is the frequency at which it changes. Learned weights or masses, a :obj:`lambda_max`, or a graph
    too dense to factor keep the polynomial above.

    Args:
        x (Tensor): The signal :math:`(*, N, F)`.
        edge_index (Tensor or SparseTensor): The graph, in any of PyG's forms. Repeats add up.
        response (Callable or Tensor): Maps a tensor of frequencies to their gains; or the
            coefficients :math:`c_k` themselves, which may be learned.
        order (int, optional): The degree :math:`K` that approximates a callable. By default the
            lowest that meets :obj:`tolerance`, up to 4,096; with :obj:`damped`, 30.
        edge_weight (Tensor, optional): Weights that are not negative, which may be learned.
            (default: :obj:`None`)
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)
        normalization (str, optional): :obj:`None`, :obj:`"sym"`, or :obj:`"rw"` for
            :math:`\mathbf{L} \mathbf{D}^{-1}`, as ChebConv applies it. (default: :obj:`None`)
        lambda_max (float or Tensor, optional): A bound on the frequencies, or one for each graph.
            By default 2 with a normalisation, and otherwise twice each graph's largest degree.
        damped (bool): See :func:`chebyshev_coefficients`. (default: :obj:`False`)
        tolerance (float, optional): The error allowed in any gain, relative to the response's size.
            By default 1e-6, or 1e-11 in float64; 1e-3 for a response too rough for that.
        mass (Tensor, optional): Each node's positive mass, as from :func:`laplace_beltrami`, whose
            weights may be negative. (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import chebyshev_filter
        >>> path, spike = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.eye(4)[:, :1]
        >>> chebyshev_filter(spike, path, lambda f: torch.exp(-500 * f)).T  # Heat spreads evenly.
        tensor([[0.2500, 0.2500, 0.2500, 0.2500]])
    """
    settings = order, edge_weight, batch, normalization, lambda_max, damped, tolerance, mass
    return filter_bank(x, edge_index, [response], *settings)[0]


def filter_bank(
    x: Tensor,
    edge_index: Any,
    responses: Sequence[Any],
    order: int | None = None,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    normalization: str | None = None,
    lambda_max: float | Tensor | None = None,
    damped: bool = False,
    tolerance: float | None = None,
    mass: Tensor | None = None,
) -> list[Tensor]:
    """:func:`chebyshev_filter` for several responses, at about the cost of the steepest."""
    if x.dim() < 2:
        raise ValueError(f"'x' must have shape [..., nodes, channels], got {list(x.shape)}")
    check_choice("normalization", normalization, (None, "sym", "rw"))
    check_one_normalization(normalization, mass)
    if tolerance is not None and not (tolerance > 0 and order is None and not damped):
        raise ValueError("'tolerance' must be positive, and excludes 'order' and 'damped'")
    nodes, x = x.size(-2), precise(x)
    if x.numel() == 0:
        return [x] * len(responses)
    signal = x.movedim(-2, 0).flatten(1)
    ptr = batch_to_ptr(batch, signal).cpu()
    edges, edge_weight = weighted_edges(edge_index, edge_weight, nodes)
    check_graphs_apart(edges, batch)
    links, weight = _links(edges, edge_weight, nodes, signed=mass is not None)
    (source, target), graph_of = links, ptr_to_batch(ptr, nodes)
    degree = weight.new_zeros(nodes).index_add(0, target, weight)
    reach = 2 * degree
    if mass is not None:
        mass = checked_mass(mass.cpu().double(), nodes)
        reach = degree.index_add(0, target, weight.abs()) / mass
    largest = segment_max(reach[:, None], ptr)[:, 0]
    bounds = torch.where((largest > 0) & (normalization is None), largest, 2)
    if lambda_max is not None:
        bounds = _given_bounds(lambda_max, bounds, largest > 0)
    are_callable = all(map(callable, responses))

    def expand(responses: Sequence[Any], bounds: Tensor) -> list[Tensor]:
        return [expansion(r, bounds, order, damped, tolerance, x.dtype) for r in responses]

    def shaped(sums: list[Tensor]) -> list[Tensor]:
        results = (out.to(x.dtype).to(x.device) for out in sums)
        return [out.view(nodes, *x.shape[:-2], -1).movedim(0, -2) for out in results]

    if mass is not None and are_callable and lambda_max is None and not reach.requires_grad:
        inverse = Resolvent.of(links, weight, mass, graph_of, bounds, responses)
        if inverse is not None:
            expansions = expand([inverse.bent(r) for r in responses], torch.ones_like(bounds))
            return shaped(
                chebyshev_sums(signal.cpu().double(), inverse.apply, expansions, graph_of)
            )

    if mass is not None:
        weight, degree = weight / mass[target], degree / mass
    elif normalization is not None:
        root = torch.where(degree > 0, degree, 1).rsqrt()
        weight = weight * root[source] * root[source if normalization == "rw" else target]
        degree = (degree > 0).double()
    follows_tolerance = are_callable and order is None and not damped
    bounds = bounds.detach() if follows_tolerance else bounds
    expansions = expand(responses, bounds)
    if follows_tolerance and max(c.size(1) for c in expansions) > _FLOAT32_ORDER and not x.is_mps:
        signal = signal.double()

    scale = 2 / bounds[graph_of]
    graph = Neighborhoods.of_edges(links.to(x.device), nodes)
    weight, own = (-weight * scale[target]).to(signal), (degree * scale - 1).to(signal)[:, None]

    def operator(term: Tensor) -> Tensor:
        return neighbor_sum(term, graph, weight).addcmul(own, term)

    return shaped(chebyshev_sums(signal, operator, expansions, graph_of.to(x.device)))
