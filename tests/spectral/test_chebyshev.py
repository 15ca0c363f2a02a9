import numpy as np
import pytest
import torch
from clouds import BACKENDS, DTYPES, agree, batch_of, close, ring, untidy_graph
from numpy.polynomial import chebyshev
from oracles import spectra
from torch_geometric.nn import ChebConv
from torch_geometric.utils import to_undirected

from pyg_spectral.ops import knn_graph
from pyg_spectral.spectral import chebyshev_coefficients, chebyshev_filter


def heat(frequency):
    return torch.exp(-frequency)


def test_coefficients_are_numpys():
    expected = chebyshev.chebinterpolate(lambda t: np.exp(-2.5 * (t + 1)), 60)[:13]
    close(chebyshev_coefficients(heat, 12, 5.0), torch.from_numpy(expected))


def test_damping_stops_a_step_from_ringing():
    plain, damped = (
        chebyshev.chebval(
            np.linspace(-1, 1, 500), chebyshev_coefficients(lambda f: f < 1, 40, 2, d).numpy()
        )
        for d in (False, True)
    )
    assert plain.max() > 1.05
    assert 0 <= damped.min() < 0.001 and 0.999 < damped.max() <= 1


@pytest.mark.parametrize(
    ("normalization", "orders"), [(None, (2, 8, 16, 40)), ("sym", (0, 2, 5, 12))]
)
def test_converges_to_the_exact_filter(normalization, orders):
    edges, x = untidy_graph(), torch.randn(25, 3).double()
    edges = edges[:, edges[0] != edges[1]]
    weight = torch.rand(edges.size(1))
    exact = spectra.exact_filter(x, spectra.laplacian(edges, 25, weight, normalization), heat)
    filtered = (chebyshev_filter(x, edges, heat, n, weight, None, normalization) for n in orders)
    errors = torch.stack([(got - exact).abs().max() for got in filtered])
    assert (errors[1:] < errors[:-1] / 3).all() and errors[-1] < 1e-10


@BACKENDS
@DTYPES
def test_learned_coefficients_match_chebconv(backend, dtype):
    edges = to_undirected(knn_graph(torch.rand(30, 3), 4))

    def theirs(x, coefficients):
        weights = {
            f"lins.{i}.weight": c * torch.eye(5).double() for i, c in enumerate(coefficients)
        }
        arguments = x, edges, torch.ones(edges.size(1)).double(), None, torch.tensor(2.0).double()
        return torch.func.functional_call(ChebConv(5, 5, 4, bias=False), weights, arguments)

    def ours(x, coefficients):
        return chebyshev_filter(x, edges, coefficients, normalization="sym")

    with backend(), torch.autocast("cpu"):
        agree(ours, theirs, [torch.randn(30, 5), torch.randn(4)], dtype)


@pytest.mark.parametrize("response", [heat, [0.5, -1.0, 2.0]], ids=["response", "coefficients"])
def test_graphs_ignore_their_batch_mates(response):
    graphs = [knn_graph(ring(9), 2), knn_graph(torch.rand(20, 3), 12), torch.zeros(2, 0).long()]
    x, edges = torch.randn(31, 2).double(), torch.cat([graphs[0], graphs[1] + 9], dim=1)
    pairs = zip(x.split([9, 20, 2]), graphs, strict=True)
    alone = torch.cat([chebyshev_filter(*pair, response, 3) for pair in pairs])
    close(chebyshev_filter(x, edges, response, 3, batch=batch_of([9, 0, 20, 2])), alone)


def test_a_high_order_is_stable_at_the_edge_of_the_spectrum():
    x, edges = torch.randn(20, 2), knn_graph(ring(20), 2)
    exact = spectra.exact_filter(x.double(), spectra.laplacian(edges, 20), torch.sin)
    close(chebyshev_filter(x, edges, torch.sin, 1500), exact)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"order": -1}, "order"),
        ({"lambda_max": 0.0}, "lambda_max"),
        ({"response": []}, "coefficients"),
        ({"x": torch.ones(3)}, "shape"),
        ({"batch": batch_of([1, 2])}, "different graphs"),
    ],
)
def test_mistakes_are_named(settings, cause):
    given = {"x": torch.ones(3, 1), "edge_index": torch.tensor([[0], [1]]), "response": heat}
    with pytest.raises(ValueError, match=cause):
        chebyshev_filter(**{**given, **settings})
