"""Which attributes follow the points, and which go stale when the points change."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

BANDS = "pos_bands", "pos_bands_digest"
BASIS = "eigenvectors", "eigenvalues", "eigenmask", "eigen_digest"
MASS = "point_mass"  # Beside the basis of a surface.
PER_FRAME = *BANDS[1:], *BASIS[1:]

_PER_POINT = (
    "pos",
    "x",
    "normal",
    "rgb",
    "time",
    "extent",
    "phase",
    "n_id",
    BANDS[0],
    BASIS[0],
    MASS,
)
_NEVER_PER_POINT = "origin", "unit", "category", "intrinsics", "valid", "progress", *PER_FRAME
_NUMPY_TYPES = torch.float32, torch.float64, torch.long


def _is_edge_attribute(key: str) -> bool:
    return key.startswith(("edge_", "adj_")) or key == "adj"


def _links_points(key: str, value: Any) -> bool:
    is_index_table = "index" in key and getattr(value, "ndim", 0) > 1
    return _is_edge_attribute(key) or key.partition("_")[0] == "face" or is_index_table


def is_per_point(key: str, value: Any, points: int) -> bool:
    if key in _NEVER_PER_POINT or _links_points(key, value):
        return False
    rows = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())[:1]
    # Beside a single point, a class label has the same length as a point's attribute.
    return rows == (points,) and (points != 1 or key in _PER_POINT)


def take(value: Tensor | np.ndarray | list, rows: Tensor) -> Tensor | np.ndarray | list:
    if isinstance(value, list):
        return [value[row] for row in rows.tolist()]
    if not isinstance(value, Tensor):
        return value[rows.cpu().numpy()]
    is_plain = value.is_cpu and not value.requires_grad and value.dtype in _NUMPY_TYPES
    if is_plain and rows.is_cpu and rows.dtype == torch.long and value.layout == torch.strided:
        return torch.from_numpy(value.numpy().take(rows.numpy(), axis=0))  # Quicker on short rows.
    return value[rows.to(value.device)]


def drop_edges(data: Data) -> None:
    for key in filter(_is_edge_attribute, data.keys()):
        del data[key]


def drop_spectra(data: Data) -> None:
    present = data.to_dict()
    for keys in BANDS, (*BASIS, MASS):
        for key in keys if keys[0] in present else ():
            del data[key]


def keep_points(data: Data, rows: Tensor) -> Data:
    """Keeps these rows of each per-point attribute, and drops what names the old rows."""
    points = data.pos.size(0)
    for key, value in data.to_dict().items():
        if is_per_point(key, value, points):
            data[key] = take(value, rows)
        elif key == "valid" or _links_points(key, value):
            del data[key]
    if data.get("num_nodes") is not None:
        data.num_nodes = len(rows)
    return data
