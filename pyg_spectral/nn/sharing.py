"""Sharing a geometry among layers, and refusing one that was made for something else."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.utils import is_sparse

from pyg_spectral.ops.capture import refuse_tracing, transforming
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.graph import Neighborhoods, edge_list
from pyg_spectral.ops.memory import copied


class _Seen(NamedTuple):
    """A tensor as it was. Meeting the same one again, unchanged, takes no look at its values."""

    tensor: Tensor
    version: int | None
    copy: Tensor

    @staticmethod
    def of(tensor: Tensor) -> "_Seen":
        counted = not (torch.compiler.is_compiling() or tensor.is_inference())
        return _Seen(tensor, tensor._version if counted else None, copied(tensor.detach()))

    def matches(self, tensor: Tensor, message: str) -> bool:
        if torch.compiler.is_exporting() and tensor is self.tensor:
            return True
        if tensor.shape != self.copy.shape or tensor.device != self.copy.device:
            return False
        if torch.compiler.is_compiling():
            torch._assert_async((tensor == self.copy).all(), message)
            return True
        if tensor is self.tensor or (not transforming() and tensor.is_set_to(self.tensor)):
            # Tensors made in inference mode count no changes, and on a GPU a look means a wait.
            if tensor.is_inference():
                return not tensor.is_cpu or tensor.equal(self.copy)
            if tensor._version == self.version:
                return True
        return tensor.equal(self.copy)


class CheckedGraph(NamedTuple):
    """Stands in for the edges of a graph that a model made, with each node's own loop first."""

    graph: Neighborhoods
    edge_index: Tensor

    def as_tensor(self) -> Tensor:
        return self.edge_index


def _as_tensor(value: Any) -> Tensor | None:
    if isinstance(value, Clouds):
        return value.vector
    if value is not None and is_sparse(value):
        return edge_list(value, 1 << 62)
    return value.as_tensor() if hasattr(value, "as_tensor") else value


class Provenance(NamedTuple):
    """The settings and the arguments that a geometry was made from."""

    settings: tuple
    arguments: dict[str, _Seen | None]

    @staticmethod
    def of(settings: tuple, **arguments: Any) -> "Provenance":
        tensors = {name: _as_tensor(value) for name, value in arguments.items()}
        seen = {name: None if x is None else _Seen.of(x) for name, x in tensors.items()}
        return Provenance(settings, seen)

    def check(self, **arguments: Any) -> None:
        """An optional argument that the call leaves out is taken from the geometry."""
        refuse_tracing()
        for name, value in arguments.items():
            seen, tensor = self.arguments.get(name), _as_tensor(value)
            message = f"'geometry' was made for another '{name}' than this call's"
            if tensor is None and (seen is None or name != "edge_index"):
                continue
            if tensor is None or seen is None or not seen.matches(tensor, message):
                raise ValueError(message)


def geometry_for(
    layer: nn.Module | None, pos: Tensor, clouds: Clouds, graph: CheckedGraph | None = None
) -> Any:
    """A child's geometry, by default on its own graph; or ``None`` for a layer that has none."""
    ours: Any = layer
    return ours.geometry(pos, graph, clouds) if hasattr(layer, "fits") else None


def if_it_fits(layer: Any, geometry: Any) -> dict[str, Any]:
    """The keyword that passes a geometry on. A child with other settings builds its own."""
    return {"geometry": geometry} if hasattr(layer, "fits") and layer.fits(geometry) else {}
