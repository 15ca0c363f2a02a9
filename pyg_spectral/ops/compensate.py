"""The kernel behind :class:`~pyg_spectral.nn.GSCConv`, whose ``message`` is its reference."""

from pyg_spectral.ops.cpu import compensate as cpu
from pyg_spectral.ops.cpu.compensate import MEAN_SQUARE_FLOOR, STD_EPSILON
from pyg_spectral.ops.dispatch import register_differentiable

__all__ = ["MEAN_SQUARE_FLOOR", "STD_EPSILON", "compensate_and_pool"]

compensate_and_pool = register_differentiable(
    "compensate_and_pool",
    cpu.pool,
    cpu.pool_backward,
    lambda x, *rest: [x.new_empty(x.size(0), 2 * x.size(1)), x.new_empty(x.size(0))],
    differentiable=3,
)
