"""Finding the pose in which a model knows a shape."""

from copy import copy

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.transforms import AlignSides
from pyg_spectral.transforms.geometry import about, turn

# Where the caller has named the axis, another pose must be this much surer than the first.
_MARGIN = 0.05
_SLABS, _SQUARER = 24, 1.25


def _squareness(data: Data) -> float:
    """How much the points crowd into planes across the axes."""
    pos = data.pos.numpy().astype(np.float64)
    pos -= pos.mean(axis=0)
    slabs = (pos * (_SLABS / (np.linalg.norm(pos, axis=1).max() or 1)) + _SLABS).astype(int)
    return sum(float(np.square(np.bincount(axis) / len(axis)).sum()) for axis in slabs.T)


def poses(pipeline: Pipeline, data: Data, up: str | None) -> list[Data]:
    """The prepared shape with each likely axis up, as it stands and with its sides aligned."""
    found, align = [], AlignSides()
    for axis in [up] if up else dict.fromkeys([pipeline.steps.up, "y", "z"]):
        found.append(upright := pipeline.prepare(axis)(data))
        if (aligned := align(upright)).pos is upright.pos:
            continue
        if _squareness(aligned) > _SQUARER * _squareness(upright):
            # It was turned about this axis, so with any other one up it would lean.
            return [aligned, turn(copy(aligned), about(1, 90)), upright]
        found.append(aligned)
    return found


def likeliest(results: list[Tensor], up: str | None) -> Tensor:
    if len(results) == 1:
        return results[0]
    sureness = torch.stack(results).amax(dim=1)
    sureness[0] += _MARGIN if up else 0
    return results[int(sureness.argmax())]
