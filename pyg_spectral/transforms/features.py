"""Choosing a model's input features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import check_points
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.geometry import positions

_MEANINGS = {"x": "intensities or other features (x)", "rgb": "colours", "normal": "normals"}


def feature(data: Data, name: str) -> Tensor:
    """A per-point attribute as finite float32 columns."""
    if not isinstance(values := data.get(name), Tensor):
        meaning = _MEANINGS.get(name, repr(name))
        raise ValueError(f"the model needs {meaning}, and the sample has none")
    if len(values) != len(data.pos):
        raise ValueError(f"'{name}' has {len(values)} rows for {len(data.pos)} points")
    return check_points(values.flatten(1) if values.dim() > 1 else values[:, None], name).float()


@dataclass(eq=False)
class SelectFeatures(PointTransform):
    r"""Joins per-point attributes into :obj:`x`, and standardises its columns.

    Args:
        names (Sequence[str]): The attributes, such as :obj:`["x", "rgb"]`. With none, :obj:`x` is
            removed.
        mean (Sequence[float], optional): Subtracted from each column.
        std (Sequence[float], optional): Divides each column. One with :obj:`0` is always zero.
        compress (bool): Take :math:`\operatorname{arsinh}` of the result, which keeps small values
            and tames a sensor's wild ones. (default: :obj:`False`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import SelectFeatures
        >>> data = Data(pos=torch.zeros(1, 3), x=torch.tensor([[30.0]]), rgb=torch.ones(1, 3))
        >>> SelectFeatures(["x", "rgb"], mean=[10, 0, 0, 0], std=[10, 1, 1, 1])(data).x
        tensor([[2., 1., 1., 1.]])
    """

    names: Sequence[str]
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.names, str):
            self.names = [self.names]

    def transform(self, data: Data) -> Data:
        positions(data)
        if not self.names:
            del data.x
            return data
        x = torch.cat([feature(data, name) for name in self.names], dim=1)
        for values in self.mean, self.std:
            if values is not None and len(values) != x.size(1):
                raise ValueError(f"the model takes {len(values)} features, not {x.size(1)}")
        x, device = x.cpu().double(), x.device
        if self.mean is not None:
            x = x - x.new_tensor(self.mean)
        if self.std is not None:
            x = x / x.new_tensor([spread or torch.inf for spread in self.std])
        data.x = (x.asinh() if self.compress else x).float().to(device)
        return data


@dataclass(eq=False)
class AddExtent(PointTransform):
    r"""Sets :obj:`extent`: each point's place in the sample's bounding box, from -0.5 to 0.5.

    Applied before a scene is cut, it tells a tile where in the room it lies.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddExtent
        >>> AddExtent()(Data(pos=torch.tensor([[0.0, 0, 0], [1, 1, 1], [4, 2, 1]]))).extent[1]
        tensor([-0.2500,  0.0000,  0.5000])
    """

    def transform(self, data: Data) -> Data:
        pos = positions(data)
        low, high = pos.aminmax(dim=0) if len(pos) else (0, pos.new_zeros(3))
        data.extent = ((pos - low) / (high - low).clamp(min=1e-30) - 0.5).float()
        return data
