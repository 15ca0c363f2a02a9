"""An operator with a Laplacian's eigenvectors whose range no small triangle can stretch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from pyg_spectral.ops.capture import untransformed
from pyg_spectral.ops.cpu.simd import LANES
from pyg_spectral.ops.order import invert
from pyg_spectral.spectral.cholesky import Factor
from pyg_spectral.spectral.laplacian import divide_by_mass, laplacian_matrix
from pyg_spectral.spectral.polynomials import Response

_WORK_PER_ENTRY = 1e6


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, factor: Factor) -> Tensor:
        order, parts = torch.from_numpy(factor.order).long(), []
        for part in x.detach().index_select(0, order).split(LANES, dim=1):
            block = F.pad(part, (0, LANES - part.size(1))).contiguous()
            factor.solve(block.numpy())
            parts.append(block[:, : part.size(1)])
        return torch.cat(parts, dim=1).index_select(0, invert(order))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Solve.apply(grad, ctx.factor), None


@torch.no_grad()
def _where_they_change(responses: Sequence[Response], bounds: Tensor) -> Tensor:
    """For each graph, the frequency below which half of the responses' rise and fall lies."""
    frequencies = bounds[:, None] * torch.logspace(-16, 0, 257, dtype=torch.float64)
    steps = torch.stack([response(frequencies).double().diff().abs() for response in responses])
    change = steps.nan_to_num(0, 0).sum(dim=0).cumsum(dim=1)
    middle = (change <= change[:, -1:] / 2).sum(dim=1, keepdim=True)
    return frequencies.gather(1, middle)


def _factor(links: Tensor, weight: Tensor, mass: Tensor) -> Factor | None:
    adjacency = sparse.csr_array((weight.numpy(), links.numpy()), (len(mass), len(mass)))
    divide_by_mass(matrix := laplacian_matrix(adjacency, None), mass.numpy())
    return Factor.of(matrix, 1.0, _WORK_PER_ENTRY * (matrix.nnz + 1))


class Resolvent(NamedTuple):
    """Applies ``(I + Laplacian / shift)⁻¹``, turned and stretched so that it spans -1 to 1."""

    factor: Factor
    root_mass: Tensor
    shifts: Tensor
    spans: Tensor  # How far below 1 the inverse reaches in each graph.
    graph_of: Tensor

    @staticmethod
    def of(
        links: Tensor,
        weight: Tensor,
        mass: Tensor,
        graph_of: Tensor,
        bounds: Tensor,
        responses: Sequence[Response],
    ) -> "Resolvent | None":
        shifts = _where_they_change(responses, bounds)
        if (factor := untransformed(_factor, links, weight, mass * shifts[graph_of, 0])) is None:
            return None
        spans = bounds[:, None] / (bounds[:, None] + shifts)
        return Resolvent(factor, mass.sqrt()[:, None], shifts, spans, graph_of)

    def apply(self, x: Tensor) -> Tensor:
        smoothed = _Solve.apply(x * self.root_mass, self.factor) / self.root_mass
        return 2 * (x - smoothed) / self.spans[self.graph_of] - x

    def bent(self, response: Response) -> Response:
        """The response over this operator's range, given as 0 to 1."""
        return lambda t: response(self.shifts * t * self.spans / (1 - t * self.spans))
