"""Moving and turning a sample's points, for the transforms that do."""

import math
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import as_points, check_points
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.transforms.attributes import drop_spectra


def positions(data: Data) -> Tensor:
    return _checked(data)[0]


def _checked(data: Data) -> tuple[Tensor, Any]:
    """Each transform of each sample asks, so NumPy answers for finite coordinates."""
    pos = as_points(data.pos, dimensions=3)
    values = _workable(pos)
    if isinstance(values, Tensor) or not np.isfinite(values).all():
        check_points(pos)
    return pos, values


def about(axis: int, degrees: float) -> ndarray:
    """The rotation about a coordinate axis."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    a, b, matrix = (axis + 1) % 3, (axis + 2) % 3, np.eye(3)
    matrix[a, a], matrix[a, b], matrix[b, a], matrix[b, b] = cosine, -sine, sine, cosine
    return matrix


def _workable(values: Tensor) -> Any:
    return values.numpy() if values.is_cpu and not values.requires_grad else values


def coordinates(data: Data) -> Any:
    """:func:`positions` in NumPy, which is quicker on three columns, unless torch is needed."""
    return _checked(data)[1]


def like(pos: Any, values: ndarray) -> Any:
    return torch.from_numpy(values).to(pos) if isinstance(pos, Tensor) else values.astype(pos.dtype)


def product(pos: Any, matrix: ndarray) -> Any:
    if not isinstance(pos, Tensor):
        return pos @ like(pos, matrix)
    return (pos[:, :, None] * like(pos, matrix)).sum(dim=1)  # Neither autocast nor TF32 rounds it.


def move(data: Data, pos: Tensor | ndarray) -> Data:
    """Sets new coordinates, and drops what was true only of the old ones."""
    drop_spectra(data)
    del data["origin"]
    data["pos"] = pos if isinstance(pos, Tensor) else torch.from_numpy(pos)
    return data


def turn(data: Data, rotation: ndarray) -> Data:
    pos = coordinates(data)
    if (normal := data.get("normal")) is not None:
        data.normal = torch.as_tensor(product(_workable(precise(normal)), rotation.T))
    return move(data, product(pos, rotation.T))
