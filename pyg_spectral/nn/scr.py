"""What the two forms of SM3D's Semantic Coherence Refiner share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.nn.aggr import SumAggregation

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.nn.blockwise import blockwise, suits_blocks
from pyg_spectral.nn.geometric import DISTANCE_FLOOR, GeometricConv, listed, nearest_graph
from pyg_spectral.nn.layer import for_weights, is_plain, is_stock
from pyg_spectral.nn.sequence_conv import convolve
from pyg_spectral.nn.sharing import Provenance
from pyg_spectral.nn.spectral_gate import SpectralGate
from pyg_spectral.ops.batching import Padding, check_features, width_of
from pyg_spectral.ops.capture import uncompiled
from pyg_spectral.ops.clouds import Clouds, checked_clouds
from pyg_spectral.ops.dispatch import for_kernels, has_kernel
from pyg_spectral.ops.graph import Neighborhoods, neighbor_sum
from pyg_spectral.ops.memory import empty, is_large, row_blocks


class Diffusion(NamedTuple):
    """The random walk :math:`P`: Gaussian weights that sum to one over each node's neighbours."""

    graph: Neighborhoods
    weight: Tensor


class SCRGeometry(NamedTuple):
    num_nodes: int
    diffusion: Diffusion | None
    sequences: Padding | None
    spectrum: Any  # What the subclass's spectral path needs.
    made_from: Provenance


def _walk_weights(pos: Tensor, graph: Neighborhoods, first: int = 0) -> Tensor:
    """For targets from ``first`` on. A caller's self-loops keep their places, and weigh nothing."""
    apart = (graph.source != graph.target + first).to(pos.dtype)
    distance = torch.sub(*graph.ends(pos, pos[first:])).norm(dim=1)
    distance = distance.clamp(min=DISTANCE_FLOOR) * apart
    mean = graph.total(distance) / graph.total(apart).clamp(min=1)
    weight = torch.exp(-0.5 * (distance / mean.clamp(min=DISTANCE_FLOOR)).square()) * apart
    # The nearest neighbour alone weighs more than this floor.
    return weight / graph.total(weight).clamp(min=0.5)


