"""Polynomial filters, which need no eigenvectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.arguments import check_choice
from pyg_spectral.ops.batching import batch_to_ptr, ptr_to_batch
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.ops.segment import segment_max
from pyg_spectral.spectral.fourier import check_graphs_apart
from pyg_spectral.spectral.laplacian import adjacency_matrix, weighted_edges

MAX_ORDER = 4096
_DAMPED_ORDER = 30
# What the default settles for where a response is too rough for the signal's own precision.
_LOOSEST_TOLERANCE = 1e-3
# Beyond this order, float32's rounding of the operator shows in the result.
_FLOAT32_ORDER = 64


def chebyshev_terms(
    x: Tensor, operator: Callable[[Tensor], Tensor], order: int
) -> Iterator[Tensor]:
    r"""Yields :math:`T_0 x` to :math:`T_{order} x` for an operator with a spectrum in [-1, 1]."""
    before, term = None, x
    yield term
    for _ in range(order):
        image = operator(term)
        before, term = term, image if before is None else image.add(image - before)
        yield term


def chebyshev_coefficients(
    response: Callable[[Tensor], Tensor],
    order: int,
    lambda_max: float | Tensor = 2.0,
    damped: bool = False,
) -> Tensor:
    r"""Expands a frequency response over :math:`[0, \lambda_{max}]` in Chebyshev polynomials.

    Args:
        response (Callable): Maps a tensor of frequencies to their gains.
        order (int): The highest degree.
        lambda_max (float or Tensor): One bound, or one for each graph. (default: :obj:`2.0`)
        damped (bool): Apply Jackson's damping, which stops a step from ringing at the price of a
            wider transition. (default: :obj:`False`)

    Returns:
        Float64 coefficients :math:`(*, \textrm{order} + 1)`.

    Example:
        >>> from pyg_spectral.spectral import chebyshev_coefficients
        >>> chebyshev_coefficients(lambda f: f**2, order=2).round(decimals=6).tolist()
        [1.5, 2.0, 0.5]
    """
    if order < 0:
        raise ValueError(f"'order' must not be negative, got {order}")
    samples = max(1024, 8 * order)
    angles = (torch.arange(samples, dtype=torch.float64) + 0.5) * torch.pi / samples
    bound = torch.as_tensor(lambda_max, dtype=torch.float64)[..., None]
    gains = response(bound * (angles.cos() + 1) / 2).double()
    if not gains.isfinite().all():
        raise ValueError("'response' must be finite at every frequency from 0 to 'lambda_max'")
    degrees = torch.arange(order + 1, dtype=torch.float64)
    spectrum = torch.fft.rfft(torch.cat([gains, gains.flip(-1)], dim=-1))[..., : order + 1]
    coefficients = (spectrum * torch.exp(-0.5j * torch.pi * degrees / samples)).real / samples
    coefficients = coefficients * torch.where(degrees == 0, 0.5, 1.0)
    if damped:
        step = torch.tensor(torch.pi / (order + 2), dtype=torch.float64)
        taper = (order + 2 - degrees) * (degrees * step).cos() + (degrees * step).sin() / step.tan()
        coefficients = coefficients * taper / (order + 2)
    return coefficients


def _coefficients_within(
    response: Callable[[Tensor], Tensor], bounds: Tensor, tolerances: Sequence[float]
) -> Tensor:
    """Each graph's shortest expansion that meets the first of the tolerances that it can."""
    for reach in 64, 512, MAX_ORDER:
        coefficients = chebyshev_coefficients(response, 2 * reach, bounds)
        # No polynomial exceeds 1, so the terms left out add up to a bound on the error.
        tails = coefficients.detach().abs().flip(-1).cumsum(-1).flip(-1)
        needed = [(tails > limit * tails[:, :1]).sum(-1) for limit in tolerances]
        if (needed[0] <= reach).all():
            break
    terms = torch.where(needed[0] <= reach, needed[0], needed[-1])
    if (terms > reach).any():
        raise ValueError(
            f"No polynomial up to degree {MAX_ORDER:,} follows this response within "
            f"{tolerances[-1]:g}: it has a step, or is very steep. Pass an 'order' (with "
            "damped=True for a step), or a larger 'tolerance'"
        )
    kept = torch.arange(max(1, int(terms.max()))) < terms[:, None]
    return coefficients[:, : kept.size(1)] * kept


def _links(edges: Tensor, weight: Tensor | None, nodes: int) -> tuple[Tensor, Tensor]:
    """The entries of :func:`adjacency_matrix` without its diagonal, with their gradients."""
    if weight is None or not weight.requires_grad:
        matrix = adjacency_matrix(edges, weight, nodes).tocoo()
        links = torch.stack([torch.from_numpy(matrix.col), torch.from_numpy(matrix.row)]).long()
        values = torch.from_numpy(matrix.data)
    else:
        (source, target), weight = edges.cpu(), weight.cpu().double()
        if weight.shape != source.shape or not ((weight >= 0) & weight.isfinite()).all():
            raise ValueError(f"'edge_weight' must be {len(source)} finite weights, none negative")
        keys = torch.stack([target * nodes + source, source * nodes + target])
        keys, entry = keys.unique(return_inverse=True)
        values = weight.new_zeros(2, len(keys)).scatter_add(1, entry, weight.expand(2, -1)).amax(0)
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


