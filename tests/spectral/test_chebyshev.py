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


@pytest.mark.parametrize("normalization", [None, "sym", "rw"])
@pytest.mark.parametrize("lambda_max", [30.0, torch.tensor(30.0), torch.tensor([30.0, 40.0])])
def test_takes_chebconvs_arguments_in_all_their_forms(normalization, lambda_max):
    batch, conv = batch_of([12, 9]), ChebConv(2, 2, 4, normalization, bias=False).double()
    edges = to_undirected(knn_graph(torch.rand(21, 3), 3, batch))
    edges, coefficients = torch.cat([edges, edges], dim=1), [0.5, -1.0, 2.0, 0.7]
    for lin, coefficient in zip(conv.lins, coefficients, strict=True):
        lin.weight.data = coefficient * torch.eye(2).double()

    def ours(x, strength):
        weight = strength[edges].sum(dim=0)
        return chebyshev_filter(
            x, edges, coefficients, None, weight, batch, normalization, lambda_max
        )

    def theirs(x, strength):
        return conv(x, edges, strength[edges].sum(dim=0), batch, lambda_max)

    agree(ours, theirs, [torch.randn(3, 21, 2), torch.rand(21)])


def test_edge_weights_get_the_matrix_exponentials_gradient():
    edges = untidy_graph()

    def dense(x, weight):
        links = weight.new_zeros(25, 25).index_put(tuple(edges), weight)
        links = links.maximum(links.T)
        return torch.matrix_exp(links - links.sum(dim=1).diag()) @ x

    inputs = [torch.randn(25, 2), torch.rand(edges.size(1))]
    agree(lambda x, w: chebyshev_filter(x, edges, heat, None, w), dense, inputs, tolerance=1e-8)


def test_repeated_edges_count_alike_with_and_without_weights():
    x, edges = torch.randn(25, 2).double(), untidy_graph()
    edges = torch.cat([edges, edges[:, :9]], dim=1)
    for learned in False, True:
        ones = torch.ones(edges.size(1), requires_grad=learned)
        close(chebyshev_filter(x, edges, heat, None, ones), chebyshev_filter(x, edges, heat))


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (lambda f: torch.exp(-500 * f), 1e-5),
        (lambda f: torch.exp(-20 * (f - 3) ** 2), 1e-5),
        (lambda f: (2 - f).relu(), 5e-3),
    ],
    ids=["steep", "narrow", "kinked"],
)
def test_the_default_order_follows_the_response(response, error):
    x, edges = torch.randn(200, 2), knn_graph(torch.rand(200, 2), 5)
    exact = spectra.exact_filter(x.double(), spectra.laplacian(edges, 200), response)
    close(chebyshev_filter(x, edges, response), exact, error)
    close(chebyshev_filter(x, edges, response, tolerance=1e-2), exact, 5e-2)


@pytest.mark.parametrize("order", [3, None])
@pytest.mark.parametrize("response", [heat, [0.5, -1.0, 2.0]], ids=["response", "coefficients"])
def test_graphs_ignore_their_batch_mates(response, order):
    graphs = [knn_graph(ring(9), 2), knn_graph(torch.rand(20, 3), 12), torch.zeros(2, 0).long()]
    x, edges = torch.randn(31, 2).double(), torch.cat([graphs[0], graphs[1] + 9], dim=1)
    pairs = zip(x.split([9, 20, 2]), graphs, strict=True)
    alone = torch.cat([chebyshev_filter(*pair, response, order) for pair in pairs])
    close(chebyshev_filter(x, edges, response, order, batch=batch_of([9, 0, 20, 2])), alone)


def test_a_high_order_is_stable_at_the_edge_of_the_spectrum():
    x, edges = torch.randn(20, 2), knn_graph(ring(20), 2)
    exact = spectra.exact_filter(x.double(), spectra.laplacian(edges, 20), torch.sin)
    close(chebyshev_filter(x, edges, torch.sin, 1500), exact)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"order": -1}, "order"),
        ({"lambda_max": 0.0}, "lambda_max"),
        ({"lambda_max": torch.ones(2)}, "one for each"),
        ({"normalization": "left"}, "normalization"),
        ({"response": lambda f: f < 1}, "step.*order"),
        ({"response": lambda f: (f - 1).log()}, "finite"),
        ({"order": 3, "tolerance": 0.1}, "tolerance"),
        ({"edge_weight": -torch.ones(1, requires_grad=True)}, "negative"),
        ({"response": []}, "coefficients"),
        ({"x": torch.ones(3)}, "shape"),
        ({"batch": batch_of([1, 2])}, "different graphs"),
    ],
)
def test_mistakes_are_named(settings, cause):
    given = {"x": torch.ones(3, 1), "edge_index": torch.tensor([[0], [1]]), "response": heat}
    with pytest.raises(ValueError, match=cause):
        chebyshev_filter(**{**given, **settings})
