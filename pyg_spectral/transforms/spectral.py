"""The choice of graph that all spectral transforms offer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.ops.batching import check_points, ptr_to_batch
from pyg_spectral.ops.dispatch import precise
from pyg_spectral.ops.order import canonical_frames
from pyg_spectral.spectral.graph import Graph, given_graph, neighbor_graph
from pyg_spectral.spectral.laplacian import weighted_edges
from pyg_spectral.spectral.surface import surface_graph
from pyg_spectral.transforms.base import PointTransform, tie_breaker

GRAPHS = "knn", "edges", "surface"


def own_edges(data: Data, nodes: int) -> tuple[Tensor, Tensor | None]:
    links = next((data[key] for key in ("edge_index", "adj_t", "adj") if key in data), None)
    if links is None:
        raise ValueError(
            "The sample has no 'edge_index'. Add one with KNNGraph or PyG's FaceToEdge, or choose "
            "another 'graph'."
        )
    return weighted_edges(links, data.get("edge_weight"), nodes)


class SpectralTransform(PointTransform):
    k: int
    graph: str

    def __post_init__(self) -> None:
        check_counts(k=self.k)
        check_choice("graph", self.graph, GRAPHS)

    def count_points(self, data: Data) -> int:
        if self.graph == "edges" and data.pos is None:
            return data.num_nodes or 0
        if data.pos is None and "edge_index" in data:
            raise ValueError(f"graph={self.graph!r} needs 'pos'. graph='edges' works without it.")
        return len(check_points(data.pos))

    def signal_name(self, data: Data, name: str = "pos") -> str:
        """In a graph without points, ``x`` stands in for ``pos``."""
        return "x" if name == "pos" and self.graph == "edges" and data.pos is None else name

    def signal(self, data: Data, name: str) -> Tensor:
        points = self.count_points(data)
        if name not in data:
            raise ValueError(f"{type(self).__name__} works on {name!r}, which the sample lacks")
        signal = check_points(data[name], name)
        if len(signal) != points:
            raise ValueError(f"'{name}' has {len(signal)} rows, for {points} points")
        return signal

    def links(self, data: Data) -> dict[str, Tensor]:
        """What the graph is made from, apart from the points."""
        if self.graph != "edges":
            return {"face": data.face} if self.graph == "surface" and "face" in data else {}
        edges, weight = own_edges(data, self.count_points(data))
        return {"edge_index": edges} | ({} if weight is None else {"edge_weight": weight})

    def like(self, data: Data) -> Tensor:
        """A tensor with the type and the device that results are to have."""
        return precise((data.pos if "pos" in data else [*self.links(data).values()][-1])[:0])

    def frame_numbers(self, data: Data) -> Tensor | None:
        """``time`` parts a graph only if it is a video's: of points, and crossed by no edge."""
        time = data.get("time")
        if self.graph != "edges" or time is None:
            return time
        if data.pos is None or time.shape != data.pos.shape[:1] or (time % 1).any():
            return None
        return time if torch.equal(*time[self.links(data)["edge_index"]]) else None

    def graph_of(self, data: Data, signal: Tensor | None = None) -> Graph:
        """A signal, or else ``x``, tells coincident points apart."""
        points, links, time = self.count_points(data), self.links(data), self.frame_numbers(data)
        if self.graph == "surface":
            return surface_graph(data.pos, links.get("face"), None, time)
        if data.pos is not None and (signal is None or signal is data.pos):
            signal = tie_breaker(data)
        if self.graph == "knn":
            return neighbor_graph(data.pos, None, self.k, time, signal)
        given = links["edge_index"], links.get("edge_weight"), None, None, points
        if data.pos is None:
            return given_graph(*given)
        frames = canonical_frames(data.pos, None, signal, time)
        return given_graph(*given, frames.order)._replace(ptr=frames.ptr.cpu())

    def split_links(self, batch: Data, ptr: Tensor) -> dict[str, Sequence[Tensor]]:
        if not (links := self.links(batch)):
            return {}
        name, ends = next(iter(links.items()))
        sample = ptr_to_batch(ptr, int(ptr[-1]))[ends]
        if (sample != sample[0]).any():
            raise ValueError(f"'{name}' links points that 'batch' puts in different samples")
        links[name], order = ends - ptr[sample], sample[0].argsort(stable=True)
        counts = sample[0].bincount(minlength=len(ptr) - 1).tolist()
        return {key: value[..., order].split(counts, dim=-1) for key, value in links.items()}
