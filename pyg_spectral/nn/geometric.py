"""What the message-passing layers share: graphs from the caller or from coordinates."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor

from pyg_spectral.nn.layer import Layer
from pyg_spectral.nn.sharing import CheckedGraph, Provenance
from pyg_spectral.ops.capture import exportable, indices, transforming, unknown_size
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.dispatch import has_kernel
from pyg_spectral.ops.graph import Neighborhoods, edge_list
from pyg_spectral.ops.memory import in_blocks, is_large
from pyg_spectral.ops.neighbors import own_table
from pyg_spectral.ops.order import invert, order_within
from pyg_spectral.spectral.graph import check_graphs_apart

DISTANCE_FLOOR = 1e-6

_EDGES_AT_ONCE = 1 << 20
_STEPS = "message", "aggregate", "update"


class GeometricConv(Layer, MessagePassing):
    """A layer that derives its edge weights from coordinates.

    ``geometry`` computes all that depends on the coordinates and the graph alone. ``forward`` calls
    it unless it is given the result, which layers with equal ``geometry_settings`` can share.
    """

    geometry_settings: tuple[str, ...] = ()
    _own_steps: tuple = ()
    _geometry_kind = ""

    if TYPE_CHECKING:  # PyG's members are not typed.

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        is_ours = cls.__module__.startswith("pyg_spectral.")
        if is_ours or "propagate" in vars(cls):
            cls._own_steps = tuple(getattr(cls, step) if is_ours else None for step in _STEPS)
        if is_ours or {"geometry", "spectrum"} & set(vars(cls)):
            cls._geometry_kind = cls.__qualname__

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(node_dim=0, **kwargs)
        self.shown: tuple[str, ...] = ()

    def given_graph(self, edge_index: Any, clouds: Clouds, loops: str) -> Neighborhoods:
        if isinstance(edge_index, CheckedGraph):
            return edge_index.graph
        found = _sorted_edges(edge_index, clouds.vector, clouds.rows, self.flow, loops)
        return Neighborhoods._make([*found, None])

    def _settings(self) -> tuple:
        return self._geometry_kind, self.flow, *[getattr(self, n) for n in self.geometry_settings]

    def provenance(self, **arguments: Any) -> Provenance:
        return Provenance.of(self._settings(), **arguments)

    def fits(self, geometry: Any) -> bool:
        """Whether a geometry was made by a layer of this kind with the same settings."""
        return hasattr(geometry, "made_from") and geometry.made_from.settings == self._settings()

    def shared_or_new(
        self, geometry: Any, pos: Tensor, edge_index: Any, batch: Any, x: Any = None, **rest: Any
    ) -> Any:
        """The kernels trust a geometry's indices, so one made for anything else is refused."""
        if geometry is None:
            if transforming() and len(pos.detach().unique(dim=0)) == len(pos):
                x = None  # It breaks no tie here, and vmap may be mapping over it.
            return self.geometry(pos, edge_index, batch, x, **rest)
        if not self.fits(geometry):
            raise ValueError(
                f"'geometry' was not made by a {self._geometry_kind} with this one's "
                f"{', '.join(('flow', *self.geometry_settings))}"
            )
        geometry.made_from.check(pos=pos, edge_index=edge_index, batch=batch, **rest)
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

    @property
    def under_graph_mask(self) -> bool:
        """``GraphMaskExplainer`` replaces a method, and sizes its gates by the layer's widths."""
        return "explain_message" in self.__dict__

    @property
    def messages_are_stock(self) -> bool:
        """Whether nothing watches or overrides message passing, so that a kernel may do it."""
        return not self.messages_are_watched and all(
            getattr(type(self), step) is own and step not in self.__dict__
            for step, own in zip(_STEPS, self._own_steps, strict=True)
        )

    def listing(self, graph: Neighborhoods) -> OptTensor:
        """The order in which to pass messages, if not by target.

        Explainers and hooks expect the caller's edges in the caller's order, then any added loops.
        """
        if graph.edge_id is None or not self.messages_are_watched:
            return None
        return graph.edge_id.masked_fill(graph.edge_id < 0, 1 << 62).argsort(stable=True)

    def edges(self, graph: Neighborhoods, order: OptTensor) -> Tensor:
        """The edge list for ``propagate``."""
        ends = [listed(graph.source, order), listed(graph.target, order)]
        return torch.stack(ends if self.flow == "source_to_target" else ends[::-1])

    def explain_message(self, inputs: Tensor, edge_id: OptTensor) -> Tensor:
        """Masks the caller's edges. Those that the layer made itself pass unchanged."""
        if edge_id is None:
            return inputs
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        mask = torch.cat([mask, mask.new_ones(1)])[edge_id]
        return inputs * mask.view(-1, *[1] * (inputs.dim() - 1))

    def __repr__(self) -> str:
        settings = "".join(f", {name}={getattr(self, name)!r}" for name in (*self.shown, "aggr"))
        widths = getattr(self, "channels", None) or f"{self.in_channels}, {self.out_channels}"
        return f"{type(self).__name__}({widths}{settings})"


def listed(values: Any, order: OptTensor) -> Any:
    """Values for each edge, in the order of :meth:`GeometricConv.listing`."""
    return values if values is None or order is None else values.index_select(0, order)


def _graph_shapes(like: Tensor, nodes: int) -> list[Tensor]:
    count = unknown_size()
    return [indices(like, size) for size in (count, count, nodes + 1, count)]


@exportable(lambda edge_index, batch, nodes, *rest: _graph_shapes(edge_index, nodes))
def _sorted_edges(
    edge_index: Tensor, batch: OptTensor, nodes: int, flow: str, loops: str
) -> list[Tensor]:
    edges = edge_list(edge_index, nodes, flow)
    for part in edges.split(_EDGES_AT_ONCE, dim=1) if edges.is_cpu else [edges]:
        check_graphs_apart(part, batch)
    graph: Any = Neighborhoods.of_edges(edges, nodes, loops)
    return list(graph[:4])


def _nearest(pos: Tensor, clouds: Clouds, x: OptTensor, k: int, loops: str) -> Neighborhoods:
    order, (smallest, longest) = order_within(pos, x, clouds.ptr, clouds.host), clouds.extremes()
    table = own_table(pos.index_select(0, order), clouds.ptr, k + 1, longest=longest)
    rows, place, found = torch.cat([order, table.new_full((1,), -1)]), invert(order), table

    def restore(block: slice) -> Tensor:
        return rows[found.index_select(0, place[block])]

    large = has_kernel(pos) and is_large(2, *found.shape)
    table = in_blocks(restore, *found.shape) if large else restore(slice(None))
    return Neighborhoods.of_table(table, loops, full=smallest >= table.size(1))


@exportable(lambda pos, *rest: _graph_shapes(pos, pos.size(0))[:3])
def _nearest_edges(pos: Tensor, ptr: Tensor, x: OptTensor, k: int, loops: str) -> list[Tensor]:
    return list(_nearest(pos, Clouds(ptr, ptr.cpu(), pos.size(0)), x, k, loops)[:3])


def nearest_graph(pos: Tensor, clouds: Clouds, x: OptTensor, k: int, loops: str) -> Neighborhoods:
    """Links each point to ``k`` others. Ties ignore the points' order."""
    if torch.compiler.is_exporting():
        source, target, ptr = _nearest_edges(pos, clouds.ptr, x, k, loops)
        return Neighborhoods(source, target, ptr)
    return _nearest(pos, clouds, x, k, loops)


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
