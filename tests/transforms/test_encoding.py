import pytest
import torch
import torch_geometric.transforms as pyg
from clouds import BACKENDS, close
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_undirected

from pyg_spectral.ops import knn_graph
from pyg_spectral.transforms import AddLaplacianEigenvectorPE

ENCODE = AddLaplacianEigenvectorPE(4, "pe")


def graph(nodes, isolated=0):
    edges = knn_graph(torch.rand(nodes, 3), 6)
    edges, weight = to_undirected(edges, torch.rand(edges.size(1)).double() + 0.5)
    return Data(edge_index=edges, edge_weight=weight, num_nodes=nodes + isolated)


@BACKENDS
@pytest.mark.parametrize(("nodes", "isolated"), [(40, 0), (40, 3), (200, 2), (450, 5)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_vectors_are_pygs_with_fixed_signs(backend, nodes, isolated, weighted):
    data = graph(nodes, isolated)
    data.edge_weight = data.edge_weight if weighted else None
    expected = pyg.AddLaplacianEigenvectorPE(4, "pe", is_undirected=True)(data).pe
    with backend():
        found = ENCODE(data).pe
    assert found.dtype == expected.dtype and "pe" not in data
    close(found, expected * expected.pow(3).sum(dim=0).sign(), 1e-6 if weighted else 1e-3)


@pytest.mark.parametrize("nodes", [0, 1, 2, 3, 5])
def test_tiny_graphs_are_padded(nodes):
    edges = torch.stack([torch.arange(nodes)[:-1], torch.arange(nodes)[1:]])
    found = ENCODE(Data(edge_index=edges, num_nodes=nodes)).pe
    close(found.T @ found, torch.diag(torch.arange(4) < nodes - 1).float())


@pytest.mark.parametrize("sizes", [(20, 1, 35, 3), (20, 170)])
@pytest.mark.parametrize("name", ["pe", None])
def test_a_batch_is_its_graphs_and_still_comes_apart(sizes, name):
    encode, graphs = AddLaplacianEigenvectorPE(4, name, tol=1e-3), [graph(n) for n in sizes]
    batch, key = Batch.from_data_list(graphs), name or "x"
    out = encode(batch)
    for found, alone in zip(out.to_data_list(), graphs, strict=True):
        close(found[key], encode(alone)[key])
    assert key not in batch and key not in batch[0]
    order = torch.randperm(batch.num_edges)
    batch.edge_index, batch.edge_weight = batch.edge_index[:, order], batch.edge_weight[order]
    close(encode(batch)[key], out[key])


def test_the_encoding_can_extend_x():
    data = graph(10).update({"x": torch.ones(10)})
    close(AddLaplacianEigenvectorPE(4, None)(data).x[:, 1:], ENCODE(data).pe)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_nodes": 5}, "names nodes"),
        ({"edge_weight": torch.ones(3)}, "shape"),
        ({"edge_weight": torch.tensor([1, torch.nan])}, "finite"),
        ({"edge_weight": torch.tensor([1, -1])}, "negative"),
        ({"batch": torch.arange(10) // 5}, "different graphs"),
        ({"edge_index": None}, "no 'edge_index'"),
    ],
)
def test_mistakes_are_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        ENCODE(Data(**{"edge_index": torch.tensor([[0, 1], [1, 9]]), "num_nodes": 10, **change}))
