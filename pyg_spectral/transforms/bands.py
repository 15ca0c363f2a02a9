"""STS-Mixer's frequency bands as an attribute."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.order import invert
from pyg_spectral.spectral.bands import band_split, check_cuts
from pyg_spectral.transforms.attributes import BANDS
from pyg_spectral.transforms.base import frames_as_batch, frames_of
from pyg_spectral.transforms.stored import StoredSpectrum


@dataclass(eq=False)
class GFTBandSplit(StoredSpectrum):
    r"""Sets :obj:`pos_bands` :math:`(N, \textrm{len(cuts)} + 1, D)` to each frame's
    :func:`~pyg_spectral.spectral.band_split`. The bands sum to :obj:`pos`.

    Bands of the same settings that still belong to :obj:`pos` are kept, so this is cheap to
    repeat after an augmentation that may not have moved the points.

    Args:
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        cuts (Sequence[int]): The first frequency of each band after the lowest.
            (default: :obj:`(6, 10)`)
    """

    k: int = 10
    cuts: Sequence[int] = (6, 10)

    keys = BANDS

    def __post_init__(self) -> None:
        check_counts(k=self.k)
        self.cuts = check_cuts(self.cuts)

    def compute(self, data: Data) -> Sequence[Tensor]:
        frames = frames_of(data)
        bands = band_split(data.pos[frames.order], frames_as_batch(frames), self.k, self.cuts)
        return [bands[invert(frames.order)]]
