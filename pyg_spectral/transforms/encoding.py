"""Laplacian eigenvectors as positional encodings."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.transforms.add_positional_encoding import add_node_attr

from pyg_spectral.arguments import check_counts
from pyg_spectral.ops.batching import batch_to_ptr
from pyg_spectral.ops.cpu.bases import small_bases
from pyg_spectral.ops.cpu.eigh import MAX_SIZE
from pyg_spectral.ops.dispatch import precise, reference_only
from pyg_spectral.spectral.fourier import basis_of
from pyg_spectral.spectral.graph import given_graph
from pyg_spectral.transforms.spectral import own_edges

# PyG passes these to ARPACK. They steer its iteration, and do not change what it is to find.
_ARPACK_SETTINGS = "maxiter", "ncv", "rng", "tol", "v0"
# As in PyG, so that nodes without edges do not use up the lowest frequencies.
_ISOLATED = 1.0


def _is_edge_list(edges: Any, weight: Any) -> bool:
    return (
        type(edges) is Tensor
        and (edges.dtype, edges.layout, edges.dim(), len(edges))
        == (torch.long, torch.strided, 2, 2)
        and (weight is None or weight.shape == edges.shape[1:])
    )


class AddLaplacianEigenvectorPE(BaseTransform):
    r"""Replaces :class:`torch_geometric.transforms.AddLaplacianEigenvectorPE`: adds the :obj:`k`
    eigenvectors of the normalised Laplacian that follow the first.

    Signs are fixed, as by :func:`~pyg_spectral.spectral.fourier_basis`. A graph of too few nodes
    is padded with zeros, a directed one is made undirected, and a batch is encoded graph by graph.

    Args:
        k (int): The number of eigenvectors.
        attr_name (str, optional): The attribute to set, or :obj:`None` to append to :obj:`x`.
            (default: :obj:`"laplacian_eigenvector_pe"`)
        is_undirected (bool): PyG's hint for speed, which is not needed. (default: :obj:`False`)
        **kwargs (optional): ARPACK's :obj:`tol`, :obj:`maxiter`, :obj:`ncv`, :obj:`v0` and
            :obj:`rng`, which are not needed either: the result is always fully converged.

    Example:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from pyg_spectral.transforms import AddLaplacianEigenvectorPE
        >>> pair = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=2)
        >>> AddLaplacianEigenvectorPE(2, attr_name="pe")(pair).pe
        tensor([[-0.7071,  0.0000],
                [ 0.7071,  0.0000]])
    """

    def __init__(
        self,
        k: int,
        attr_name: str | None = "laplacian_eigenvector_pe",
        is_undirected: bool = False,
        **kwargs: Any,
    ) -> None:
        check_counts(k=k)
        if others := sorted(set(kwargs) - set(_ARPACK_SETTINGS)):
            raise ValueError(
                f"{others[0]!r} is not a setting of this encoding. Of ARPACK's it takes "
                f"{', '.join(_ARPACK_SETTINGS)}; for other eigenvectors use fourier_basis."
            )
        self.k, self.attr_name, self.is_undirected = k, attr_name, is_undirected

    def _vectors(self, data: Data, nodes: int, batch: Tensor | None) -> Tensor:
        edges, weight = data.edge_index, data.edge_weight
        ptr = np.array([0, nodes])
        if batch is not None:
            ptr = batch_to_ptr(batch, torch.empty(nodes, 0)).numpy()
        # For a small graph, the general route's checks would take longer than the work.
        are_small = nodes <= MAX_SIZE or np.diff(ptr).max() <= MAX_SIZE
        if are_small and _is_edge_list(edges, weight) and not reference_only():
            weights = (
                None if weight is None else weight.detach().cpu().double().contiguous().numpy()
            )
            _, vectors, solved = small_bases(
                edges.cpu().numpy(), weights, ptr, self.k + 1, True, _ISOLATED
            )
            if solved.all():
                dtype = (
                    np.float64 if getattr(weight, "dtype", None) == torch.float64 else np.float32
                )
                return torch.from_numpy(vectors[:, 1:].astype(dtype)).to(edges.device)
        edges, weight = own_edges(data, nodes)
        like = edges.new_empty(0, dtype=torch.float32) if weight is None else precise(weight)
        graph = given_graph(edges, weight, None, batch, nodes)
        return basis_of(graph, self.k + 1, "sym", like, _ISOLATED).vectors[:, 1:].contiguous()

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise ValueError(f"{type(self).__name__} takes a Data, got {type(data).__name__}")
        batch = data.batch
        nodes = (data.num_nodes or 0) if batch is None else len(batch)
        add_node_attr(data, self._vectors(data, nodes, batch), self.attr_name)
        if batch is not None and hasattr(data, "_slice_dict"):  # So that it still comes apart.
            key, ptr = self.attr_name or "x", batch_to_ptr(batch, batch, data.num_graphs).cpu()
            data._slice_dict = data._slice_dict | {key: ptr}
            data._inc_dict = data._inc_dict | {key: torch.zeros_like(ptr[1:])}
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k}, attr_name={self.attr_name!r})"
