"""Heat and wave kernel signatures, which describe each point in a way that bending keeps."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch_geometric.data import Data
from torch_geometric.transforms.add_positional_encoding import add_node_attr

from pyg_spectral.arguments import check_counts
from pyg_spectral.spectral.signatures import LogWeights, heat_weights, signature, wave_weights
from pyg_spectral.transforms.spectral import SpectralTransform


def check_times(times: Sequence[float]) -> tuple[float, ...]:
    times = tuple(float(time) for time in times)
    if not times or not all(a < b for a, b in pairwise((0, *times, torch.inf))):
        raise ValueError(f"'times' must be positive and rising, got {times}")
    return times


@dataclass(eq=False)
class _Signature(SpectralTransform):
    num_scales: int = 16
    num_frequencies: int = 128
    attr_name: str | None = None
    k: int = 10
    graph: str = "surface"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_counts(num_scales=self.num_scales, num_frequencies=self.num_frequencies)
        if self.num_frequencies < 2:
            raise ValueError("'num_frequencies' must be at least 2, as the first is zero")

    @abstractmethod
    def weighting(self) -> tuple[LogWeights, bool]:
        """The frequencies' weights, and whether they are scaled to a mean result of 1."""

    def transform(self, data: Data) -> Data:
        graph = self.graph_of(data)
        values = signature(graph, self.num_frequencies, *self.weighting())
        return add_node_attr(data, graph.to_points(values, self.like(data)), self.attr_name)


@dataclass(eq=False)
class AddHeatKernelSignature(_Signature):
    r"""Adds the signature of `A Concise and Provably Informative Multi-Scale Signature Based on
    Heat Diffusion <https://doi.org/10.1111/j.1467-8659.2009.01515.x>`_: how much of a point's heat
    is still there at each time.

    .. math::
        h_t(i) = \sum_{n < K} e^{-t \lambda_n} u_n(i)^2

    Each connected component has its own :math:`K` frequencies. A repeated one is never cut: it
    counts whole, or not at all if it has more than :math:`\max(K, 15)` copies, as in a star.

    Args:
        num_scales (int): The number of times, spread evenly in the logarithm from
            :math:`4 \ln 10 / \lambda_{K-1}` to :math:`4 \ln 10 / \lambda_1` of the largest
            component. (default: :obj:`16`)
        num_frequencies (int): The number :math:`K`. (default: :obj:`128`)
        attr_name (str, optional): The attribute to set, or :obj:`None` to append to :obj:`x`.
            (default: :obj:`"hks"`)
        k (int): Neighbours of each point in the :obj:`"knn"` graph. (default: :obj:`10`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"surface"`)
        times (Sequence[float], optional): Rising times to use instead, in length² on a surface.
            (default: :obj:`None`)
        normalize (bool): Scale each time's values to a mean of 1 over each component, which frees
            them of the unit of length. (default: :obj:`True`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddHeatKernelSignature
        >>> sphere = Data(pos=torch.nn.functional.normalize(torch.randn(2000, 3)))
        >>> hks = AddHeatKernelSignature(num_frequencies=16)(sphere).hks
        >>> hks.shape, hks.round().unique()  # All places on a sphere are alike.
        (torch.Size([2000, 16]), tensor([1.]))
    """

    attr_name: str | None = "hks"
    times: Sequence[float] | None = None
    normalize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times is not None:
            self.times = check_times(self.times)
            self.num_scales = len(self.times)

    def weighting(self) -> tuple[LogWeights, bool]:
        return heat_weights(self.num_scales, self.times), self.normalize


@dataclass(eq=False)
class AddWaveKernelSignature(_Signature):
    r"""Adds `The Wave Kernel Signature <https://doi.org/10.1109/ICCVW.2011.6130444>`_: how much of
    each narrow band of frequencies lies at a point.

    .. math::
        w_e(i) \propto \sum_{0 < n < K} e^{-(e - \ln \lambda_n)^2 / 2 \sigma^2} u_n(i)^2

    :math:`\sigma` is 7% of the span from :math:`\ln \lambda_1` to :math:`\ln \lambda_{K-1}` of the
    largest component, and the energies :math:`e` are spread evenly over it, :math:`2 \sigma` from
    its ends. Each energy's values have a mean of 1 over each component.

    Args:
        num_scales (int): The number of energies. (default: :obj:`16`)
        num_frequencies (int): The number :math:`K`, for each component. (default: :obj:`128`)
        attr_name (str, optional): The attribute to set, or :obj:`None` to append to :obj:`x`.
            (default: :obj:`"wks"`)
        k (int): Neighbours of each point in the :obj:`"knn"` graph. (default: :obj:`10`)
        graph (str): :obj:`"knn"`, the sample's own :obj:`"edges"`, or its :obj:`"surface"`.
            (default: :obj:`"surface"`)

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddWaveKernelSignature
        >>> ring = Data(edge_index=torch.tensor([[0, 1, 2, 3], [1, 2, 3, 0]]), num_nodes=4)
        >>> AddWaveKernelSignature(2, graph="edges")(ring).wks[0]
        tensor([1., 1.])
    """

    attr_name: str | None = "wks"

    def weighting(self) -> tuple[LogWeights, bool]:
        return wave_weights(self.num_scales), True
