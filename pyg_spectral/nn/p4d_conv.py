"""The point 4D convolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.typing import OptTensor

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.nn.geometric import GeometricConv, pad_dimensions
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import PointMLP
from pyg_spectral.ops.batching import (
    Frames,
    check_features,
    check_index,
    check_points,
    ptr_to_batch,
)
from pyg_spectral.ops.graph import Neighborhoods
from pyg_spectral.ops.neighbors import neighbor_table
from pyg_spectral.ops.order import canonical_frames, invert
from pyg_spectral.ops.segment import linear_max, segment_max


class P4DGeometry(NamedTuple):
    num_nodes: int
    pools: Neighborhoods  # The edges that share one maximum.
    offset: Tensor  # Each edge's displacement in space, then in time.
    owner: Tensor | None  # Each pool's anchor, where anchors sum several pools.
    num_anchors: int


class P4DConv(GeometricConv):
    r"""The point 4D convolution of *Point 4D Transformer Networks for Spatio-Temporal Modeling in
    Point Cloud Videos*, which pools a ball around each anchor in its own and the nearby frames.

    .. math::
        \mathbf{x}'_i = \max_{\tau} \max_{j \in B(\mathbf{p}_i,\, t_i + \tau)}
        h(\phi_d([\mathbf{p}_j - \mathbf{p}_i, \tau]) + \phi_f(\mathbf{x}_j))

    With no graph, a ball holds an even, order-independent sample of the points within
    :obj:`radius`, :math:`\tau` counts the video's frames, and its first and last frame repeat.
    On a graph, the balls are the incoming edges and :math:`\tau = t_j - t_i`. An empty ball adds
    nothing.

    Args:
        in_channels (int): The width of :obj:`x`, or :obj:`0` if it is :obj:`None`.
        out_channels (int or Sequence[int]): One width makes :math:`\phi` linear, with no
            :math:`h`. With a list, each layer has batch norm and ReLU.
        radius (float): The balls' radius. (default: :obj:`0.3`)
        max_neighbors (int): The most points in a ball. (default: :obj:`32`)
        kernel_size (int): The odd number of frames. (default: :obj:`3`)
        temporal_aggr (str): :obj:`"max"` or :obj:`"sum"` over :math:`\tau`.
            (default: :obj:`"max"`)
        pos_channels (int): The dimensions of :obj:`pos`. (default: :obj:`3`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, edges :math:`(2, E)`, a sparse matrix
          or :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*, frame
          numbers :math:`(N)` *(optional)*, the anchors' rows :math:`(M)` *(optional: all)*
        - **output:** features :math:`(M, C)`
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | Sequence[int],
        radius: float = 0.3,
        max_neighbors: int = 32,
        kernel_size: int = 3,
        temporal_aggr: str = "max",
        pos_channels: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=None, **kwargs)
        check_counts(max_neighbors=max_neighbors, kernel_size=kernel_size)
        check_choice("temporal_aggr", temporal_aggr, ("max", "sum"))
        if not radius > 0:
            raise ValueError(f"'radius' must be positive, got {radius}")
        if kernel_size % 2 == 0:
            raise ValueError(f"'kernel_size' must be odd, got {kernel_size}")
        self.in_channels, self.out_channels, self.pos_channels = (
            in_channels,
            out_channels,
            pos_channels,
        )
        self.radius, self.max_neighbors = radius, max_neighbors
        self.kernel_size, self.temporal_aggr = kernel_size, temporal_aggr
        self.shown = "radius", "max_neighbors", "kernel_size", "temporal_aggr", "pos_channels"

        def embedding(width: int) -> Any:
            if isinstance(out_channels, int):
                return Linear(width, out_channels, bias=False)
            return PointMLP([width, out_channels[0]])

        self.embed_offset = embedding(pos_channels + 1)
        self.embed_features = embedding(in_channels) if in_channels else None
        self.mlp = None if isinstance(out_channels, int) else PointMLP(out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for child in self.children():
            child.reset_parameters()

    def ball_geometry(
        self, pos: Tensor, ptr: Tensor, video_ptr: Tensor, anchors: Tensor
    ) -> P4DGeometry:
        """The geometry of points that are already in canonical order; see :class:`Frames`."""
        frame = torch.bucketize(anchors, ptr[1:], right=True)
        video = ptr_to_batch(video_ptr, ptr.numel() - 1)[frame, None]
        steps = torch.arange(self.kernel_size, device=pos.device) - self.kernel_size // 2
        searched = (frame[:, None] + steps).clamp(video_ptr[video], video_ptr[video + 1] - 1)
        centres = pos.index_select(0, anchors).repeat_interleave(self.kernel_size, dim=0)
        balls = Neighborhoods.of_table(
            neighbor_table(pos, ptr, centres, searched.flatten(), self.max_neighbors, self.radius)
        )
        origins = torch.cat([centres, -steps.repeat(len(anchors))[:, None]], dim=1)
        offset = torch.sub(*balls.ends(nn.functional.pad(pos, (0, 1)), origins))
        if self.temporal_aggr == "max" or self.kernel_size == 1:
            merged = balls.ptr[:: self.kernel_size].contiguous()
            pools = Neighborhoods(balls.source, ptr_to_batch(merged, len(offset)), merged)
            return P4DGeometry(pos.size(0), pools, offset, None, len(anchors))
        owner = torch.arange(len(centres), device=pos.device) // self.kernel_size
        return P4DGeometry(pos.size(0), balls, offset, owner, len(anchors))

    @torch.compiler.disable
    def geometry(
        self,
        pos: Tensor,
        edge_index: Any = None,
        batch: Tensor | None = None,
        x: Tensor | None = None,
        time: Tensor | None = None,
        anchors: Tensor | None = None,
    ) -> P4DGeometry:
        """The balls and their displacements. ``x`` only tells coincident points apart."""
        pos = check_points(pos)
        nodes = pos.size(0)
        pos = pad_dimensions(pos, self.pos_channels)
        if edge_index is None:
            order, ptr, video_ptr = canonical_frames(pos, batch, x, time)
            place = invert(order) if anchors is None else invert(order)[anchors]
            found = self.ball_geometry(pos.index_select(0, order), ptr, video_ptr, place)
            return found._replace(pools=found.pools._replace(source=order[found.pools.source]))

        graph = self.given_graph(edge_index, pos, batch, loops="keep")
        time = graph.ptr.new_zeros(nodes) if time is None else check_index(time, nodes, "time")
        step = torch.sub(*graph.ends(time, time))
        offset = torch.cat([torch.sub(*graph.ends(pos, pos)), step[:, None]], dim=1)
        if self.temporal_aggr == "max":
            return P4DGeometry(pos.size(0), graph, offset, None, nodes)
        order, ptr, _ = Frames.of(offset, graph.target, step)
        edge_id = None if graph.edge_id is None else graph.edge_id[order]
        pools = Neighborhoods(graph.source[order], ptr_to_batch(ptr, len(order)), ptr, edge_id)
        owner = nn.functional.pad(graph.target, (0, 1))[ptr[:-1]]
        return P4DGeometry(pos.size(0), pools, offset[order], owner, nodes)

    def forward(
        self,
        x: Tensor | None,
        edge_index: Any,
        pos: Tensor,
        batch: Tensor | None = None,
        time: Tensor | None = None,
        anchors: Tensor | None = None,
        geometry: P4DGeometry | None = None,
    ) -> Tensor:
        check_features(x, pos, self.in_channels)
        shared = self.shared_or_new(geometry, pos, edge_index, batch, x, time, anchors)
        pools = shared.pools
        offset = shared.offset.to(next(self.parameters()).dtype)
        if self.mlp is None and not self.messages_are_watched:
            weight = self.embed_offset.weight
            if x is not None and self.embed_features is not None:
                offset = torch.cat([offset, x.index_select(0, pools.source)], dim=1)
                weight = torch.cat([weight, self.embed_features.weight], dim=1)
            out = linear_max(offset, weight, pools.ptr)
        else:
            # propagate_type: (x: OptTensor, offset: Tensor, pool_ptr: Tensor, edge_id: OptTensor)
            out = self.propagate(
                pools.edge_index(),
                x=None if self.embed_features is None else self.embed_features(x),
                offset=offset,
                pool_ptr=pools.ptr,
                edge_id=pools.edge_id,
            )
        if shared.owner is not None:
            out = out.new_zeros(shared.num_anchors, out.size(1)).index_add(0, shared.owner, out)
        return out if edge_index is None or anchors is None else out[anchors]

    def message(self, x_j: OptTensor, offset: Tensor) -> Tensor:
        hidden = self.embed_offset(offset)
        hidden = hidden if x_j is None else hidden + x_j
        return hidden if self.mlp is None else self.mlp(hidden)

    def aggregate(self, inputs: Tensor, pool_ptr: Tensor) -> Tensor:
        return segment_max(inputs, pool_ptr)
