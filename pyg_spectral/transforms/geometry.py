"""Moving and turning a sample's points, for the transforms that do."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import check_points
from pyg_spectral.transforms.attributes import drop_spectra


def positions(data: Data) -> Tensor:
    return check_points(data.get("pos"), dimensions=3)


def about(axis: int, degrees: float) -> ndarray:
    """The rotation about a coordinate axis."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    a, b, matrix = (axis + 1) % 3, (axis + 2) % 3, np.eye(3)
    matrix[a, a], matrix[a, b], matrix[b, a], matrix[b, b] = cosine, -sine, sine, cosine
    return matrix


def move(data: Data, pos: Tensor) -> Data:
    """Sets new coordinates, and drops what was true only of the old ones."""
    drop_spectra(data)
    del data.origin
    data.pos = pos
    return data


def turn(data: Data, rotation: ndarray) -> Data:
    pos, matrix = positions(data), torch.from_numpy(rotation.T)
    with torch.autocast(pos.device.type, enabled=False):
        if (normal := data.get("normal")) is not None:
            data.normal = normal @ matrix.to(normal)
        return move(data, pos @ matrix.to(pos))
