"""The point 4D convolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn.aggr import MaxAggregation
from torch_geometric.typing import OptTensor

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.nn.geometric import GeometricConv, listed, pad_dimensions
from pyg_spectral.nn.layer import for_weights, is_plain, lazy_widths
from pyg_spectral.nn.linear import Linear
from pyg_spectral.nn.point_mlp import PointMLP
from pyg_spectral.nn.sharing import Provenance
from pyg_spectral.ops.batching import (
    Frames,
    check_features,
    check_index,
    ptr_to_batch,
    width_of,
)
from pyg_spectral.ops.capture import refuse_export, uncompiled
from pyg_spectral.ops.clouds import checked_clouds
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
    anchors: Tensor | None  # Their rows, unless each node is one.
    made_from: Provenance


class P4DConv(GeometricConv):
    r"""The point 4D convolution of `Point 4D Transformer Networks for Spatio-Temporal Modeling in
    Point Cloud Videos <https://github.com/hehefan/P4Transformer>`_, which pools a ball around each
    anchor in its own and the nearby frames.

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
        aggr (str or Aggregation): What pools a ball. Unless :obj:`temporal_aggr` is :obj:`"sum"`,
            an anchor's balls in all frames form one pool. (default: :obj:`"max"`)
        **kwargs (optional): Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(N, F)` or :obj:`None`, edges :math:`(2, E)`, a sparse matrix
          or :obj:`None`, coordinates :math:`(N, D)`, batch vector :math:`(N)` *(optional)*, frame
          numbers :math:`(N)` *(optional)*, the anchors' rows :math:`(M)` *(optional: all)*
        - **output:** features :math:`(M, C)`

    Example:
        >>> import torch
        >>> from pyg_spectral.nn import P4DConv
        >>> pos, time = torch.rand(120, 3), torch.arange(120) // 40
        >>> P4DConv(0, 16)(None, None, pos, time=time).shape
        torch.Size([120, 16])
    """

    geometry_settings = "radius", "max_neighbors", "kernel_size", "temporal_aggr", "pos_channels"

    @lazy_widths(
        in_channels=lambda shape, _: max(shape(f"embed_features.{i}weight")[1] for i in ("", "0."))
    )
    def __init__(
        self,
        in_channels: int,
        out_channels: int | Sequence[int],
        radius: float = 0.3,
        max_neighbors: int = 32,
        kernel_size: int = 3,
        temporal_aggr: str = "max",
        pos_channels: int = 3,
        aggr: Any = "max",
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        check_counts(max_neighbors=max_neighbors, kernel_size=kernel_size)
        check_choice("temporal_aggr", temporal_aggr, ("max", "sum"))
        if not radius > 0:
            raise ValueError(f"'radius' must be positive, got {radius}")
        if kernel_size % 2 == 0:
            raise ValueError(f"'kernel_size' must be odd, got {kernel_size}")
        self.in_channels, self.pos_channels = in_channels, pos_channels
        self.out_channels = out_channels if isinstance(out_channels, int) else out_channels[-1]
        self.radius, self.max_neighbors = radius, max_neighbors
        self.kernel_size, self.temporal_aggr = kernel_size, temporal_aggr
        self.shown = self.geometry_settings

        def embedding(width: int) -> Any:
            if isinstance(out_channels, int):
                return Linear(width, out_channels, bias=False)
            return PointMLP([width, out_channels[0]])

        self.embed_offset = embedding(pos_channels + 1)
        self.embed_features: Any = embedding(in_channels) if in_channels else None
        self.mlp = None if isinstance(out_channels, int) else PointMLP(out_channels)
        self.reset_parameters()

    def ball_geometry(
        self,
        pos: Tensor,
        ptr: Tensor,
        video_ptr: Tensor,
        anchors: Tensor,
        longest: int | None = None,
    ) -> P4DGeometry:
        """The geometry of points that are already in canonical order; see :class:`Frames`.

        ``longest``, the size of the largest frame, saves a wait for the device.
        """
        frame = torch.bucketize(anchors, ptr[1:], right=True)
        video = ptr_to_batch(video_ptr, ptr.numel() - 1)[frame, None]
        steps = torch.arange(self.kernel_size, device=pos.device) - self.kernel_size // 2
        searched = (frame[:, None] + steps).clamp(video_ptr[video], video_ptr[video + 1] - 1)
        centres = pos.index_select(0, anchors).repeat_interleave(self.kernel_size, dim=0)
        size = self.max_neighbors, self.radius, longest
        balls = Neighborhoods.of_table(neighbor_table(pos, ptr, centres, searched.flatten(), *size))
        origins = torch.cat([centres, -steps.repeat(len(anchors))[:, None]], dim=1)
        offset = torch.sub(*balls.ends(nn.functional.pad(pos, (0, 1)), origins))
        rest = len(anchors), anchors, self.provenance(pos=pos)
        if self.temporal_aggr == "max" or self.kernel_size == 1:
            merged = balls.ptr[:: self.kernel_size].contiguous()
            pools = Neighborhoods(balls.source, ptr_to_batch(merged, len(offset)), merged)
            return P4DGeometry(pos.size(0), pools, offset, None, *rest)
        owner = torch.arange(len(centres), device=pos.device) // self.kernel_size
        return P4DGeometry(pos.size(0), balls, offset, owner, *rest)

    @uncompiled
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
        refuse_export("P4DConv")
        points, clouds = checked_clouds(pos, batch)
        made_from = self.provenance(
            pos=pos, edge_index=edge_index, batch=batch, time=time, anchors=anchors
        )
        nodes, pos = pos.size(0), pad_dimensions(points, self.pos_channels)
        if edge_index is None:
            order, ptr, video_ptr = canonical_frames(pos, batch, x, time)
            place = invert(order) if anchors is None else invert(order)[anchors]
            found = self.ball_geometry(pos.index_select(0, order), ptr, video_ptr, place)
            pools = found.pools._replace(source=order[found.pools.source])
            return found._replace(pools=pools, anchors=order[place], made_from=made_from)

        graph = self.given_graph(edge_index, clouds, loops="keep")
        time = graph.ptr.new_zeros(nodes) if time is None else check_index(time, nodes, "time")
        step = torch.sub(*graph.ends(time, time))
        offset = torch.cat([torch.sub(*graph.ends(pos, pos)), step[:, None]], dim=1)
        if self.temporal_aggr == "max":
            return P4DGeometry(pos.size(0), graph, offset, None, nodes, None, made_from)
        order, ptr, _ = Frames.of(offset, graph.target, step)
        edge_id = None if graph.edge_id is None else graph.edge_id[order]
        pools = Neighborhoods(graph.source[order], ptr_to_batch(ptr, len(order)), ptr, edge_id)
        owner = nn.functional.pad(graph.target, (0, 1))[ptr[:-1]]
        return P4DGeometry(pos.size(0), pools, offset[order], owner, nodes, None, made_from)

    @property
    def _embeds_edges(self) -> bool:
        """GraphMask cannot size its gates for a hidden width, so it is shown the raw features."""
        return self.under_graph_mask and self.mlp is not None

    def _fuses(self) -> bool:
        embeddings = [part for part in (self.embed_offset, self.embed_features) if part is not None]
        return (
            self.mlp is None
            and self.messages_are_stock
            and is_plain(self.aggr_module, MaxAggregation)
            and all(is_plain(part, Linear) and part.bias is None for part in embeddings)
        )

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
        self.settle_widths(in_channels=width_of(x))
        check_features(x, pos, self.in_channels)
        shared = self.shared_or_new(geometry, pos, edge_index, batch, x, time=time, anchors=anchors)
        pools, offset = shared.pools, for_weights(shared.offset, self)
        if self._fuses():
            weight = self.embed_offset.weight
            if x is not None and self.embed_features is not None:
                offset = torch.cat([offset, x.index_select(0, pools.source)], dim=1)
                weight = torch.cat([weight, self.embed_features.weight], dim=1)
            out = linear_max(offset, weight, pools.ptr)
        else:
            features: Any = x if x is None or self._embeds_edges else self.embed_features(x)
            if features is not None and not self.messages_are_stock:  # Others may ask for x_i.
                ends = features, listed(listed(features, shared.anchors), shared.owner)
                features = ends if self.flow == "source_to_target" else ends[::-1]
            order = self.listing(pools)
            # propagate_type: (x: OptTensor, offset: Tensor, pool_ptr: Tensor, edge_id: OptTensor)
            out = self.propagate(
                self.edges(pools, order),
                x=features,
                offset=listed(offset, order),
                pool_ptr=pools.ptr,
                edge_id=listed(pools.edge_id, order),
            )
        if shared.owner is not None:
            out = out.new_zeros(shared.num_anchors, out.size(1)).index_add(0, shared.owner, out)
        return out if edge_index is None or anchors is None else out[anchors]

    def message(self, x_j: Tensor, offset: Tensor) -> Tensor:
        hidden = self.embed_offset(offset)
        if x_j is not None:
            hidden = hidden + (self.embed_features(x_j) if self._embeds_edges else x_j)
        return hidden if self.mlp is None else self.mlp(hidden)

    def aggregate(self, inputs: Tensor, pool_ptr: Tensor, index: OptTensor = None) -> Tensor:
        if index is None or not self.messages_are_watched:  # The messages come pool by pool.
            if is_plain(self.aggr_module, MaxAggregation):
                return segment_max(inputs, pool_ptr)
            index = ptr_to_batch(pool_ptr, inputs.size(0))
        return self.aggr_module(inputs, index, dim_size=pool_ptr.numel() - 1, dim=0)
