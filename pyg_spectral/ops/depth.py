"""Back-projection of depth maps."""

from typing import NamedTuple

import torch
from torch import Tensor


class Intrinsics(NamedTuple):
    """A pinhole camera's focal lengths and principal point, in pixels.

    Example:
        >>> from pyg_spectral.ops import Intrinsics
        >>> Intrinsics(525.0, 525.0, 319.5, 239.5).cx
        319.5
    """

    fx: float
    fy: float
    cx: float
    cy: float


def depth_to_points(
    depth: Tensor, intrinsics: tuple[float, float, float, float], scale: float = 1.0
) -> tuple[Tensor, Tensor]:
    r"""Turns depth maps into points, with x right, y down and z away from the camera.

    Args:
        depth (Tensor): Depth maps :math:`(*, H, W)`. Zero, negative and non-finite
            pixels are holes.
        intrinsics (tuple): :obj:`(fx, fy, cx, cy)` in pixels.
        scale (float): The length of one depth unit. (default: :obj:`1.0`)

    Returns:
        The float64 points :math:`(N, 3)` in pixel order, and the mask :math:`(*, H, W)` of
        the pixels that gave one. On Apple's GPUs, which have no float64, the points are float32.

    Example:
        >>> import torch
        >>> from pyg_spectral.ops import depth_to_points
        >>> points, valid = depth_to_points(torch.tensor([[0.0, 2.0]]), (4, 4, 0, 0))
        >>> points.tolist(), valid.tolist()
        ([[0.5, 0.0, 2.0]], [[False, True]])
    """
    fx, fy, cx, cy = intrinsics
    if depth.dim() < 2:
        raise ValueError(f"'depth' must have shape [..., height, width], got {list(depth.shape)}")
    if not (fx > 0 and fy > 0 and scale > 0):
        raise ValueError(f"Focal lengths and depth scale must be positive, got {fx}, {fy}, {scale}")
    dtype = torch.float32 if depth.is_mps else torch.float64
    depth = depth if depth.is_floating_point() else depth.to(dtype)
    valid = (depth > 0) & (depth < torch.inf)
    pixel = valid.nonzero(as_tuple=True)
    z = depth[pixel].to(dtype) * scale
    row, column = pixel[-2].to(dtype), pixel[-1].to(dtype)
    return torch.stack([(column - cx) * z / fx, (row - cy) * z / fy, z], dim=1), valid
