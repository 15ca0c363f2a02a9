"""Spatio-temporal attention."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import Linear as LazyLinear
from torch_geometric.utils import softmax

from pyg_spectral.nn.geometric import GeometricConv, pad_dimensions
from pyg_spectral.nn.linear import Linear
from pyg_spectral.ops.attention import displacement_attention
from pyg_spectral.ops.batching import (
    Padding,
    batch_to_ptr,
    check_features,
    check_points,
    ptr_to_batch,
)
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.graph import Neighborhoods
from pyg_spectral.ops.segment import segment_mean


class STAttentionGeometry(NamedTuple):
    """A graph with each edge's displacement, or the clouds with each point's from its centroid."""

    num_nodes: int
    links: Neighborhoods | Padding
    displacement: Tensor


class STAttentionConv(GeometricConv):
    r"""The ST-Attention of *STS-Mixer: Spatio-Temporal-Spectral Mixer for 4D Point Cloud Video
    Understanding*, whose values carry the displacement between the two points.

    .. math::
        \mathbf{o}_i &= \textstyle\sum_j \textrm{softmax}_j(\mathbf{q}_i^{\top} \mathbf{k}_j /
            \sqrt{d}) (\mathbf{v}_j + \mathbf{W}_s (\mathbf{p}_j - \mathbf{p}_i)) \\
        \mathbf{x}'_i &= \textrm{GELU}(\mathbf{W}_o \mathbf{o}_i + \mathbf{b})

    With no graph, :math:`j` runs over the whole cloud in one fused attention call. On a graph it
    runs over the incoming edges, so a node attends to itself only through a self-loop.

    Args:
        channels (int): The width of the input and the output.
        heads (int, optional): By default as many as are 16 channels wide, or else one.
        pos_channels (int): The most dimensions that :obj:`pos` may have, or :obj:`-1` to take
            them from the first call. (default: :obj:`3`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, C)`, edges :math:`(2, E)`, a sparse matrix or
          :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*
        - **output:** features :math:`(N, C)`
    """

    def __init__(
        self, channels: int, heads: int | None = None, pos_channels: int = 3, **kwargs: Any
    ) -> None:
        super().__init__(aggr="sum", **kwargs)
        self.channels, self.pos_channels = channels, pos_channels
        self.heads = heads or (1 if channels % 16 else channels // 16)
        if channels % self.heads:
            raise ValueError(f"{heads} heads do not divide {channels} channels")
        self.shown = "heads", "pos_channels"
        self.lin_qkv = Linear(channels, 3 * channels, bias=False)
        self.lin_pos = LazyLinear(pos_channels, channels // self.heads, bias=False)
        self.lin_out = Linear(channels, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for layer in self.lin_qkv, self.lin_pos, self.lin_out:
            layer.reset_parameters()

    @torch.compiler.disable
    def geometry(
        self,
        pos: Tensor,
        edge_index: Any = None,
        batch: Tensor | None = None,
        x: Tensor | None = None,
    ) -> STAttentionGeometry:
        """The displacements, taken in the coordinates' own precision."""
        pos = check_points(pos)
        if self.pos_channels > 0:
            pos = pad_dimensions(pos, self.pos_channels)
        if edge_index is not None:
            graph = self.given_graph(edge_index, pos, batch, loops="keep")
            return STAttentionGeometry(pos.size(0), graph, torch.sub(*graph.ends(pos, pos)))
        ptr = batch_to_ptr(batch, pos)
        centroids = segment_mean(pos, ptr).index_select(0, ptr_to_batch(ptr, pos.size(0)))
        return STAttentionGeometry(pos.size(0), Padding.of(ptr), pos - centroids)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        pos: Tensor,
        batch: Tensor | None = None,
        geometry: STAttentionGeometry | None = None,
    ) -> Tensor:
        check_features(x, pos, self.channels)
        _, links, displacement = self.shared_or_new(geometry, pos, edge_index, batch)
        qkv = self.lin_qkv(x).unflatten(1, (3, self.heads, -1))
        shift = self.lin_pos(displacement.to(self.lin_out.weight.dtype))
        if isinstance(links, Padding):
            out = displacement_attention(qkv, shift, links)
        else:
            query, key, value = qkv.unbind(1)
            # propagate_type: (query: Tensor, key: Tensor, value: Tensor, shift: Tensor,
            #                  edge_id: OptTensor)
            out = self.propagate(
                links.edge_index(),
                query=query,
                key=key,
                value=value,
                shift=shift,
                edge_id=links.edge_id,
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
        return softmax(scores, index, num_nodes=size_i)[..., None] * (value_j + shift[:, None])
