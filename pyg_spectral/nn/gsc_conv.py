"""SM3D's Geometric Spectral Compensator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn.aggr import SoftmaxAggregation

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.nn.blockwise import blockwise, suits_blocks
from pyg_spectral.nn.geometric import (
    DISTANCE_FLOOR,
    GeometricConv,
    listed,
    nearest_graph,
    pairwise_distances,
)
from pyg_spectral.nn.layer import for_weights, is_plain, is_stock, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.sharing import Provenance
from pyg_spectral.ops.batching import check_features, equal_size_groups, width_of
from pyg_spectral.ops.capture import exportable, indices, uncompiled, unknown_size
from pyg_spectral.ops.clouds import Clouds, checked_clouds
from pyg_spectral.ops.compensate import MEAN_SQUARE_FLOOR, STD_EPSILON, compensate_and_pool
from pyg_spectral.ops.dispatch import has_kernel, precise
from pyg_spectral.ops.graph import Neighborhoods
from pyg_spectral.ops.memory import empty
from pyg_spectral.ops.order import invert

MAX_NEIGHBORHOOD = 16_384
_PAIRS_IN_CACHE, _PAIRS_AT_ONCE = 1 << 18, 1 << 22


class GSCGeometry(NamedTuple):
    num_nodes: int
    graph: Neighborhoods  # Each node's own loop comes first.
    reach: Tensor  # Each edge's normalised length.
    laplacians: Tensor  # The n x n operators, flattened, for one size n after another.
    offsets: Tensor  # Where each node's operator starts.
    made_from: Provenance
    order: Tensor | None = None  # In ``message``: the order of the edges, if not by target.
    half: int | None = None  # In ``message``: only the differences (0) or the centres (1).


def _inverse_std(mean_square: Tensor) -> Tensor:
    return 1 / (mean_square.clamp(min=MEAN_SQUARE_FLOOR).sqrt() + STD_EPSILON)


class GSCConv(GeometricConv):
    r"""The Geometric Spectral Compensator of *SM3D: Mitigating Spectral Bias and Semantic Dilution
    in Point Cloud State Space Models* (Eq. 6 to 12), which adds a neighbourhood's high frequencies
    back into its features.

    .. math::
        \mathbf{A}_{ij} &= [(\mathbf{x}_j - \mathbf{x}_i) / s_i \,\|\, \mathbf{x}_i]
            \odot \gamma + \beta \\
        \mathbf{F}_{ij} &= \mathbf{A}_{ij} + \alpha\, e^{-\|\Delta \mathbf{p}_{ij}\| / \sigma}
            \,\textrm{sigmoid}(a \odot (\mathbf{L}_i \mathbf{A}_i)_j + b) \\
        \mathbf{x}'_i &= \textrm{SiLU}(\mathbf{W}\, \textrm{LN}(
            \textstyle\sum_j \textrm{softmax}_j(\mathbf{F}_{ij}) \odot \mathbf{F}_{ij}))

    :math:`j` runs over node :math:`i` and its neighbours, and :math:`\mathbf{L}_i` is the
    normalised Laplacian of the complete Gaussian graph on them. So a node's cost grows with the
    square of its degree, which is limited to 16,383.

    Args:
        channels (int): The width of the input and the output.
        k (int): Nodes in a neighbourhood, the centre included, when no graph is given.
            (default: :obj:`4`)
        operator (str, optional): :obj:`"laplacian"`, :obj:`"identity"` or :obj:`"lowpass"`;
            :obj:`None` adds nothing back. (default: :obj:`"laplacian"`)
        weighting (str): The local graph's weights, :obj:`"gaussian"` or :obj:`"uniform"`.
            (default: :obj:`"gaussian"`)
        gate (str): Add back the :obj:`"sigmoid"` itself, or its :obj:`"product"` with the
            response. (default: :obj:`"sigmoid"`)
        normalize (bool): Standardise the differences and apply :math:`\gamma, \beta`.
            (default: :obj:`True`)
        aggr (str or Aggregation): What pools :math:`\mathbf{F}_{ij}`. (default: :obj:`"softmax"`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, C)`, edges :math:`(2, E)`, a sparse matrix or
          :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import GSCConv
        >>> x, pos = torch.randn(100, 16), torch.rand(100, 3)
        >>> GSCConv(16)(x, None, pos).shape
        torch.Size([100, 16])
    """

    geometry_settings = "k", "operator", "weighting", "normalize"

    @lazy_widths(channels=lambda shape, _: shape("lin.weight")[0])
    def __init__(
        self,
        channels: int,
        k: int = 4,
        operator: str | None = "laplacian",
        weighting: str = "gaussian",
        gate: str = "sigmoid",
        normalize: bool = True,
        aggr: Any = "softmax",
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        check_counts(channels=channels, k=k)
        check_choice("operator", operator, ("laplacian", "identity", "lowpass", None))
        check_choice("weighting", weighting, ("gaussian", "uniform"))
        check_choice("gate", gate, ("sigmoid", "product"))
        self.channels = self.in_channels = self.out_channels = channels
        self.k, self.normalize = k, normalize
        self.operator, self.weighting, self.gate = operator, weighting, gate
        self.shown = "k", "operator", "weighting", "gate", "normalize"

        self._add("gamma", (2 * channels,), learned=normalize)
        self._add("beta", (2 * channels,), learned=normalize)
        self._add("gate_weight", (2 * channels,), learned=operator is not None)
        self._add("gate_bias", (2 * channels,), learned=operator is not None)
        self._add("alpha", (), learned=operator is not None)
        self._add("sigma", (), learned=operator is not None)
        self.norm = nn.LayerNorm(2 * channels)
        self.lin = Linear(2 * channels, channels)
        self.reset_parameters()

    def _add(self, name: str, shape: tuple[int, ...], learned: bool) -> None:
        if learned:
            self.register_parameter(name, nn.Parameter(torch.empty(shape)))
        else:
            self.register_buffer(name, torch.empty(shape), persistent=False)

    def reset_own_parameters(self) -> None:
        for ones in self.gamma, self.gate_weight, self.sigma:
            nn.init.ones_(ones)
        nn.init.zeros_(self.beta)
        nn.init.zeros_(self.gate_bias)
        nn.init.constant_(self.alpha, 0.0 if self.operator is None else 0.1)

    @uncompiled
    def geometry(
        self,
        pos: Tensor,
        edge_index: Any = None,
        batch: Tensor | Clouds | None = None,
        x: Tensor | None = None,
    ) -> GSCGeometry:
        """The neighbourhoods and their Laplacians. ``x`` only tells coincident points apart."""
        points, clouds = checked_clouds(pos, batch)
        if edge_index is None:
            graph = nearest_graph(points, clouds, x, self.k - 1, loops="first")
        else:
            graph = self.given_graph(edge_index, clouds, loops="first")
        settings = self.operator, self.weighting, self.normalize
        reach, laplacians, offsets = _local_geometry(
            points, graph.source, graph.ptr, graph.degree, *settings
        )
        made_from = self.provenance(pos=pos, edge_index=edge_index, batch=batch)
        return GSCGeometry(pos.size(0), graph, reach, laplacians, offsets, made_from)

    def _fuses(self) -> bool:
        pool = self.aggr_module
        is_softmax = is_plain(pool, SoftmaxAggregation) and not (pool.learn or pool.semi_grad)
        return is_softmax and pool.t == 1 and self.messages_are_stock

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        pos: Tensor,
        batch: Tensor | None = None,
        geometry: GSCGeometry | None = None,
    ) -> Tensor:
        self.settle_widths(channels=width_of(x))
        check_features(x, pos, self.channels)
        shared = self.shared_or_new(geometry, pos, edge_index, batch, x)
        graph, values = shared.graph, precise(x)
        stock = is_stock(self, "geometric_weights", GSCConv)

        def by_rows(step: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
            in_blocks = stock and suits_blocks(self, rows, self.norm, self.lin)
            return blockwise(self, step, rows) if in_blocks else step(rows)

        def weigh(reach: Tensor) -> Tensor:
            return self.alpha * self.geometric_weights(shared._replace(reach=reach))

        injection = by_rows(weigh, shared.reach).to(values.dtype)
        if not torch.compiler.is_exporting() and x.size(0) == 0:
            pooled = torch.cat([values, values], dim=1)
        elif has_kernel(x) and self._fuses() and not shared.laplacians.requires_grad:
            weights = torch.stack([self.gamma, self.beta, self.gate_weight, self.gate_bias])
            pooled = compensate_and_pool(
                *(values, weights.to(values.dtype).view(4, 2, -1), injection),
                *(shared.laplacians.to(values.dtype), shared.offsets, graph.source, graph.ptr),
                *(self.normalize, self.gate == "product"),
            )
        elif self.under_graph_mask:
            # It wants messages as wide as the output, and explains the last that it sees.
            centres, differences = (self._pool(values, injection, shared, h) for h in (1, 0))
            pooled = torch.cat([differences, centres], dim=1)
        else:
            pooled = self._pool(values, injection, shared, None)
        return by_rows(self._project, pooled)

    def _project(self, pooled: Tensor) -> Tensor:
        return F.silu(self.lin(self.norm(for_weights(pooled, self))))

    def _pool(self, x: Tensor, injection: Tensor, shared: GSCGeometry, half: int | None) -> Tensor:
        order = self.listing(shared.graph)
        # propagate_type: (x: Tensor, injection: Tensor, geometry: Any, edge_id: OptTensor)
        return self.propagate(
            self.edges(shared.graph, order),
            x=x,
            injection=listed(injection, order),
            geometry=shared._replace(order=order, half=half),
            edge_id=listed(shared.graph.edge_id, order),
        )

    def geometric_weights(self, geometry: GSCGeometry) -> Tensor:
        """How much of each edge's high-frequency response is added back (Eq. 11)."""
        # A learned scale could cross zero, where the weights would explode.
        return torch.exp(-geometry.reach / (self.sigma.abs() + STD_EPSILON))

    def message(self, x_i: Tensor, x_j: Tensor, injection: Tensor, geometry: Any) -> Tensor:
        graph, order = geometry.graph, geometry.order
        by_target = None if order is None else invert(order)
        x_i, x_j = listed(x_i, by_target), listed(x_j, by_target)
        # Unmasked, a loop's two huge opposite gradients would drown a lone node's true one.
        difference = (x_j - x_i).masked_fill((graph.source == graph.target)[:, None], 0)
        if self.normalize:
            mean_square = graph.mean(difference.square().mean(dim=1))
            difference = difference * _inverse_std(mean_square)[:, None]
        affine = torch.cat([difference, x_i], dim=1) * self.gamma + self.beta
        response = _apply_laplacians(affine, geometry.laplacians, graph.ptr, graph.degree)
        gated = torch.sigmoid(response * self.gate_weight + self.gate_bias)
        if self.gate == "product":
            gated = gated * response
        out = listed(affine, order) + injection[:, None] * listed(gated, order)
        return out if geometry.half is None else out.chunk(2, dim=1)[geometry.half]

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        return self.aggr_module(inputs, index, dim_size=dim_size, dim=0)


def _operators(pos: Tensor, operator: str | None, weighting: str) -> Tensor:
    identity = torch.eye(pos.size(1), dtype=pos.dtype, device=pos.device)
    weights = (1 - identity).expand(pos.size(0), -1, -1)
    if weighting == "gaussian":
        distances = pairwise_distances(pos)
        sigma = distances.mean(dim=(1, 2), keepdim=True).clamp(min=DISTANCE_FLOOR)
        weights = weights * torch.exp(-0.5 * (distances / sigma).square())
    degree = weights.sum(dim=2, keepdim=True).clamp(min=DISTANCE_FLOOR)
    if operator == "lowpass":
        return weights / degree
    if operator == "laplacian":
        return identity - degree.rsqrt() * weights * degree.rsqrt().mT
    return identity.expand_as(weights)


def _local_shapes(pos: Tensor, source: Tensor, *rest: Any) -> list[Tensor]:
    return [pos.new_empty(source.shape), pos.new_empty(unknown_size()), indices(pos, pos.size(0))]


@exportable(_local_shapes)
def _local_geometry(
    pos: Tensor,
    source: Tensor,
    ptr: Tensor,
    degree: int | None,
    operator: str | None,
    weighting: str,
    normalize: bool,
) -> list[Tensor]:
    """``reach``, ``laplacians`` and ``offsets``; see :class:`GSCGeometry`."""
    if degree is None:
        sizes = F.pad(ptr.diff(), (1, 0))
        widest, entries = torch.stack([sizes.max(), sizes.square().sum()]).tolist()
    else:
        widest, entries = degree, len(pos) * degree**2
    if widest > MAX_NEIGHBORHOOD:
        raise ValueError(
            f"GSCConv compares all pairs of a node's neighbours, so it takes degrees below "
            f"{MAX_NEIGHBORHOOD:,}; one node has {widest - 1:,}"
        )
    reach, laplacians = empty(pos, len(source)), empty(pos, entries)
    offsets, start = ptr.new_empty(len(pos)), 0
    pairs = _PAIRS_IN_CACHE if pos.is_cpu and not pos.requires_grad else _PAIRS_AT_ONCE
    for nodes, edges in equal_size_groups(ptr, pairs, degree):
        members = pos.index_select(0, source[edges].flatten()).view(*edges.shape, -1)
        relative = members - members[:, :1]
        length = relative.norm(dim=2)
        if normalize:
            length = length * _inverse_std(length.square().mean(1, keepdim=True) / pos.size(1))
        stop = start + edges.numel() * edges.size(1)
        reach[edges] = length
        laplacians[start:stop] = _operators(relative, operator, weighting).flatten()
        offsets[nodes] = torch.arange(start, stop, edges.size(1) ** 2, device=ptr.device)
        start = stop
    return [reach, laplacians, offsets]


@exportable(lambda messages, *rest: messages.new_empty(messages.shape))
def _apply_laplacians(
    messages: Tensor, laplacians: Tensor, ptr: Tensor, degree: int | None
) -> Tensor:
    laplacians = laplacians.to(messages.dtype)
    with torch.autocast(messages.device.type, enabled=False):
        if degree is not None:
            local = messages.unflatten(0, (-1, degree))
            return (laplacians.view(-1, degree, degree) @ local).flatten(0, 1)
        groups = [edges for _, edges in equal_size_groups(ptr)]
        operators = laplacians.split([edges.numel() * edges.size(1) for edges in groups])
        order = torch.cat([edges.flatten() for edges in groups])
        parts = messages.index_select(0, order).split([edges.numel() for edges in groups])
        responses = [
            (operator.view(*edges.shape, -1) @ part.view(*edges.shape, -1)).flatten(0, 1)
            for edges, operator, part in zip(groups, operators, parts, strict=True)
        ]
    return torch.cat(responses).index_select(0, invert(order))
