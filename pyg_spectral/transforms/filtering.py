"""Keeping or rejecting a range of graph frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.ops.batching import check_points
from pyg_spectral.ops.order import invert
from pyg_spectral.spectral import band_split, chebyshev_filter, point_graph
from pyg_spectral.transforms.attributes import drop_spectra
from pyg_spectral.transforms.bands import GFTBandSplit
from pyg_spectral.transforms.base import PointTransform, frames_as_batch, frames_of

# Which of the bands between the cutoffs pass.
_PASSES = {
    "lowpass": [True, False],
    "highpass": [False, True],
    "bandpass": [False, True, False],
    "bandreject": [True, False, True],
}


def _lowpass(x: Tensor, edges: Tensor, batch: Tensor, cutoff: float, order: int) -> Tensor:
    def response(frequencies: Tensor) -> Tensor:
        return frequencies <= frequencies.amin(dim=-1, keepdim=True).clamp(min=cutoff)

    # Dividing by the gain of a constant keeps a cloud from shrinking towards the origin.
    x = torch.cat([x, torch.ones_like(x[:, :1])], dim=1)
    x = chebyshev_filter(x, edges, response, order, batch=batch, damped=True)
    return x[:, :-1] / x[:, -1:]


@dataclass(eq=False)
class SpectralFilter(PointTransform):
    r"""Filters an attribute by the frequencies of each frame's
    :func:`~pyg_spectral.spectral.point_graph`.

    Without an :obj:`order` the filter is exact, and a cutoff is a frequency's index, as in
    :func:`~pyg_spectral.spectral.band_split`. With one it is a damped Chebyshev polynomial, which
    takes linear time, and a cutoff is an eigenvalue of :math:`\mathbf{D} - \mathbf{W}`; these lie
    between 0 and about :math:`2k`. Filtering :obj:`pos` drops stored bands and bases.

    Args:
        kind (str): :obj:`"lowpass"`, :obj:`"highpass"`, :obj:`"bandpass"` or :obj:`"bandreject"`.
        cutoff (float or (float, float)): Where the upper band starts; for the last two kinds,
            where the middle band starts and ends.
        attr (str): The attribute :math:`(N, F)` to replace. (default: :obj:`"pos"`)
        k (int): Neighbours of each point, itself included. (default: :obj:`10`)
        order (int, optional): The polynomial's degree. (default: :obj:`None`)
    """

    kind: str
    cutoff: float | Sequence[float]
    attr: str = "pos"
    k: int = 10
    order: int | None = None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, tuple(_PASSES))
        cuts = tuple(self.cutoff) if isinstance(self.cutoff, Sequence) else (self.cutoff,)
        count = len(_PASSES[self.kind]) - 1
        if len(cuts) != count or not all(a < b for a, b in pairwise((0, *cuts, torch.inf))):
            wanted = "one positive cutoff" if count == 1 else "two positive, rising cutoffs"
            raise ValueError(f"A {self.kind} filter takes {wanted}, got {self.cutoff!r}")
        check_counts(k=self.k)
        if self.order is not None:
            check_counts(order=self.order)
        elif any(cut % 1 for cut in cuts):
            raise ValueError(
                f"An exact filter cuts at whole frequency indices, got {self.cutoff!r}. "
                "Give an 'order' to cut at a frequency's value."
            )
        self._cuts = cuts
        self.cutoff = cuts[0] if count == 1 else cuts

    def _exact_bands(self, data: Data, signal: Tensor) -> Tensor:
        cuts = [int(cut) for cut in self._cuts]
        if self.attr == "pos":
            return GFTBandSplit(self.k, cuts)(data).pos_bands
        return band_split(data.pos, None, self.k, cuts, data.get("time"), signal)

    def _polynomial_bands(self, data: Data, signal: Tensor, order: int) -> Tensor:
        frames = frames_of(data)
        batch, x = frames_as_batch(frames), signal[frames.order].double()
        edges = point_graph(data.pos[frames.order], batch, self.k)
        below = [_lowpass(x, edges, batch, cut, order) for cut in self._cuts]
        bands = torch.stack([torch.zeros_like(x), *below, x], dim=1).diff(dim=1)
        return bands[invert(frames.order)]

    def transform(self, data: Data) -> Data:
        points, signal = len(check_points(data.pos)), check_points(data.get(self.attr), self.attr)
        if len(signal) != points:
            raise ValueError(f"'{self.attr}' has {len(signal)} rows and 'pos' has {points}")
        if points == 0:
            return data
        if self.order is None:
            bands = self._exact_bands(data, signal)
        else:
            bands = self._polynomial_bands(data, signal, self.order)
        data[self.attr] = bands[:, _PASSES[self.kind]].sum(dim=1).to(signal.dtype)
        if self.attr == "pos":
            drop_spectra(data)
        return data
