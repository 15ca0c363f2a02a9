"""A signal's detail at several scales, without eigenvectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.spectral.multiscale import default_times, wavelet_bands
from pyg_spectral.transforms.signatures import check_times
from pyg_spectral.transforms.spectral import SpectralTransform


@dataclass(eq=False)
class AddWavelets(SpectralTransform):
    r"""Adds a bank of `spectral graph wavelets <https://arxiv.org/abs/0912.3848>`_ of an attribute:
    the differences between its diffusions for times :math:`t_1 < \dots < t_S`.

    .. math::
        e^{-t_S \mathbf{L}} \mathbf{X}, \quad
        (e^{-t_{S-1} \mathbf{L}} - e^{-t_S \mathbf{L}}) \mathbf{X}, \quad \dots, \quad
        (\mathbf{I} - e^{-t_1 \mathbf{L}}) \mathbf{X}

    The result :math:`(N, S + 1, F)` is named after the attribute, as :obj:`pos_wavelets`, and sums
    to it. All scales share one :func:`~pyg_spectral.spectral.chebyshev_filter` recurrence, so the
    time grows about as the graph's size.

    Args:
        num_scales (int): The number :math:`S` of times, each four times the last, so that heat
            spreads twice as far. On a surface the longest is 1% of its area; otherwise the
            shortest is one over the mean degree. (default: :obj:`4`)
        attr (str): The attribute :math:`(N, F)`.
            (default: :obj:`"pos"`, or :obj:`x` in a graph without it)
        k (int): Neighbours of each point in the :obj:`"knn"` graph. (default: :obj:`10`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"knn"`)
        times (Sequence[float], optional): Rising times to use instead, in length² on a surface.
            (default: :obj:`None`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddWavelets
        >>> cloud = AddWavelets(3)(Data(pos=torch.rand(100, 3)))
        >>> bands = cloud.pos_wavelets
        >>> bands.shape, torch.allclose(bands.sum(dim=1), cloud.pos, atol=1e-6)
        (torch.Size([100, 4, 3]), True)
    """

    num_scales: int = 4
    attr: str = "pos"
    k: int = 10
    graph: str = "knn"
    times: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(num_scales=self.num_scales)
        if self.times is not None:
            self.times = check_times(self.times)
            self.num_scales = len(self.times)

    def transform(self, data: Data) -> Data:
        signal = self.signal(data, name := self.signal_name(data, self.attr))
        graph = self.graph_of(data, signal)
        if self.times is None:
            times = default_times(graph, self.num_scales)
        else:
            times = torch.tensor([self.times], dtype=torch.float64)
        data[f"{name}_wavelets"] = wavelet_bands(graph, signal, times)
        return data
