"""The size of a grid's cells for a set of scans, and the densities that they span."""

import math
from io import BytesIO
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.inference.blocks import Blocks
from pyg_spectral.inference.settings import Preprocessing
from pyg_spectral.ops.grid import make_grid
from pyg_spectral.training.samples import Samples
from pyg_spectral.transforms import ToMetres, TurnUpright
from pyg_spectral.transforms.views import rows_by_frame, view_of

_POINTS_IN_A_CELL = 3.0
_PATCH, _HALVINGS = 50_000, 12


def _cell_size(pos: Tensor, rng: np.random.Generator) -> float:
    """Found by bisection, on the points around a random one."""
    pos = pos - pos[rng.integers(len(pos))]
    pos = pos[pos.norm(dim=1).topk(min(_PATCH, len(pos)), largest=False).indices]
    high = float(pos.abs().max()) or 1.0
    low = high * 1e-5
    for _ in range(_HALVINGS):
        size = math.sqrt(low * high)
        is_large = len(pos) > _POINTS_IN_A_CELL * len(make_grid(pos, size).cells)
        low, high = (low, size) if is_large else (size, high)
    return high


def fit_cells(samples: Samples, steps: Preprocessing, up: str, most: int) -> dict[str, Any]:
    """The settings ``cell_size`` and ``spacing``, from at most so many samples."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(samples))[:most].tolist()

    def scan(index: int) -> Data:
        """Of a video, the model sees one frame at a time."""
        data = TurnUpright(up)(ToMetres()(samples[index]) if steps.metres else samples[index])
        return view_of(data, max(rows_by_frame(data), key=len)) if "time" in data else data

    if (size := steps.cell_size) == "auto":
        size = float(f"{np.median([_cell_size(scan(i).pos, rng) for i in chosen]):.2g}")
    spacings: list[float] = []
    for index in range(len(samples)):  # All, or a scan that was trained on might be refused.
        (blocks := Blocks(BytesIO(), float(size or 1), steps.tile_cells)).add(scan(index))
        spacings += filter(None, [blocks.typical()[1]])
    measured = (min(spacings), max(spacings)) if spacings else None
    return {"cell_size": size, "spacing": steps.spacing or measured}
