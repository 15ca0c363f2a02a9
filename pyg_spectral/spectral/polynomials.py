"""Chebyshev polynomials: their recurrence, and the expansion of a response in them."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

MAX_ORDER = 4096
_DAMPED_ORDER = 30
# What the default settles for where a response is too rough for the signal's own precision.
_LOOSEST_TOLERANCE = 1e-3

Response = Callable[[Tensor], Tensor]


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
        # A response can be so steep at zero that every sample misses it.
        signs = (-1) ** torch.arange(2 * reach + 1)
        missed = response(0 * bounds[:, None]).double()[:, 0] - (coefficients * signs).sum(-1)
        tails = tails.clamp(min=missed.detach().abs().nan_to_num(0, 0)[:, None] / 2)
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


def expansion(
    response: Response | Tensor | Sequence[float],
    bounds: Tensor,
    order: int | None,
    damped: bool,
    tolerance: float | None,
    dtype: torch.dtype,
) -> Tensor:
    """Each graph's coefficients, for the arguments of :func:`chebyshev_filter`."""
    if not callable(response):
        coefficients = torch.as_tensor(response, dtype=dtype)
        if coefficients.dim() != 1 or coefficients.numel() == 0:
            raise ValueError(
                f"Expected a vector of coefficients, got shape {list(coefficients.shape)}"
            )
        return coefficients.expand(len(bounds), -1)
    if order is not None or damped:
        order = _DAMPED_ORDER if order is None else order
        return chebyshev_coefficients(response, order, bounds, damped)
    finest = 1e-11 if dtype == torch.float64 else 1e-6
    limits = [tolerance] if tolerance else [finest, _LOOSEST_TOLERANCE]
    return _coefficients_within(response, bounds, limits)


def chebyshev_sums(
    x: Tensor, operator: Callable[[Tensor], Tensor], expansions: Sequence[Tensor], graph_of: Tensor
) -> list[Tensor]:
    """Applies several polynomials ``[graphs, terms]`` in one recurrence."""
    sums, expansions = [torch.zeros_like(x) for _ in expansions], [c.to(x) for c in expansions]
    order = max(coefficients.size(1) for coefficients in expansions) - 1
    for degree, term in enumerate(chebyshev_terms(x, operator, order)):
        for i, coefficients in enumerate(expansions):
            if degree < coefficients.size(1):
                factor = coefficients[:, degree].index_select(0, graph_of)
                sums[i] = sums[i].addcmul(factor[:, None], term)
    return sums
