"""Sampling, grid pooling, neighbour search and the selective scan, over ragged batches."""

from pyg_spectral.ops.depth import Intrinsics, depth_to_points
from pyg_spectral.ops.dispatch import use_reference
from pyg_spectral.ops.grid import Grid, grid_pool
from pyg_spectral.ops.neighbors import knn, knn_graph, knn_interpolate, radius, radius_graph
from pyg_spectral.ops.order import canonical_order
from pyg_spectral.ops.sampling import fps
from pyg_spectral.ops.scan import selective_scan

__all__ = [
    "Grid",
    "Intrinsics",
    "canonical_order",
    "depth_to_points",
    "fps",
    "grid_pool",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "radius",
    "radius_graph",
    "selective_scan",
    "use_reference",
]
