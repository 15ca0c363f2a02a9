"""What the message-passing layers share: graphs from the caller or from coordinates."""

from typing import Any

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor

from pyg_spectral.arguments import check_choice
from pyg_spectral.ops.batching import batch_to_ptr
from pyg_spectral.ops.graph import Neighborhoods, edge_list, sparse_pattern
from pyg_spectral.ops.neighbors import own_table
from pyg_spectral.ops.order import canonical_frames, invert
from pyg_spectral.spectral.fourier import check_graphs_apart

DISTANCE_FLOOR = 1e-6


class GeometricConv(MessagePassing):
    """A layer that derives its edge weights from coordinates.

    ``geometry`` computes all that depends on the coordinates and the graph alone. ``forward`` calls
    it unless it is given the result, which layers with equal settings can share.
    """

    def __init__(self, **kwargs: Any) -> None:
        # Edges are turned to face their targets when the geometry is built.
        self.edge_flow = kwargs.pop("flow", "source_to_target")
        check_choice("flow", self.edge_flow, ("source_to_target", "target_to_source"))
        super().__init__(node_dim=0, **kwargs)
        self.shown: tuple[str, ...] = ()

    def given_graph(
        self, edge_index: Any, pos: Tensor, batch: Tensor | None, loops: str
    ) -> Neighborhoods:
        edges = edge_list(edge_index, pos.size(0), self.edge_flow)
        batch_to_ptr(batch, pos)
        check_graphs_apart(edges, batch)
        return Neighborhoods.of_edges(edges, pos.size(0), loops)

    def shared_or_new(self, geometry: Any, pos: Tensor, *arguments: Any) -> Any:
        """The kernels trust a geometry's indices, so one made for other points is refused."""
        if geometry is None:
            return self.geometry(pos, *arguments)
        if geometry.num_nodes != pos.size(0):
            raise ValueError(
                f"'geometry' was made for {geometry.num_nodes} points, not {pos.size(0)}"
            )
        return geometry

    @property
    def messages_are_watched(self) -> bool:
        """Whether an explainer or a hook needs the messages that a kernel would skip."""
        return bool(
            self.explain
            or self._propagate_forward_pre_hooks
            or self._propagate_forward_hooks
            or self._message_forward_pre_hooks
            or self._message_forward_hooks
            or self._aggregate_forward_pre_hooks
            or self._aggregate_forward_hooks
        )

    def explain_message(self, inputs: Tensor, edge_id: OptTensor) -> Tensor:
        """Masks the caller's edges. Those that the layer made itself pass unchanged."""
        if edge_id is None:
            return inputs
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        mask = torch.cat([mask, mask.new_ones(1)])[edge_id]
        return inputs * mask.view(-1, *[1] * (inputs.dim() - 1))

    def __repr__(self) -> str:
        settings = "".join(f", {name}={getattr(self, name)!r}" for name in self.shown)
        return f"{super().__repr__()[:-1]}{settings})"


def nearest_graph(
    pos: Tensor, batch: Tensor | None, x: Tensor | None, k: int, loops: str
) -> Neighborhoods:
    """Links each point to ``k`` others. Ties ignore the points' order."""
    order, ptr, _ = canonical_frames(pos, batch, x)
    table = own_table(pos.index_select(0, order), ptr, k + 1).index_select(0, invert(order))
    return Neighborhoods.of_table(torch.cat([order, table.new_full((1,), -1)])[table], loops)


def components(graph: Neighborhoods) -> Tensor:
    """Each node's connected component, whichever way the edges point."""
    labels = connected_components(sparse_pattern(graph), connection="weak")[1]
    return torch.from_numpy(labels).to(graph.ptr)


def pad_dimensions(pos: Tensor, pos_channels: int) -> Tensor:
    """Gives flatter coordinates the dimensions that a layer has weights for."""
    if pos.size(1) > pos_channels:
        raise ValueError(f"For {pos.size(1)}-dimensional 'pos', pass pos_channels={pos.size(1)}")
    return torch.nn.functional.pad(pos, (0, pos_channels - pos.size(1)))


def pairwise_distances(pos: Tensor) -> Tensor:
    """Distances within each of ``[groups, n, dimensions]``: floored, and zero on the diagonal."""
    distances = torch.cdist(pos, pos, compute_mode="donot_use_mm_for_euclid_dist")
    apart = 1 - torch.eye(pos.size(1), dtype=pos.dtype, device=pos.device)
    return distances.clamp(min=DISTANCE_FLOOR) * apart
