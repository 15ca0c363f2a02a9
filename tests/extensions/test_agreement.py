import pytest
import torch
import torch_geometric.typing
from clouds import batch_of, close, one_thread, untidy_graph  # noqa: F401
from nn.layers import EACH_LAYER, LAYERS, build, inputs

from pyg_spectral import ops, spectral

pytestmark = pytest.mark.extensions

SIZES, QUERIES = [100, 3, 257, 40], [7, 5, 30, 1]


@pytest.fixture
def cluster():
    return pytest.importorskip("torch_cluster")


def pairs(edges):
    return sorted(edges.T.tolist())


@pytest.mark.parametrize("ratio", [0.1, 0.25, 0.3, 0.7, 1.0])
@pytest.mark.parametrize("dimensions", [2, 3, 8])
def test_fps(cluster, ratio, dimensions):
    given = torch.rand(400, dimensions), batch_of(SIZES), ratio, False
    assert ops.fps(*given).equal(cluster.fps(*given))


@pytest.mark.parametrize("dimensions", [2, 3, 8])
def test_between_clouds(cluster, dimensions):
    x, y = torch.rand(400, dimensions), torch.rand(43, dimensions)
    batches, r = (batch_of(SIZES), batch_of(QUERIES)), dimensions / 10
    assert ops.knn(x, y, 9, *batches).equal(cluster.knn(x, y, 9, *batches))
    # Of an overfull ball, each keeps a different share.
    assert pairs(ops.radius(x, y, r, *batches, 400)) == pairs(
        cluster.radius(x, y, r, *batches, 400)
    )


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_graphs(cluster, loop, flow):
    pos, batch = torch.rand(400, 3), batch_of(SIZES)
    nearest, within = (pos, 9, batch, loop, flow), (pos, 0.3, batch, loop, 400, flow)
    assert ops.knn_graph(*nearest).equal(cluster.knn_graph(*nearest))
    assert pairs(ops.radius_graph(*within)) == pairs(cluster.radius_graph(*within))


def transposed_adjacency(edges, weight=None):
    sparse = pytest.importorskip("torch_sparse")
    return sparse.SparseTensor.from_edge_index(edges, weight, (25, 25)).t()


@EACH_LAYER
def test_layers_take_a_sparse_tensor(name):
    layer, (x, pos), edges = build(name), inputs(), untidy_graph()
    close(layer(x, transposed_adjacency(edges), pos), layer(x, edges, pos))


@pytest.mark.parametrize("weighted", [False, True])
def test_spectra_take_a_sparse_tensor(weighted):
    edges, x = untidy_graph(), torch.randn(25, 2)
    weight = torch.rand(edges.size(1)) if weighted else None
    adj_t = transposed_adjacency(edges, weight)
    close(
        spectral.fourier_basis(adj_t).values, spectral.fourier_basis(edges, weight, None, 25).values
    )
    expected = spectral.chebyshev_filter(x, edges, torch.cos, edge_weight=weight)
    close(spectral.chebyshev_filter(x, adj_t, torch.cos), expected)


@EACH_LAYER
def test_messages_aggregated_by_torch_scatter(name):
    pytest.importorskip("torch_scatter")
    assert torch_geometric.typing.WITH_TORCH_SCATTER
    layer, (x, pos), edges = build(name), inputs(), untidy_graph()
    layer.register_message_forward_hook(lambda *args: None)
    close(layer(x, edges, pos), LAYERS[name][1](layer, x, edges, pos))
