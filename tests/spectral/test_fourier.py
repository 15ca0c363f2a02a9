import pytest
import torch
from clouds import BACKENDS, DTYPES, agree, batch_of, close, lattice, ring, untidy_graph
from oracles import spectra
from torch_geometric import EdgeIndex
from torch_geometric.utils import get_laplacian, to_undirected

from pyg_spectral.ops import knn_graph, radius_graph
from pyg_spectral.spectral import fourier_basis, gft, igft, laplacian

NORMALIZATIONS = pytest.mark.parametrize("normalization", [None, "sym"])


def dense(entries, values, nodes):
    return values.new_zeros(nodes, nodes).index_put(tuple(entries), values, accumulate=True)


def check_pairs(values, vectors, matrix, tolerance=None):
    close(values, spectra.eigenpairs(matrix)[0][: len(values)], tolerance)
    close(vectors.T @ vectors, torch.eye(len(values)), tolerance)
    close(vectors * values, matrix @ vectors.double(), tolerance)
    assert (values >= 0).all() and (values.diff() >= 0).all()


@pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")  # From torch, for any such tensor.
@NORMALIZATIONS
@pytest.mark.parametrize("weighted", [False, True])
def test_laplacian_of_a_directed_graph_is_scipys(normalization, weighted):
    edges = untidy_graph()
    edges = edges[:, edges[0] != edges[1]]
    weight = torch.rand(edges.size(1)) if weighted else None
    expected = spectra.laplacian(edges, 25, weight, normalization)
    close(dense(*laplacian(edges, 25, weight, normalization), 25), expected)
    matrix = dense(edges, weight if weighted else torch.ones(edges.size(1)), 25)
    for form in matrix.to_sparse(), matrix.to_sparse_csr(), matrix.to_sparse_csc():
        close(dense(*laplacian(form, 25, None, normalization), 25), expected)
    close(dense(*laplacian(EdgeIndex(edges), 25, weight, normalization), 25), expected)


@NORMALIZATIONS
def test_laplacian_is_pygs_also_with_loops(normalization):
    edges = to_undirected(knn_graph(torch.rand(20, 3), 4, loop=True))
    expected = get_laplacian(edges, None, normalization, torch.float64)
    close(dense(*laplacian(edges, 20, None, normalization), 20), dense(*expected, 20))


@BACKENDS
@DTYPES
@NORMALIZATIONS
@pytest.mark.parametrize("k", [None, 5])
def test_ragged_batches_are_padded_and_masked(backend, dtype, normalization, k):
    sizes = [3, 0, 33, 1, 2, 33]
    batch = batch_of(sizes)
    edges = knn_graph(torch.rand(len(batch), 3), 4, batch)
    weight = torch.rand(edges.size(1), dtype=dtype)
    matrix = spectra.laplacian(edges, len(batch), weight, normalization)
    with backend(), torch.autocast("cpu"):
        values, vectors, mask = fourier_basis(edges, weight, batch, None, k, normalization)
    assert values.dtype == vectors.dtype == dtype
    assert mask.tolist() == [[i < size for i in range(k or 33)] for size in sizes]
    assert not values[~mask].any() and not vectors[~mask[batch]].any()
    assert (vectors.double().pow(3).sum(dim=0) > 0).all()
    for graph in batch.unique():
        own, real = batch == graph, mask[graph]
        check_pairs(values[graph, real], vectors[own][:, real], matrix[own][:, own])


def islands():
    centres = 100 * torch.randn(30, 3).repeat_interleave(torch.tensor([450, *range(1, 30)]), dim=0)
    return radius_graph(centres + torch.rand_like(centres), 0.3, max_num_neighbors=99), len(centres)


LARGE = {
    "random": lambda: (knn_graph(torch.rand(500, 3), 6), 500),
    "ring": lambda: (knn_graph(ring(450), 2), 450),
    "path": lambda: (radius_graph(lattice(450), 1.1), 450),
    "square": lambda: (radius_graph(lattice(21, 21), 1.1), 441),
    "cube": lambda: (radius_graph(lattice(8, 8, 8), 1.1), 512),
    "star": lambda: (torch.stack([torch.arange(1, 420), torch.zeros(419).long()]), 420),
    "complete": lambda: (torch.triu_indices(410, 410, 1), 410),
    "duplicates": lambda: (knn_graph(torch.rand(150, 3).repeat(3, 1), 12), 450),
    "islands": islands,
    "no edges": lambda: (torch.zeros(2, 0).long(), 410),
}


