"""SM3D's Semantic Coherence Refiner with the exact Fourier basis."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_spectral.arguments import check_choice
from pyg_spectral.nn.geometric import pairwise_distances
from pyg_spectral.nn.layer import for_weights, lazy_widths
from pyg_spectral.nn.scr import SCR, SCRGeometry
from pyg_spectral.ops.batching import counts_to_ptr, equal_size_groups
from pyg_spectral.ops.capture import refuse_export, untransformed
from pyg_spectral.ops.clouds import Clouds, to_host
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.ops.graph import Neighborhoods, components, sparse_pattern
from pyg_spectral.ops.order import invert, order_within
from pyg_spectral.spectral.eigen import check_dense_size, dense_blocks, settle
from pyg_spectral.spectral.twins import twin_basis

_BATCHED_NODES = 160  # Larger clouds are solved one by one, with coincident points merged.
_PAIRS_AT_ONCE = 1 << 19  # Larger temporaries would be paged in anew at each step.


class Bases(NamedTuple):
    """Eigenvectors ``[graphs, n, frequencies]`` for one size n after another.

    ``order`` lists the nodes of their rows, and is ``None`` if that is all nodes in turn.
    """

    vectors: list[Tensor]
    order: Tensor | None


class SCREigenConv(SCR):
    r"""SCR-L of *SM3D: Mitigating Spectral Bias and Semantic Dilution in Point Cloud State Space
    Models* (Eq. 13 to 15, 20 and 21), which gates local features in the graph Fourier basis.

    .. math::
        \mathbf{X}' = \textrm{LN}(\textrm{Shuffle}(\textrm{Conv}(\mathbf{X})) \odot
        \mathbf{U} g(\mathbf{U}^{\top} \mathbf{X}) + \mathbf{X})

    :math:`g` is a :class:`SpectralGate`, and :math:`\mathbf{U}` diagonalises the normalised
    Laplacian of the symmetrised weights :math:`\eta_i / d_{ij}`, where :math:`\eta_i` is the
    distance to the nearest neighbour. With no graph given, all pairs in a cloud are linked.
    :math:`\mathbf{U}` carries no gradient, and ignores node order also where eigenvalues repeat.
    A cloud, or a given graph's connected component, may have up to 4,096 nodes.

    With :obj:`learned_filter`, which is not the paper's, the gates are :math:`2\,
    \textrm{sigmoid}(\mathbf{U} (\theta \odot \mathbf{U}^{\top} \mathbf{X}) - \mathbf{b})`.
    Each channel has a gain :math:`\theta` for each octave, from frequency 0, 1, 2, 4, 8 and 16.

    Args:
        channels (int): The width of the input and the output.
        k (int): Neighbours in the :obj:`"graph"` convolution when no graph is given.
            (default: :obj:`32`)
        spatial (str, optional): As for :class:`SCRChebConv`, but the :obj:`"sequence"`
            convolution mixes the channels of each group. (default: :obj:`"graph"`)
        basis (str): :obj:`"full"`, the :obj:`"low"` third, or a fixed :obj:`"random"` one.
            (default: :obj:`"full"`)
        **kwargs (optional): The other arguments of :class:`SCRChebConv`.

    Shapes:
        - **input:** features :math:`(N, C)`, edges :math:`(2, E)`, a sparse matrix or
          :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import SCREigenConv
        >>> x, pos = torch.randn(100, 16), torch.rand(100, 3)
        >>> SCREigenConv(16)(x, None, pos).shape
        torch.Size([100, 16])
    """

    geometry_settings = *SCR.geometry_settings, "basis"
    spectral_path_diffuses = False
    convolves_groups = True
    filter_terms = 6

    @lazy_widths(channels=lambda shape, _: shape("norm.weight")[0])
    def __init__(
        self,
        channels: int,
        k: int = 32,
        spatial: str | None = "graph",
        basis: str = "full",
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, k, spatial, **kwargs)
        check_choice("basis", basis, ("full", "low", "random"))
        self.basis = basis
        self.shown += ("basis",)
        self.reset_parameters()

    def _eigenvectors(self, pos: Tensor, linked: Tensor | None) -> Tensor:
        size = pos.size(1)
        identity = torch.eye(size, dtype=pos.dtype)
        if self.basis == "random":
            noise = torch.randn(
                size, size, dtype=pos.dtype, generator=torch.Generator().manual_seed(0)
            )
            return torch.linalg.qr(noise).Q.expand(pos.size(0), -1, -1)
        closeness = (pairwise_distances(pos) + identity).reciprocal_() - identity
        if linked is not None:
            closeness *= linked
        weights = closeness / closeness.amax(dim=2, keepdim=True).clamp(min=1e-300)
        weights = (weights + weights.mT) / 2 + identity
        scale = weights.sum(dim=2, keepdim=True).rsqrt()
        laplacians = identity - scale * weights * scale.mT
        if linked is None and size > _BATCHED_NODES:
            sites = (cloud.unique(dim=0, return_inverse=True)[1] for cloud in pos)
            vectors = torch.stack(list(map(twin_basis, laplacians, sites)))
        else:
            vectors = settle(*eigh(laplacians))
        return vectors[:, :, : max(1, size // 3)] if self.basis == "low" else vectors

    def spectrum(
        self, pos: Tensor, graph: Neighborhoods | None, clouds: Clouds, x: Tensor | None
    ) -> Bases:
        refuse_export("SCREigenConv or SM3D's variant 'L'")
        x = None if x is None else x.detach()
        return untransformed(self._bases, pos.detach(), graph, clouds.host, x)

    def _bases(
        self, pos: Tensor, graph: Neighborhoods | None, ptr: Tensor, x: Tensor | None
    ) -> Bases:
        nodes = in_turn = torch.arange(pos.size(0), device="cpu")
        if graph is not None:
            labels, nodes = components(graph).cpu().sort(stable=True)
            ptr, pattern = counts_to_ptr(labels.bincount()), sparse_pattern(graph)
        check_dense_size(max(ptr.diff().tolist(), default=0), "SCRChebConv")
        points, x = to_host(pos, x)
        shuffle = order_within(points[nodes], None if x is None else x[nodes], ptr, ptr)
        place, points = invert(shuffle), points.double()
        bases, listed = [], [nodes[:0]]
        for _, rows in equal_size_groups(ptr):
            members = nodes[shuffle[rows]]
            parts = []
            for few in members.split(max(1, _PAIRS_AT_ONCE // rows.size(1) ** 2)):
                linked = None if graph is None else dense_blocks(pattern, few) > 0
                parts.append(self._eigenvectors(points[few], linked).to(pos.dtype))
            restored = torch.cat(parts)[torch.arange(len(rows))[:, None], place[rows] - rows[:, :1]]
            bases.append(restored.to(pos.device))
            listed.append(nodes[rows].flatten())
        order = torch.cat(listed)
        return Bases(bases, None if order.equal(in_turn) else order.to(pos.device))

    def spectral_path(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        bases, order = geometry.spectrum
        x = precise(x if order is None else x.index_select(0, order))
        parts = (
            x.split([basis.size(0) * basis.size(1) for basis in bases]) if len(bases) > 1 else [x]
        )
        anchors = []
        with torch.autocast(x.device.type, enabled=False):
            for basis, part in zip(bases, parts, strict=False):
                basis = basis.to(x.dtype)
                coefficients = basis.mT @ part.unflatten(0, basis.shape[:2])
                anchors.append((basis @ self._reweigh(coefficients).to(x.dtype)).flatten(0, 1))
        out = anchors[0] if len(anchors) == 1 else torch.cat(anchors or [x])
        out = out if order is None else out.index_select(0, invert(order))
        return self._opened(out) if self.learned_filter else out

    def _reweigh(self, coefficients: Tensor) -> Tensor:
        if not self.learned_filter:
            return self.gate(for_weights(coefficients, self))
        rank = torch.arange(coefficients.size(1), device=coefficients.device)
        octave = sum(rank >= 2**power for power in range(self.filter_terms - 1))
        return coefficients * self.response[octave]
