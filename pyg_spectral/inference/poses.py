"""Finding the pose in which a model knows a shape."""

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.inference.pipeline import Pipeline
from pyg_spectral.transforms import AlignSides

# Another pose must be this much surer than the one in which the shape came.
_MARGIN = 0.05


def poses(pipeline: Pipeline, data: Data, up: str | None) -> list[Data]:
    """The prepared shape with each likely axis up, as it stands and with its sides aligned."""
    found, align = [], AlignSides()
    for axis in [up] if up else dict.fromkeys([pipeline.steps.up, "y", "z"]):
        found.append(upright := pipeline.prepare(axis)(data))
        if (aligned := align(upright)).pos is not upright.pos:
            found.append(aligned)
    return found


def likeliest(results: list[Tensor]) -> Tensor:
    first, *others = results
    best = max(others, key=lambda result: float(result.max()), default=None)
    return best if best is not None and best.max() > first.max() + _MARGIN else first
