"""Depth maps to clouds and videos."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops import depth_to_points
from pyg_spectral.transforms.attributes import drop_spectra
from pyg_spectral.transforms.base import PointTransform


@dataclass(eq=False)
class DepthToPoints(PointTransform):
    r"""Replaces :obj:`depth` :math:`(H, W)` by a cloud, or :math:`(T, H, W)` by a video.

    :obj:`pos` is float32, with x right, y down and z away from the camera. Zero, negative and
    non-finite pixels give no point, and :obj:`valid` marks the others in pixel order. Tensors
    whose shape starts with that of :obj:`depth`, such as colours or labels, follow their pixels.

    Args:
        intrinsics (tuple): :obj:`(fx, fy, cx, cy)` in pixels.
        scale (float): The length of one depth unit. (default: :obj:`1.0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import DepthToPoints
        >>> DepthToPoints((4, 4, 0, 0))(Data(depth=torch.tensor([[0.0, 2.0]]))).pos
        tensor([[0.5000, 0.0000, 2.0000]])
    """

    intrinsics: tuple[float, float, float, float]
    scale: float = 1.0

    def __post_init__(self) -> None:
        if len(self.intrinsics) != 4:
            raise ValueError(f"'intrinsics' must be (fx, fy, cx, cy), got {self.intrinsics}")
        fx, fy, cx, cy = map(float, self.intrinsics)
        self.intrinsics = fx, fy, cx, cy

    def transform(self, data: Data) -> Data:
        depth = data.pop("depth", None)
        if not isinstance(depth, Tensor) or depth.dim() not in (2, 3):
            found = list(depth.shape) if isinstance(depth, Tensor) else type(depth).__name__
            raise ValueError(f"'depth' must be a tensor [H, W] or [T, H, W], got {found}")
        # The points are found in float64, which only the CPU is sure to have.
        pos, valid = depth_to_points(depth.cpu(), self.intrinsics, self.scale)
        pos, valid = pos.float().to(depth.device), valid.to(depth.device)
        drop_spectra(data)
        for key, value in data.to_dict().items():
            if isinstance(value, Tensor) and value.shape[: depth.dim()] == depth.shape:
                data[key] = value[valid]
        data.pos, data.valid = pos, valid.flatten()
        if depth.dim() == 3:
            data.time = torch.repeat_interleave(valid.sum(dim=(1, 2)))
        if "num_nodes" in data:
            data.num_nodes = len(pos)
        return data
