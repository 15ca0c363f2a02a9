"""SM3D's Semantic Coherence Refiner with Chebyshev bands."""

from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.nn.geometric import components
from pyg_spectral.nn.layer import for_weights, lazy_widths
from pyg_spectral.nn.scr import SCR, SCRGeometry
from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.capture import exportable, indices, unknown_size
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.spectral.polynomials import chebyshev_terms


def _group_shapes(source: Tensor, target: Tensor, ptr: Tensor) -> list[Tensor]:
    return [indices(ptr, ptr.numel() - 1), indices(ptr, unknown_size(2))]


@exportable(_group_shapes)
def _connected_groups(source: Tensor, target: Tensor, ptr: Tensor) -> list[Tensor]:
    group = components(Neighborhoods(source, target, ptr))
    return [group, counts_to_ptr(group.bincount())]


class SCRChebConv(SCR):
    r"""SCR-C of *SM3D: Mitigating Spectral Bias and Semantic Dilution in Point Cloud State Space
    Models* (Eq. 16 to 21), which gates local features by three polynomial bands in linear time.

    .. math::
        T_k &= T_k(-\mathbf{P})(\mathbf{X} - \bar{\mathbf{X}}) \\
        \mathbf{A} &= \alpha_1 g(T_0 + T_1) + \alpha_2 g(T_1) + \alpha_3 g(T_2 - T_1) \\
        \mathbf{X}' &= \textrm{LN}(\textrm{Shuffle}(\textrm{Conv}(\mathbf{X})) \odot \mathbf{A}
            + \mathbf{X})

    :math:`\mathbf{P}` is the random walk over Gaussian edge weights, without self-loops, and
    :math:`g` is a :class:`SpectralGate`. The mean is each cloud's, or on a given graph each
    connected component's, so that graphs stay apart even without :obj:`batch`.

    Args:
        channels (int): The width of the input and the output.
        k (int): Neighbours of each node when no graph is given. (default: :obj:`32`)
        spatial (str, optional): The depthwise convolution runs over :obj:`"graph"` neighbours or,
            as in the paper, along each cloud's :obj:`"sequence"` of rows; :obj:`None` leaves it
            out. (default: :obj:`"graph"`)
        shuffle (bool): Shuffle the channel groups. (default: :obj:`True`)
        spectral (bool): Use the spectral path. (default: :obj:`True`)
        sgnet (bool): Use the gating network :math:`g`. (default: :obj:`True`)
        group_size (int, optional): Channels in a group. By default the divisor nearest to 6.
        gate_channels (int, optional): The hidden width of :math:`g`.
        aggr (str or Aggregation): What gathers the weighted neighbours. (default: :obj:`"sum"`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, C)`, edges :math:`(2, E)`, a sparse matrix or
          :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import SCRChebConv
        >>> x, pos = torch.randn(100, 16), torch.rand(100, 3)
        >>> SCRChebConv(16)(x, None, pos).shape
        torch.Size([100, 16])
    """

    spectral_path_diffuses = True
    convolves_groups = False

    @lazy_widths(channels=lambda shape, _: shape("norm.weight")[0])
    def __init__(
        self, channels: int, k: int = 32, spatial: str | None = "graph", **kwargs: Any
    ) -> None:
        super().__init__(channels, k, spatial, **kwargs)
        if self.spectral:
            self.band_logits = nn.Parameter(torch.empty(3))
        self.reset_parameters()

    def reset_own_parameters(self) -> None:
        super().reset_own_parameters()
        if self.spectral:
            nn.init.zeros_(self.band_logits)

    def spectrum(
        self, pos: Tensor, graph: Neighborhoods | None, clouds: Clouds, x: Tensor | None
    ) -> tuple[Tensor, Neighborhoods, Tensor]:
        """Each node's group, and the graph and weights that average over the groups."""
        nodes = pos.size(0)
        if graph is None:
            group = clouds.batch()
            pooling = Neighborhoods(torch.arange(nodes, device=pos.device), group, clouds.ptr)
        else:
            group, ptr = _connected_groups(*graph[:3])
            target, source = group.sort(stable=True)
            pooling = Neighborhoods(source, target, ptr)
        return group, pooling, pooling.normalize(pos.new_ones(nodes))

    def bands(self, x: Tensor, geometry: SCRGeometry) -> tuple[Tensor, Tensor, Tensor]:
        r"""The paper's low, mid and high bands.

        Their responses are :math:`\lambda`, :math:`\lambda - 1` and
        :math:`(2\lambda - 1)(\lambda - 2)`, so the "low" band is in fact a high-pass.
        """
        group, pooling, shares = geometry.spectrum
        x = precise(x)
        centred = x - neighbor_sum(x, pooling, shares).index_select(0, group)
        # These are the terms of P. Those of the rescaled Laplacian, -P, differ in the odd signs.
        t0, t1, t2 = chebyshev_terms(centred, lambda t: self.diffuse(t, geometry.diffusion), 2)
        return t0 - t1, -t1, t2 + t1

    def spectral_path(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        low, mid, high = (self.gate(for_weights(band, self)) for band in self.bands(x, geometry))
        alpha = self.band_logits.softmax(dim=0)
        return (alpha[0] * low).addcmul(alpha[1], mid).addcmul(alpha[2], high)