@torch.compiler.disable
def chebyshev_filter(
    x: Tensor,
    edge_index: Any,
    response: Callable[[Tensor], Tensor] | Tensor | Sequence[float],
    order: int | None = None,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    normalization: str | None = None,
    lambda_max: float | Tensor | None = None,
    damped: bool = False,
    tolerance: float | None = None,
) -> Tensor:
    r"""Filters a signal by a polynomial of its graph's :func:`laplacian`, in linear time.

    .. math::
        g(\mathbf{L}) \mathbf{X} \approx \sum_{k=0}^{K} c_k
        T_k(2 \mathbf{L} / \lambda_{max} - \mathbf{I}) \mathbf{X}

    :obj:`edge_weight`, :obj:`batch`, :obj:`normalization` and :obj:`lambda_max` take the forms that
    they take in :class:`~torch_geometric.nn.conv.ChebConv`. Unlike there, the graph is made
    undirected, an isolated node has frequency zero, and no graph's bound depends on its batch.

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

    Example:
        >>> import torch
        >>> from pyg_spectral.spectral import chebyshev_filter
        >>> path, spike = torch.tensor([[0, 1, 2], [1, 2, 3]]), torch.eye(4)[:, :1]
        >>> chebyshev_filter(spike, path, lambda f: torch.exp(-500 * f)).T  # Heat spreads evenly.
        tensor([[0.2500, 0.2500, 0.2500, 0.2500]])
    """
    if x.dim() < 2:
        raise ValueError(f"'x' must have shape [..., nodes, channels], got {list(x.shape)}")
    check_choice("normalization", normalization, (None, "sym", "rw"))
    if tolerance is not None and not (tolerance > 0 and order is None and not damped):
        raise ValueError("'tolerance' must be positive, and excludes 'order' and 'damped'")
    nodes, x = x.size(-2), precise(x)
    if x.numel() == 0:
        return x
    signal = x.movedim(-2, 0).flatten(1)
    ptr = batch_to_ptr(batch, signal).cpu()
    edges, edge_weight = weighted_edges(edge_index, edge_weight, nodes)
    check_graphs_apart(edges, batch)
    links, weight = _links(edges, edge_weight, nodes)
    (source, target), graph_of = links, ptr_to_batch(ptr, nodes)
    degree = weight.new_zeros(nodes).index_add(0, target, weight)
    largest = segment_max(degree[:, None], ptr)[:, 0]
    bounds = torch.where((largest > 0) & (normalization is None), 2 * largest, 2)
    if lambda_max is not None:
        bounds = _given_bounds(lambda_max, bounds, largest > 0)
    if normalization is not None:
        inverse = 1 / torch.where(degree > 0, degree, 1)
        other = source if normalization == "rw" else target
        weight = weight * inverse.sqrt()[source] * inverse.sqrt()[other]
        degree = (degree > 0).double()

    if not callable(response):
        coefficients = torch.as_tensor(response, dtype=x.dtype)
        if coefficients.dim() != 1 or coefficients.numel() == 0:
            raise ValueError(
                f"Expected a vector of coefficients, got shape {list(coefficients.shape)}"
            )
        coefficients = coefficients.expand(len(bounds), -1)
    elif order is not None or damped:
        order = _DAMPED_ORDER if order is None else order
        coefficients = chebyshev_coefficients(response, order, bounds, damped)
    else:
        bounds, finest = bounds.detach(), 1e-11 if x.dtype == torch.float64 else 1e-6
        limits = [tolerance] if tolerance else [finest, _LOOSEST_TOLERANCE]
        coefficients = _coefficients_within(response, bounds, limits)
        if coefficients.size(1) > _FLOAT32_ORDER and not x.is_mps:
            signal = signal.double()

    scale = 2 / bounds[graph_of]
    graph = Neighborhoods.of_edges(links.to(x.device), nodes)
    weight, own = (-weight * scale[target]).to(signal), (degree * scale - 1).to(signal)[:, None]
    terms = chebyshev_terms(
        signal, lambda t: neighbor_sum(t, graph, weight).addcmul(own, t), coefficients.size(1) - 1
    )
    out, graph_of = torch.zeros_like(signal), graph_of.to(x.device)
    for coefficient, term in zip(coefficients.to(signal).unbind(1), terms, strict=True):
        out = out.addcmul(coefficient.index_select(0, graph_of)[:, None], term)
    return out.view(nodes, *x.shape[:-2], -1).movedim(0, -2).to(x.dtype)
