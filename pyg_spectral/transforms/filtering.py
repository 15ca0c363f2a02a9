"""Keeping or rejecting a range of graph frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.spectral.bands import bands_of
from pyg_spectral.spectral.multiscale import polynomial_bands
from pyg_spectral.transforms.attributes import drop_spectra
from pyg_spectral.transforms.bands import GFTBandSplit
from pyg_spectral.transforms.spectral import SpectralTransform

# Which of the bands between the cutoffs pass.
_PASSES = {
    "lowpass": [True, False],
    "highpass": [False, True],
    "bandpass": [False, True, False],
    "bandreject": [True, False, True],
}


@dataclass(eq=False)
class SpectralFilter(SpectralTransform):
    r"""Filters an attribute by the frequencies of each frame's graph.

    Without an :obj:`order` the filter is exact, and a cutoff is a frequency's index, as in
    :func:`~pyg_spectral.spectral.band_split`. With one it is a damped Chebyshev polynomial, which
    takes linear time, and a cutoff is an eigenvalue: from 0 to about :math:`2k` on the neighbour
    graph, and in 1/length² on a surface. Filtering :obj:`pos` drops stored bands and bases.

    Args:
        kind (str): :obj:`"lowpass"`, :obj:`"highpass"`, :obj:`"bandpass"` or :obj:`"bandreject"`.
        cutoff (float or (float, float)): Where the upper band starts; for the last two kinds,
            where the middle band starts and ends.
        attr (str): The attribute :math:`(N, F)` to replace.
            (default: :obj:`"pos"`, or :obj:`x` in a graph without it)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        order (int, optional): The polynomial's degree. (default: :obj:`None`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"knn"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import SpectralFilter
        >>> cloud = Data(pos=torch.rand(50, 3))
        >>> centre = SpectralFilter("lowpass", 1)(cloud).pos  # Only the mean passes.
        >>> torch.allclose(centre, cloud.pos.mean(dim=0))
        True
    """

    kind: str
    cutoff: float | Sequence[float]
    attr: str = "pos"
    k: int = 10
    order: int | None = None
    graph: str = "knn"

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, tuple(_PASSES))
        cuts = tuple(self.cutoff) if isinstance(self.cutoff, Sequence) else (self.cutoff,)
        count = len(_PASSES[self.kind]) - 1
        if len(cuts) != count or not all(a < b for a, b in pairwise((0, *cuts, torch.inf))):
            wanted = "one positive cutoff" if count == 1 else "two positive, rising cutoffs"
            raise ValueError(f"A {self.kind} filter takes {wanted}, got {self.cutoff!r}")
        super().__post_init__()
        if self.order is not None:
            check_counts(order=self.order)
        elif any(cut % 1 for cut in cuts):
            raise ValueError(
                f"An exact filter cuts at whole frequency indices, got {self.cutoff!r}. "
                "Give an 'order' to cut at a frequency's value."
            )
        self._cuts = cuts
        self.cutoff = cuts[0] if count == 1 else cuts

    def _bands(self, data: Data, signal: Tensor) -> Tensor:
        if self.order is not None:
            return polynomial_bands(self.graph_of(data, signal), signal, self._cuts, self.order)
        cuts = [int(cut) for cut in self._cuts]
        if self.attr == "pos" and data.pos is not None:
            return GFTBandSplit(self.k, cuts, self.graph)(data).pos_bands
        return bands_of(self.graph_of(data, signal), signal, cuts)

    def transform(self, data: Data) -> Data:
        name = self.signal_name(data, self.attr)
        if len(signal := self.signal(data, name)) == 0:
            return data
        data[name] = self._bands(data, signal)[:, torch.tensor(_PASSES[self.kind])].sum(dim=1)
        if name == "pos":
            drop_spectra(data)
        return data