def _diffusion(pos: Tensor, graph: Neighborhoods) -> Diffusion:
    edges = graph.source.size(0)
    if pos.requires_grad or not (has_kernel(pos) and is_large(edges, pos.size(1))):
        return Diffusion(graph, _walk_weights(pos, graph))
    weight = empty(pos, edges)
    for nodes in row_blocks(len(pos), pos.size(1) * edges // len(pos)):
        own = slice(int(graph.ptr[nodes.start]), int(graph.ptr[nodes.stop]))
        weight[own] = _walk_weights(pos, graph.of_targets(nodes), nodes.start)
    return Diffusion(graph, weight)


def _default_group_size(channels: int) -> int:
    """The paper's 6 where it divides the width, or else the nearest size that does."""
    sizes = [size for size in range(3, channels + 1) if channels % size == 0]
    return min(sizes or [channels], key=lambda size: (abs(size - 6), -size))


class SCR(GeometricConv):
    """Gates a spatial path by a spectral one (Eq. 20 and 21). Subclasses give the spectral path."""

    geometry_settings: tuple[str, ...] = "k", "spatial", "spectral"
    spectral_path_diffuses: bool
    convolves_groups: bool
    filter_terms: int

    def __init__(
        self,
        channels: int,
        k: int = 32,
        spatial: str | None = "graph",
        shuffle: bool = True,
        spectral: bool = True,
        sgnet: bool = True,
        group_size: int | None = None,
        gate_channels: int | None = None,
        aggr: Any = "sum",
        learned_filter: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr=aggr, **kwargs)
        check_counts(channels=channels, k=k)
        check_choice("spatial", spatial, ("graph", "sequence", None))
        self.group_size = group_size or _default_group_size(channels)
        if channels % self.group_size:
            raise ValueError(f"'group_size' {group_size} does not divide {channels} channels")
        self.channels = self.in_channels = self.out_channels = channels
        self.k, self.spatial, self.shuffle = k, spatial, shuffle
        self.spectral, self.sgnet, self.learned_filter = spectral, sgnet, learned_filter
        self.shown = "k", "spatial", "shuffle", "spectral", "sgnet", "group_size"
        if learned_filter:
            if not spectral:
                raise ValueError("'learned_filter' is a spectral path, so it needs spectral=True")
            self.shown += ("learned_filter",)
            # These are no weight matrices, so they escape weight decay.
            self.response = nn.Parameter(torch.empty(self.filter_terms, channels))
            self.threshold = nn.Parameter(torch.empty(channels))

        gated = spectral and sgnet and not learned_filter
        self.gate = SpectralGate(self.group_size, gate_channels) if gated else nn.Identity()
        if spatial == "sequence":
            groups = channels // self.group_size if self.convolves_groups else channels
            self.conv = nn.Conv1d(channels, channels, 3, padding=1, groups=groups)
        elif spatial == "graph":
            # Rows: the node's own weight, its neighbours' weight, and the bias.
            self.mix = nn.Parameter(torch.empty(3, channels))
        self.norm = nn.LayerNorm(channels)

    def reset_own_parameters(self) -> None:
        if self.spatial == "graph":
            nn.init.uniform_(self.mix, -(0.5**0.5), 0.5**0.5)
        if self.learned_filter:
            nn.init.normal_(self.response, std=0.5)
            nn.init.zeros_(self.threshold)

    def spectrum(
        self, pos: Tensor, graph: Neighborhoods | None, clouds: Clouds, x: Tensor | None
    ) -> Any:
        raise NotImplementedError

    def spectral_path(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        raise NotImplementedError

    def _opened(self, filtered: Tensor) -> Tensor:
        """The gates of a learned filter, which start around one."""
        return 2 * (filtered - self.threshold).sigmoid()

    @uncompiled
    def geometry(
        self,
        pos: Tensor,
        edge_index: Any = None,
        batch: Tensor | Clouds | None = None,
        x: Tensor | None = None,
    ) -> SCRGeometry:
        """The graph's weights and spectrum. ``x`` only tells coincident points apart."""
        points, clouds = checked_clouds(pos, batch)
        given = None if edge_index is None else self.given_graph(edge_index, clouds, "keep")
        spectrum = self.spectrum(points, given, clouds, x) if self.spectral else None
        diffusion = None
        if self.spatial == "graph" or (self.spectral and self.spectral_path_diffuses):
            diffusion = _diffusion(
                points, given or nearest_graph(points, clouds, x, self.k, "drop")
            )
        sequences = clouds.padding() if self.spatial == "sequence" else None
        made_from = self.provenance(pos=pos, edge_index=edge_index, batch=batch)
        return SCRGeometry(pos.size(0), diffusion, sequences, spectrum, made_from)

    def diffuse(self, x: Tensor, diffusion: Any) -> Tensor:
        graph, weight = diffusion
        if self.messages_are_stock and is_plain(self.aggr_module, SumAggregation):
            return neighbor_sum(x, graph, weight)
        order = self.listing(graph)
        # propagate_type: (x: Tensor, weight: Tensor, edge_id: OptTensor)
        return self.propagate(
            self.edges(graph, order),
            x=x,
            weight=listed(weight, order).to(x.dtype),
            edge_id=listed(graph.edge_id, order),
        )

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight[:, None] * x_j

    def spatial_path(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        return self._mix_and_shuffle(x, self._surroundings(x, geometry))

    def _surroundings(self, x: Tensor, geometry: SCRGeometry) -> Tensor:
        """The part of the spatial path that reads other rows."""
        if geometry.sequences is not None:
            return geometry.sequences.unpad(convolve(self.conv, geometry.sequences.pad(x)))
        return self.diffuse(x, geometry.diffusion) if self.spatial == "graph" else x

    def _mix_and_shuffle(self, x: Tensor, around: Tensor) -> Tensor:
        if self.spatial == "graph":
            own, neighbors, bias = self.mix
            around = bias.addcmul(own, x).addcmul(neighbors, around)
        groups = around.reshape(x.size(0), self.channels // self.group_size, self.group_size)
        return (groups.mT if self.shuffle else groups).flatten(1)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        pos: Tensor,
        batch: Tensor | None = None,
        geometry: SCRGeometry | None = None,
    ) -> Tensor:
        self.settle_widths(channels=width_of(x))
        check_features(x, pos, self.channels)
        shared = self.shared_or_new(geometry, pos, edge_index, batch, x)
        x = for_kernels(x)
        gates = [self.spectral_path(x, shared)] if self.spectral else []
        if not (is_stock(self, "spatial_path", SCR) and suits_blocks(self, x, self.norm)):
            return self._join(x, self.spatial_path(x, shared), *gates)

        def finish(x: Tensor, around: Tensor, *gates: Tensor) -> Tensor:
            return self._join(x, self._mix_and_shuffle(x, around), *gates)

        return blockwise(self, finish, x, self._surroundings(x, shared), *gates)

    def _join(self, x: Tensor, local: Tensor, gates: Tensor | None = None) -> Tensor:
        return self.norm(for_weights(x + local if gates is None else x.addcmul(local, gates), self))
