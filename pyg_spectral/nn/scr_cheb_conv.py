"""SM3D's Semantic Coherence Refiner with Chebyshev bands."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pyg_spectral.nn.layer import for_weights, is_plain, is_stock, lazy_widths
from pyg_spectral.nn.scr import SCR, SCRGeometry
from pyg_spectral.nn.spectral_gate import SpectralGate
from pyg_spectral.ops.batching import counts_to_ptr
from pyg_spectral.ops.capture import exportable, indices, unknown_size
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods, components, neighbor_sum


def _group_shapes(source: Tensor, target: Tensor, ptr: Tensor) -> list[Tensor]:
    return [indices(ptr, ptr.numel() - 1), indices(ptr, unknown_size(2))]


@exportable(_group_shapes)
def _connected_groups(source: Tensor, target: Tensor, ptr: Tensor) -> list[Tensor]:
    group = components(Neighborhoods(source, target, ptr))
    return [group, counts_to_ptr(group.bincount())]


def _bands(centred: Tensor, once: Tensor, twice: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The Chebyshev terms of :math:`-P` are ``centred``, ``-once`` and ``2 twice - centred``."""
    low = centred - once
    return low, -once, (twice - low).add_(twice)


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

    With :obj:`learned_filter`, which is not the paper's, each channel has its own frequency
    response, and :math:`\mathbf{A} = 2\, \textrm{sigmoid}(\sum_{k=0}^2 \theta_k \odot
    \mathbf{P}^k (\mathbf{X} - \bar{\mathbf{X}}) - \mathbf{b})`. Use it with about 8 neighbours.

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
        learned_filter (bool): Gate by a filter for each channel, in place of :math:`g` and the
            three fixed bands. (default: :obj:`False`)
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
    filter_terms = 3

    @lazy_widths(channels=lambda shape, _: shape("norm.weight")[0])
    def __init__(
        self, channels: int, k: int = 32, spatial: str | None = "graph", **kwargs: Any
    ) -> None:
        super().__init__(channels, k, spatial, **kwargs)
        if self.spectral and not self.learned_filter:
            self.band_logits = nn.Parameter(torch.empty(3))
        self.reset_parameters()

    def reset_own_parameters(self) -> None:
        super().reset_own_parameters()
        if self.spectral and not self.learned_filter:
            nn.init.zeros_(self.band_logits)

    def spectrum(
        self, pos: Tensor, graph: Neighborhoods | None, clouds: Clouds, x: Tensor | None
    ) -> tuple[Neighborhoods, Tensor, Neighborhoods, Tensor]:
        """The graph and weights that average over each group, and those that subtract its mean."""
        each = torch.arange(pos.size(0) + 1, device=pos.device)
        if graph is None:
            group = clouds.batch()
            pooling = Neighborhoods(each[:-1], group, clouds.ptr)
        else:
            group, ptr = _connected_groups(*graph[:3])
            target, source = group.sort(stable=True)
            pooling = Neighborhoods(source, target, ptr)
        ones = pos.new_ones(pos.size(0))
        return pooling, pooling.normalize(ones), Neighborhoods(group, each[:-1], each), -ones

    def bands(self, x: Tensor, geometry: SCRGeometry) -> tuple[Tensor, Tensor, Tensor]:
        r"""The paper's low, mid and high bands.

        Their responses are :math:`\lambda`, :math:`\lambda - 1` and
        :math:`(2\lambda - 1)(\lambda - 2)`, so the "low" band is in fact a high-pass.
        """
        return _bands(*self._walks(x, geometry))

    def _walks(self, x: Tensor, geometry: SCRGeometry) -> tuple[Tensor, Tensor, Tensor]:
        """The centred features after none, one and two steps of the random walk."""
        x, (pooling, shares, spreading, signs) = precise(x), geometry.spectrum
        centred = neighbor_sum(neighbor_sum(x, pooling, shares), spreading, signs).add_(x)
        once = self.diffuse(centred, geometry.diffusion)
        return centred, once, self.diffuse(once, geometry.diffusion)

    def _gate_bands(self, bands: Iterable[Tensor]) -> Tensor:
        low, mid, high = (self.gate(for_weights(band, self)) for band in bands)
        alpha = self.band_logits.softmax(dim=0)
        return (alpha[0] * low).addcmul(alpha[1], mid).addcmul(alpha[2], high)

    def _gate_walks(self, *walks: Tensor) -> Tensor:
        gate: Any = self.gate
        if not (is_plain(gate, SpectralGate) and gate.fuses(walks[0])):
            return self._gate_bands(_bands(*walks))
        mixing = torch.stack(_bands(*torch.eye(3, device="cpu")))
        return gate.of_bands(walks, mixing, self.band_logits.softmax(dim=0))

    def spectral_path(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        if self.learned_filter:
            (a, b, c), (centred, once, twice) = self.response, self._walks(x, geometry)
            return self._opened((a * centred).addcmul(b, once).addcmul(c, twice))
        if not is_stock(self, "bands", SCRChebConv):
            return self._gate_bands(self.bands(x, geometry))
        return self._gate_walks(*self._walks(x, geometry))
