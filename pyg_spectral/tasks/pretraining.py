"""Rebuilding masked patches, which needs no labels."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch_geometric.data import Batch, Data

from pyg_spectral.tasks.base import Task


def chamfer_distance(a: Tensor, b: Tensor) -> Tensor:
    """Both directions' mean squared distance to the nearest point, for ``[*, points, 3]``."""
    squares = (a.float()[..., :, None, :] - b.float()[..., None, :, :]).square().sum(dim=-1)
    return squares.min(dim=-1).values.mean(dim=-1) + squares.min(dim=-2).values.mean(dim=-1)


class Pretraining(Task):
    r"""The model gives predicted and true patches, which the Chamfer distance compares.

    Each has the shape :math:`(\textrm{samples}, \textrm{patches}, \textrm{points}, 3)`.

    Example:
        >>> import torch
        >>> from pyg_spectral.tasks import Pretraining
        >>> Pretraining().loss((torch.zeros(1, 1, 4, 3), torch.ones(1, 1, 4, 3)), None)
        tensor(6.)
    """

    name = "pretraining"
    lower_is_better = True

    def loss(self, output: Any, batch: Batch) -> Tensor:
        return chamfer_distance(*output).mean()

    def split(self, output: Any, batch: Batch) -> Sequence[Tensor]:
        is_pair = isinstance(output, tuple | list)
        return super().split(chamfer_distance(*output).mean(dim=1) if is_pair else None, batch)

    def measure(self, result: Tensor, data: Data) -> dict[str, float]:
        return {"chamfer": float(result)}

    def describe(self, result: Tensor, top: int) -> dict[str, Any]:
        return {"label": None, "chamfer": float(result)}
