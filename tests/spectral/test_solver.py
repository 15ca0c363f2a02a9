"""The sparse solver's two routes, and what the solvers do when they fail."""

import numba
import numpy as np
import pytest
import torch
from clouds import close, lattice, threads, untidy_graph
from oracles import spectra
from scipy import sparse

from pyg_spectral.ops import knn_graph, radius_graph, use_reference
from pyg_spectral.ops.cpu import eigh as kernel
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.spectral import (
    band_split,
    chebyshev_filter,
    fourier_basis,
    laplace_beltrami,
    point_graph,
)
from pyg_spectral.spectral.cholesky import Factor
from pyg_spectral.spectral.laplacian import adjacency_matrix, laplacian_matrix


def spider(legs, length):
    """Each frequency of a leg repeats once less than there are legs."""
    ends = torch.arange(1, legs * length + 1)
    return torch.stack([torch.where(ends % length == 1, 0, ends - 1), ends])


def hypercube(dimensions):
    nodes = torch.arange(2**dimensions).repeat(dimensions)
    return torch.stack([nodes, nodes ^ 1 << torch.arange(len(nodes)) // 2**dimensions])


GRAPHS = {
    "volume": lambda: knn_graph(torch.rand(700, 3), 8),
    "random": lambda: torch.randint(700, (2, 4000)).unique(dim=1),
    "spider": lambda: spider(40, 16),
    "hypercube": lambda: hypercube(9),
    "tree": lambda: torch.stack([torch.arange(1, 600), torch.arange(599) // 2]),
}


@pytest.fixture(params=["factor", "polynomial"])
def route(request, monkeypatch):
    work = {"factor": 1e12, "polynomial": 0}[request.param]
    monkeypatch.setattr("pyg_spectral.spectral.lowest._WORK_PER_ENTRY", work)
    monkeypatch.setattr("pyg_spectral.spectral.eigen.MAX_DENSE_NODES", 400)  # No way out.


def sparse_laplacian(edges):
    return laplacian_matrix(adjacency_matrix(edges, None, int(edges.max()) + 1), None)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_factor_solves(name):
    matrix = sparse.block_diag([sparse_laplacian(GRAPHS[name]()), np.eye(40)], format="csr")
    factor, right = Factor.of(matrix, 0.01), np.random.default_rng(0).random((matrix.shape[0], 16))
    x, block = np.empty_like(right), right[factor.order]
    factor.solve(block)
    x[factor.order] = block
    np.testing.assert_allclose(matrix @ x + 0.01 * x, right, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "k"), [("volume", 20), ("random", 9), ("hypercube", 30), ("spider", 22), ("tree", 9)]
)
def test_both_routes_find_every_copy(route, name, k):
    edges = spider(21, 60) if name == "spider" else GRAPHS[name]()
    values, vectors, _ = fourier_basis(edges, k=k, dtype=torch.float64)
    matrix = spectra.laplacian(edges, len(vectors))
    if name == "spider":  # A leg that is held at one end.
        close(values[0, 1:21], torch.full((20,), 2 - 2 * np.cos(np.pi / 121)), 1e-7)
    else:
        close(values[0], spectra.eigenpairs(matrix)[0][:k])
    close(vectors.T @ vectors, torch.eye(k))
    close(vectors * values, matrix @ vectors, 1e-7)


def test_parts_that_barely_touch(route):
    pos = torch.rand(900, 2)
    edges = knn_graph(pos, 8)
    weight = torch.where((pos[edges, 0] > 0.5).sum(dim=0) == 1, 1e-30, torch.rand(7200).double())
    expected = spectra.eigenpairs(spectra.laplacian(edges, 900, weight))[0]
    close(fourier_basis(edges, weight, k=6).values[0], expected[:6])


@pytest.mark.parametrize("name", ["lattice", "limp"])
def test_many_frequencies_are_precise_however_far_they_range(name, monkeypatch):
    monkeypatch.setattr("pyg_spectral.spectral.eigen.MAX_DENSE_NODES", 400)
    if name == "lattice":
        edges = radius_graph(lattice(28, 28), 1.1)
        weight = torch.ones(edges.size(1)).double()
    else:  # Twenty frequencies near zero force a shift too low for the inverse's cube.
        edges = torch.stack([torch.arange(783), torch.arange(1, 784)])
        weight = torch.where(edges[0] < 20, 1e-9, 1.0).double()
    values, vectors, _ = fourier_basis(edges, weight, k=48)
    matrix = spectra.laplacian(edges, 784, weight)
    close(values[0], spectra.eigenpairs(matrix)[0][:48])
    close(vectors.T @ vectors, torch.eye(48))
    close(vectors * values, matrix @ vectors, 1e-7)


def test_stiff_edges_do_not_raise_the_low_frequencies():
    edges = torch.stack([torch.arange(999), torch.arange(1, 1000)])
    weight = torch.where(edges[0] % 2 == 0, 2.0**24, 1.0).double()  # A path of 500 pairs.
    expected = 1 - torch.cos(torch.pi * torch.arange(1, 4).double() / 500)
    assert fourier_basis(edges, weight, k=4).values[0, 1:] == pytest.approx(expected, rel=3e-4)


def test_weights_without_a_real_spectrum_are_refused(route):
    edges = radius_graph(lattice(25, 25), 1.1)
    weight = torch.where((edges == 300).any(dim=0), -1.0, 1.0)
    with pytest.raises(ValueError, match="negative frequency"):
        fourier_basis(edges, weight, k=4, mass=torch.ones(625))


def test_a_search_that_does_not_converge_falls_back_or_raises(monkeypatch):
    edges = knn_graph(torch.rand(450, 2), 8)
    expected = fourier_basis(edges, k=4)
    monkeypatch.setattr("pyg_spectral.spectral.lowest._RESIDUAL", -1)
    close(fourier_basis(edges, k=4).vectors, expected.vectors)
    monkeypatch.setattr("pyg_spectral.spectral.eigen.MAX_DENSE_NODES", 400)
    with pytest.raises(ValueError, match="did not converge"):
        fourier_basis(edges, k=4)


def test_a_volume_needs_no_long_search_and_has_its_own_limit(monkeypatch):
    monkeypatch.setattr("pyg_spectral.spectral.lowest._WORK_PER_ENTRY", 0)
    monkeypatch.setattr("pyg_spectral.spectral.lowest._MAX_BASIS_VALUES", 208 * 27_000)
    grid = radius_graph(lattice(30, 30, 30), 1.1)
    values = fourier_basis(grid, k=10).values[0]
    close(values[1:4], torch.full((3,), 2 - 2 * np.cos(np.pi / 30)))
    monkeypatch.setattr("pyg_spectral.spectral.lowest.MAX_VOLUME_NODES", 26_999)
    with pytest.raises(ValueError, match="limited to 26,999 connected points"):
        fourier_basis(grid, k=10)


def test_threads_give_the_serial_basis():
    edges = knn_graph(torch.rand(3000, 2), 8)
    serial = fourier_basis(edges, k=4).vectors
    with threads(2):
        close(fourier_basis(edges, k=4).vectors, serial)


def test_fans_of_triangles_leave_the_factor_sparse():
    rim, hubs = torch.arange(20_000), torch.arange(20_000, 20_100)
    spokes = torch.stack([rim, hubs[rim // 200]])
    edges = torch.cat(
        [torch.stack([rim, rim.roll(1)]), spokes, hubs[torch.randint(100, (2, 300))]], 1
    )
    assert len(Factor.of(sparse_laplacian(edges), 1.0).panels) < 30 * len(rim)


def test_points_that_are_tied_together_do_not_slow_the_search(monkeypatch):
    pos = torch.rand(700, 2).double()
    edges, weights, mass = laplace_beltrami(pos)
    expected = fourier_basis(edges, weights, k=8, mass=mass).values
    monkeypatch.setattr("pyg_spectral.spectral.eigen.MAX_DENSE_NODES", 400)
    edges, weights, mass = laplace_beltrami(pos.repeat(6, 1))
    close(fourier_basis(edges, weights, k=8, mass=mass).values, expected, 1e-5)


def test_a_pile_of_duplicates_leaves_the_factor_linear():
    pos = torch.cat([torch.zeros(20_000, 2), torch.rand(2000, 2)])
    matrix = sparse_laplacian(point_graph(pos))
    assert len(Factor.of(matrix, 1.0, max_work=2000 * len(pos)).panels) < 40 * len(pos)
    bands = band_split(pos)
    close(bands.sum(dim=1), pos)
    assert bands[:20_000].std(dim=0).max() < 1e-3


@pytest.mark.parametrize("normalization", [None, "sym"])
def test_the_kernel_for_small_graphs_settles_as_the_reference_does(normalization):
    for edges in untidy_graph(), hypercube(4), spider(5, 3):
        found = fourier_basis(edges, normalization=normalization, dtype=torch.float64)
        with use_reference():
            expected = fourier_basis(edges, normalization=normalization, dtype=torch.float64)
        close(found.values, expected.values)
        close(found.vectors, expected.vectors, 1e-7)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_dense_kernel_hands_over_what_it_cannot_solve(scale):
    matrices = torch.randn(2, 9, 9).double()
    matrices = matrices + matrices.mT
    scales = torch.tensor([[1.0], [scale]], dtype=torch.float64)
    values, vectors = eigh(matrices * scales[:, None])
    close(vectors * (values / scales)[:, None] @ vectors.mT, matrices)


def test_the_dense_kernel_knows_when_it_has_not_converged():
    @numba.njit
    def converges(tolerance):
        return kernel._diagonalize(np.arange(3.0), np.full(3, 1e-3), np.eye(3, 16), tolerance)

    assert converges(1e-16) and not converges(-1.0)


@pytest.mark.parametrize("size", [3, 200])
def test_a_matrix_that_is_not_finite_is_refused(size):
    with pytest.raises(ValueError, match="NaN"):
        eigh(torch.full((1, size, size), torch.nan, dtype=torch.float64))


def test_a_response_too_steep_to_sample_is_refused():
    with pytest.raises(ValueError, match="very steep"):
        chebyshev_filter(torch.rand(3, 1), spider(1, 2), lambda f: torch.exp(-1e12 * f))
