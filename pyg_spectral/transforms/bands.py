"""STS-Mixer's frequency bands as an attribute."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.ops.batching import check_points
from pyg_spectral.spectral.bands import bands_of, check_cuts
from pyg_spectral.transforms.attributes import BANDS
from pyg_spectral.transforms.stored import StoredSpectrum


@dataclass(eq=False)
class GFTBandSplit(StoredSpectrum):
    r"""Sets :obj:`pos_bands` :math:`(N, \textrm{len(cuts)} + 1, D)` to each frame's
    :func:`~pyg_spectral.spectral.band_split`. The bands sum to :obj:`pos`. A graph without
    :obj:`pos` gets the bands of :obj:`x`, as :obj:`x_bands`.

    Bands of the same settings that still belong to :obj:`pos` are kept, so this is cheap to
    repeat after an augmentation that may not have moved the points.

    Args:
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        cuts (Sequence[int]): The first frequency of each band after the lowest.
            (default: :obj:`(6, 10)`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"knn"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import GFTBandSplit
        >>> GFTBandSplit()(Data(pos=torch.rand(50, 3))).pos_bands.shape
        torch.Size([50, 3, 3])
    """

    k: int = 10
    cuts: Sequence[int] = (6, 10)
    graph: str = "knn"

    keys = BANDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cuts = check_cuts(self.cuts)

    def compute(self, data: Data) -> Sequence[Tensor]:
        return [bands_of(self.graph_of(data), check_points(data.pos), self.cuts)]

    def transform(self, data: Data) -> Data:
        if self.signal_name(data) == "x":
            data.x_bands = bands_of(self.graph_of(data), self.signal(data, "x"), self.cuts)
            return data
        return super().transform(data)
