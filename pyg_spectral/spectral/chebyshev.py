"""Polynomial filters, which need no eigenvectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.ops.batching import batch_to_ptr, ptr_to_batch
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods, edge_list, neighbor_sum
from pyg_spectral.ops.segment import segment_max
from pyg_spectral.spectral.fourier import check_graphs_apart
from pyg_spectral.spectral.laplacian import laplacian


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
    """
    if order < 0:
        raise ValueError(f"'order' must not be negative, got {order}")
    samples = max(1024, 8 * order)
    angles = (torch.arange(samples, dtype=torch.float64) + 0.5) * torch.pi / samples
    bound = torch.as_tensor(lambda_max, dtype=torch.float64)[..., None]
    gains = response(bound * (angles.cos() + 1) / 2).double()
    degrees = torch.arange(order + 1, dtype=torch.float64)
    spectrum = torch.fft.rfft(torch.cat([gains, gains.flip(-1)], dim=-1))[..., : order + 1]
    coefficients = (spectrum * torch.exp(-0.5j * torch.pi * degrees / samples)).real / samples
    coefficients = coefficients * torch.where(degrees == 0, 0.5, 1.0)
    if damped:
        step = torch.tensor(torch.pi / (order + 2), dtype=torch.float64)
        taper = (order + 2 - degrees) * (degrees * step).cos() + (degrees * step).sin() / step.tan()
        coefficients = coefficients * taper / (order + 2)
    return coefficients


@torch.compiler.disable
def chebyshev_filter(
    x: Tensor,
    edge_index: Any,
    response: Callable[[Tensor], Tensor] | Tensor | Sequence[float],
    order: int = 30,
    edge_weight: Tensor | None = None,
    batch: Tensor | None = None,
    normalization: str | None = None,
    lambda_max: float | None = None,
    damped: bool = False,
) -> Tensor:
    r"""Filters a signal by a polynomial of its graph's :func:`laplacian`, in linear time.

    .. math::
        g(\mathbf{L}) \mathbf{X} \approx \sum_{k=0}^{K} c_k
        T_k(2 \mathbf{L} / \lambda_{max} - \mathbf{I}) \mathbf{X}

    Args:
        x (Tensor): The signal :math:`(N, F)`.
        edge_index (Tensor or SparseTensor): The graph, in any of PyG's forms.
        response (Callable or Tensor): Maps a tensor of frequencies to their gains; or the
            coefficients :math:`c_k` themselves, which may be learned.
        order (int): The degree :math:`K` that approximates a callable. (default: :obj:`30`)
        edge_weight (Tensor, optional): Weights that are not negative. (default: :obj:`None`)
        batch (Tensor, optional): Each node's graph, sorted. (default: :obj:`None`)
        normalization (str, optional): :obj:`None` or :obj:`"sym"`. (default: :obj:`None`)
        lambda_max (float, optional): A bound on the frequencies. By default 2 for :obj:`"sym"`,
            and otherwise twice each graph's own largest degree.
        damped (bool): See :func:`chebyshev_coefficients`. (default: :obj:`False`)
    """
    if x.dim() != 2:
        raise ValueError(f"'x' must have shape [nodes, channels], got {list(x.shape)}")
    nodes, x = x.size(0), precise(x)
    if nodes == 0:
        return x
    ptr = batch_to_ptr(batch, x).cpu()
    check_graphs_apart(edge_list(edge_index, nodes), batch)
    entries, values = laplacian(edge_index, nodes, edge_weight, normalization)
    graph_of = ptr_to_batch(ptr, nodes)
    if lambda_max is None and normalization is None:
        degrees = values.new_zeros(nodes).index_add(0, entries[1], values.clamp(min=0))
        bounds = 2 * segment_max(degrees[:, None], ptr)[:, 0]
        bounds = torch.where(bounds > 0, bounds, 2)
    elif lambda_max is None or lambda_max > 0:
        bounds = values.new_full((ptr.numel() - 1,), lambda_max or 2)
    else:
        raise ValueError(f"'lambda_max' must be positive, got {lambda_max}")

    if callable(response):
        coefficients = chebyshev_coefficients(response, order, bounds, damped).to(x)
    else:
        coefficients = torch.as_tensor(response, dtype=x.dtype).to(x.device)
        if coefficients.dim() != 1 or coefficients.numel() == 0:
            raise ValueError(
                f"Expected a vector of coefficients, got shape {list(coefficients.shape)}"
            )
        coefficients = coefficients.expand(len(bounds), -1)
    graph = Neighborhoods.of_edges(entries.to(x.device), nodes)
    weight = (2 * values / bounds[graph_of[entries[1]]]).to(x)
    terms = chebyshev_terms(
        x, lambda t: neighbor_sum(t, graph, weight) - t, coefficients.size(1) - 1
    )
    out, graph_of = torch.zeros_like(x), graph_of.to(x.device)
    for coefficient, term in zip(coefficients.unbind(1), terms, strict=True):
        out = out.addcmul(coefficient.index_select(0, graph_of)[:, None], term)
    return out
