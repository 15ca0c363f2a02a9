"""Spatio-temporal attention."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import Linear as LazyLinear
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.utils import softmax

from pyg_spectral.nn.geometric import GeometricConv, listed, pad_dimensions
from pyg_spectral.nn.layer import for_weights, is_plain, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.sharing import Provenance
from pyg_spectral.ops.attention import displacement_attention
from pyg_spectral.ops.batching import Padding, check_features, counts_to_ptr, ptr_to_batch, width_of
from pyg_spectral.ops.capture import refuse_export, uncompiled
from pyg_spectral.ops.clouds import Clouds, checked_clouds
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods
from pyg_spectral.ops.segment import segment_mean


class STAttentionGeometry(NamedTuple):
    """A graph with each edge's displacement, or the clouds with each point's from its centroid."""

    num_nodes: int
    links: Neighborhoods | Padding
    displacement: Tensor
    made_from: Provenance


@uncompiled
def _all_pairs(sizes: Tensor, nodes: int) -> Neighborhoods:
    refuse_export("the messages between all pairs of points")
    starts = counts_to_ptr(sizes)
    cloud = ptr_to_batch(starts, nodes)
    ptr = counts_to_ptr(sizes[cloud])
    target = ptr_to_batch(ptr, int(ptr[-1]))
    rank = torch.arange(len(target), device=sizes.device) - ptr[target]
    return Neighborhoods(starts[cloud[target]] + rank, target, ptr)


class STAttentionConv(GeometricConv):
    r"""The ST-Attention of *STS-Mixer: Spatio-Temporal-Spectral Mixer for 4D Point Cloud Video
    Understanding*, whose values carry the displacement between the two points.

    .. math::
        \mathbf{o}_i &= \textstyle\sum_j \textrm{softmax}_j(\mathbf{q}_i^{\top} \mathbf{k}_j /
            \sqrt{d}) (\mathbf{v}_j + \mathbf{W}_s (\mathbf{p}_j - \mathbf{p}_i)) \\
        \mathbf{x}'_i &= \textrm{GELU}(\mathbf{W}_o \mathbf{o}_i + \mathbf{b})

    With no graph, :math:`j` runs over the whole cloud in one fused attention call. On a graph it
    runs over the incoming edges, so a node attends to itself only through a self-loop. Hooks
    on messages, overrides and another :obj:`aggr` need a message for each pair, so with no graph
    their memory grows with the square of a cloud's size.

    Args:
        channels (int): The width of the input and the output.
        heads (int, optional): By default as many as are 16 channels wide, or else one.
        pos_channels (int): The most dimensions that :obj:`pos` may have, or :obj:`-1` to take
            them from the first call. (default: :obj:`3`)
        aggr (str or Aggregation): What gathers the weighted values. (default: :obj:`"sum"`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, C)`, edges :math:`(2, E)`, a sparse matrix or
          :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import STAttentionConv
        >>> x, pos = torch.randn(100, 16), torch.rand(100, 3)
        >>> STAttentionConv(16)(x, None, pos).shape
        torch.Size([100, 16])
    """

    geometry_settings = ("pos_channels",)

    @lazy_widths(channels=lambda shape, _: shape("lin_out.weight")[0])
    def __init__(
        self,
        channels: int,
        heads: int | None = None,
        pos_channels: int = 3,
        aggr: Any = "sum",
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        self.channels = self.in_channels = self.out_channels = channels
        self.pos_channels = pos_channels
        self.heads = heads or (1 if channels % 16 else channels // 16)
        if channels % self.heads:
            raise ValueError(f"{heads} heads do not divide {channels} channels")
        self.shown = "heads", "pos_channels"
        self.lin_qkv = Linear(channels, 3 * channels, bias=False)
        self.lin_pos = LazyLinear(pos_channels, channels // self.heads, bias=False)
        self.lin_out = Linear(channels, channels)
        self.reset_parameters()

    @uncompiled
    def geometry(
        self,
        pos: Tensor,
        edge_index: Any = None,
        batch: Tensor | Clouds | None = None,
        x: Tensor | None = None,
    ) -> STAttentionGeometry:
        """The displacements, taken in the coordinates' own precision."""
        points, clouds = checked_clouds(pos, batch)
        if self.pos_channels > 0:
            points = pad_dimensions(points, self.pos_channels)
        links: Neighborhoods | Padding
        if edge_index is None:
            links = clouds.padding()
            displacement = points - segment_mean(points, clouds.ptr).index_select(0, clouds.batch())
        else:
            links = self.given_graph(edge_index, clouds, loops="keep")
            displacement = torch.sub(*links.ends(points, points))
        made_from = self.provenance(pos=pos, edge_index=edge_index, batch=batch)
        return STAttentionGeometry(pos.size(0), links, displacement, made_from)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        pos: Tensor,
        batch: Tensor | None = None,
        geometry: STAttentionGeometry | None = None,
    ) -> Tensor:
        self.settle_widths(channels=width_of(x))
        check_features(x, pos, self.channels)
        _, links, displacement, _ = self.shared_or_new(geometry, pos, edge_index, batch)
        fuses = self.messages_are_stock and is_plain(self.aggr_module, SumAggregation)
        if isinstance(links, Padding) and not fuses:
            links = _all_pairs(links.sizes, x.size(0))
            displacement = torch.sub(*links.ends(displacement, displacement))
        qkv = self.lin_qkv(x).unflatten(1, (3, self.heads, -1))
        shift = self.lin_pos(for_weights(displacement, self))
        if isinstance(links, Padding):
            out = displacement_attention(qkv, shift, links)
        else:
            (query, key, value), order = qkv.unbind(1), self.listing(links)
            # propagate_type: (x: Tensor, query: Tensor, key: Tensor, value: Tensor, shift: Tensor,
            #                  edge_id: OptTensor)
            out = self.propagate(
                self.edges(links, order),
                x=x,
                query=query,
                key=key,
                value=value,
                shift=listed(shift, order),
                edge_id=listed(links.edge_id, order),
            )
        return F.gelu(self.lin_out(out.flatten(1).to(qkv.dtype)))

    def message(
        self,
        query_i: Tensor,
        key_j: Tensor,
        value_j: Tensor,
        shift: Tensor,
        index: Tensor,
        size_i: int,
    ) -> Tensor:
        scores = precise(query_i * key_j).sum(dim=-1) * query_i.size(-1) ** -0.5
        weights = softmax(scores, index, num_nodes=size_i)
        return (weights[..., None] * (value_j + shift[:, None])).flatten(1)