@NORMALIZATIONS
@pytest.mark.parametrize("name", LARGE)
def test_partial_spectra_of_large_graphs(normalization, name):
    edges, nodes = LARGE[name]()
    basis = fourier_basis(edges, None, None, nodes, 11, normalization, dtype=torch.float64)
    matrix = spectra.laplacian(edges, nodes, None, normalization)
    check_pairs(basis.values[0], basis.vectors, matrix, 1e-6)


@pytest.mark.parametrize(
    ("make", "reach", "k"),
    [
        (lambda: lattice(4, 4, 3), 1.1, None),
        (lambda: ring(24), 0.3, None),
        (lambda: torch.cat([ring(8), ring(8) + 5]), 0.8, None),
        (lambda: lattice(21, 21), 1.1, 7),
    ],
    ids=["lattice", "ring", "twins", "large lattice"],
)
def test_coordinates_settle_repeated_eigenvalues(make, reach, k):
    pos = make().double()
    order = torch.randperm(len(pos))
    first, second = (fourier_basis(radius_graph(p, reach), k=k, pos=p) for p in (pos, pos[order]))
    close(second.vectors, first.vectors[order], 1e-6)


@pytest.mark.parametrize(("nodes", "k"), [(40, None), (450, 6)])
def test_signs_ignore_node_order(nodes, k):
    edges, place = knn_graph(torch.rand(nodes, 3), 6), torch.randperm(nodes)
    weight = torch.rand(edges.size(1)).double()
    first, second = (fourier_basis(e, weight, k=k).vectors for e in (edges, place[edges]))
    close(second[place], first, 1e-5)


@DTYPES
@pytest.mark.parametrize("sizes", [[9, 9], [5, 0, 12, 1]])
def test_transforms(dtype, sizes):
    batch = batch_of(sizes)
    basis = fourier_basis(knn_graph(torch.rand(18, 3), 3, batch), batch=batch, dtype=torch.float64)
    blocks, x = basis.vectors.split(sizes), torch.randn(18, 5)

    def forward(x):
        return torch.stack([u.T @ own for u, own in zip(blocks, x.split(sizes), strict=True)])

    there, back = (torch.autocast("cpu")(transform) for transform in (gft, igft))
    agree(lambda x: there(x, basis, batch), forward, [x], dtype)
    agree(lambda x: back(there(x, basis, batch), basis.vectors, batch), torch.clone, [x], dtype)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda e: fourier_basis(e, num_nodes=4097), "4,096 nodes.*chebyshev_filter"),
        (lambda e: fourier_basis(e, num_nodes=5000, k=5000), "4,096 nodes"),
        (lambda e: fourier_basis(radius_graph(lattice(5000), 1.1), k=3000), "4,096 nodes"),
        (lambda e: fourier_basis(e, k=0), "'k'"),
        (lambda e: fourier_basis(e, num_nodes=2), "names nodes"),
        (lambda e: fourier_basis(e, torch.tensor([1.0, -1])), "negative"),
        (lambda e: fourier_basis(e, torch.tensor([1.0, torch.nan])), "finite"),
        (lambda e: fourier_basis(e, torch.ones(3)), "shape"),
        (lambda e: fourier_basis(e, batch=batch_of([2, 1])), "different graphs"),
        (lambda e: fourier_basis(e, mass=torch.tensor([1.0, 0, 1])), "positive"),
        (lambda e: fourier_basis(e, num_nodes=3, mass=torch.ones(4)), "shape"),
        (lambda e: fourier_basis(e, mass=torch.ones(3), normalization="sym"), "already"),
        (lambda e: fourier_basis(e, -torch.ones(2), mass=torch.ones(3)), "negative frequency"),
        (lambda e: fourier_basis(radius_graph(lattice(130_000), 1.1), k=1000), "128,000"),
        (lambda e: fourier_basis(e, normalization="rw"), "normalization"),
        (lambda e: gft(torch.ones(4, 1), fourier_basis(e)), "each node"),
        (lambda e: igft(torch.ones(1, 2, 1), fourier_basis(e)), "shape"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(torch.tensor([[0, 1], [1, 2]]))
