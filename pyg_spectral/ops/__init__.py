"""Operators."""

from pyg_spectral.ops.depth import Intrinsics, depth_to_points

__all__ = ["Intrinsics", "depth_to_points"]
