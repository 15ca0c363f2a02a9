"""From a sample as it was stored to a plain cloud that does not depend on how."""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.meshes import sample_mesh
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.transforms.attributes import keep_points
from pyg_spectral.transforms.augmentation import check_between
from pyg_spectral.transforms.base import PointTransform
from pyg_spectral.transforms.features import feature
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.sampling import subsample


@dataclass(eq=False)
class SampleSurface(PointTransform):
    r"""Replaces a mesh by points spread over its area. A cloud stays as it is.

    Unlike PyG's :obj:`SamplePoints`, it keeps colours, features and labels, and is seeded.

    Args:
        num_points (int): The number of points, for each frame of a video.
        seed (int): The same seed gives the same points. (default: :obj:`0`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import SampleSurface
        >>> triangle = Data(pos=torch.eye(3), face=torch.tensor([[0], [1], [2]]))
        >>> SampleSurface(100)(triangle).pos.shape
        torch.Size([100, 3])
    """

    num_points: int
    seed: int = 0

    def __post_init__(self) -> None:
        check_counts(num_points=self.num_points)

    def transform(self, data: Data) -> Data:
        positions(data)
        if (face := data.get("face")) is None or not face.numel():
            return data
        sampled = sample_mesh(data, self.num_points, self.seed)
        for key in {"up", "category"}.intersection(data.keys()):
            sampled[key] = data[key]
        return sampled


@dataclass(eq=False)
class CanonicalOrder(PointTransform):
    r"""Reorders the points so that their first order no longer matters.

    Frames come earliest first, and any prefix of a frame is an even sample of it. :obj:`n_id`
    holds each point's row in the input. Edges and faces are dropped.

    Args:
        features (tuple[str, ...]): The attributes that tell coincident points apart.
            (default: :obj:`()`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import CanonicalOrder
        >>> pos, order = torch.rand(50, 3), CanonicalOrder()
        >>> order(Data(pos=pos)).pos.equal(order(Data(pos=pos.flip(0))).pos)
        True
    """

    features: tuple[str, ...] = ()

    def transform(self, data: Data) -> Data:
        pos, columns = positions(data), [feature(data, name) for name in self.features]
        x = torch.cat(columns, dim=1) if columns else None
        order = canonical_frames(pos, None, x, data.get("time")).order
        data = keep_points(data, order)
        data.n_id = order
        return data


@dataclass(eq=False)
class RemoveStrays(PointTransform):
    r"""Removes the few points that lie far outside an object, and would shrink it when scaled.

    Going outwards from the median point, the first gap among the outermost points ends the object.

    Args:
        share (float): The largest share of the points to remove. (default: :obj:`0.02`)
        gap (float): The least gap, as a share of the distance before it. (default: :obj:`0.3`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import RemoveStrays
        >>> pos = torch.cat([torch.rand(500, 3), torch.tensor([[9.0, 9, 9]])])
        >>> len(RemoveStrays()(Data(pos=pos)).pos)
        500
    """

    share: float = 0.02
    gap: float = 0.3

    def __post_init__(self) -> None:
        check_between(0, 0.5, share=self.share)
        check_between(0, torch.inf, gap=self.gap)

    def transform(self, data: Data) -> Data:
        axes = np.ascontiguousarray(positions(data).numpy(force=True).T)
        if not (count := int(self.share * (size := axes.shape[1]))):
            return data
        offsets = axes - np.partition(axes, size // 2)[:, size // 2, None]
        distances = np.sqrt(np.square(offsets, dtype=np.float64).sum(axis=0))
        outer = np.sort(np.partition(distances, -count - 1)[-count - 1 :])
        limits = outer[:-1][(outer[1:] > (1 + self.gap) * outer[:-1]) & (outer[:-1] > 0)]
        if len(limits) == 0:
            return data
        return subsample(data, torch.from_numpy(np.flatnonzero(distances <= limits[0])))
