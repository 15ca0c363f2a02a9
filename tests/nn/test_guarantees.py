import pytest
import torch
from clouds import BACKENDS, DEGENERATE, batch_of, close, dyadic, shuffle_within, untidy_graph
from nn.layers import EACH_GRAPH, EACH_LAYER, WIDTH, build, inputs

from pyg_spectral.ops import knn_graph, radius_graph


@EACH_LAYER
@EACH_GRAPH
def test_batch_independence(name, given):
    layer, sizes = build(name), [17, 0, 2, 30, 17]
    (x, pos), batch = inputs(66), batch_of(sizes)
    x, pos = x * (1 + batch[:, None]), pos * (1 + batch[:, None])

    def run(x, pos, batch=None):
        return layer(x, knn_graph(pos, 3, batch) if given else None, pos, batch)

    alone = [run(*cloud) for cloud in zip(x.split(sizes), pos.split(sizes), strict=True)]
    close(run(x, pos, batch), torch.cat(alone))


@EACH_LAYER
@EACH_GRAPH
@pytest.mark.parametrize("cloud", DEGENERATE)
def test_permutation_equivariance(name, given, cloud):
    layer, pos = build(name), torch.cat([DEGENERATE[cloud](), torch.rand(9, 3)]).double()
    x, batch = inputs(len(pos))[0], batch_of([len(pos) - 9, 9])
    order, edges, moved = shuffle_within(batch), None, None
    if given:
        edges = radius_graph(pos, 0.3, batch)
        moved = order.argsort()[edges][:, torch.randperm(edges.size(1))]
    close(layer(x[order], moved, pos[order], batch), layer(x, edges, pos, batch)[order], 1e-7)


@BACKENDS
@EACH_LAYER
@pytest.mark.parametrize("cloud", DEGENERATE)
def test_degenerate_input_is_finite(backend, name, cloud):
    layer, pos = build(name, torch.float32).train(), DEGENERATE[cloud]().requires_grad_()
    x = torch.randn(2, WIDTH)[torch.arange(len(pos)) // 9 % 2].requires_grad_()
    with backend():
        out = torch.cat([layer(x, edges, pos) for edges in (None, knn_graph(pos, 3))])
        leaves = [x, pos, *layer.parameters()]
        grads = torch.autograd.grad(out, leaves, torch.randn_like(out), materialize_grads=True)
    assert all(tensor.isfinite().all() for tensor in (out, *grads))


@BACKENDS
@EACH_LAYER
@EACH_GRAPH
def test_no_nodes(backend, name, given):
    x, pos = inputs(0)
    with backend():
        out = build(name)(x.requires_grad_(), torch.zeros(2, 0).long() if given else None, pos)
        out.sum().backward()
    assert out.shape == x.grad.shape == (0, WIDTH)


@EACH_LAYER
@EACH_GRAPH
def test_a_large_offset_changes_nothing(name, given):
    layer, x, pos = build(name, torch.float32), inputs(25, torch.float32)[0], dyadic(25, 3)
    edges = untidy_graph() if given else None
    near = layer(x, edges, pos)
    close(layer(x, edges, pos + 2.0**16), near)
    close(layer(x, edges, pos.double() + 2.0**22), near)


@EACH_LAYER
def test_evaluation_draws_no_random_numbers(name):
    layer, (x, pos) = build(name), inputs()
    state = torch.get_rng_state()
    assert layer(x, None, pos).equal(layer(x, None, pos))
    assert torch.get_rng_state().equal(state)


@EACH_LAYER
@EACH_GRAPH
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"pos": torch.full((4, 3), torch.nan)}, "NaN"),
        ({"pos": torch.full((4, 3), torch.inf)}, "infinite"),
        ({"pos": torch.rand(4)}, "'pos' must have shape"),
        ({"pos": None}, "'pos'"),
        ({"x": torch.rand(4, WIDTH + 1)}, "'x' must have shape"),
        ({"x": torch.rand(5, WIDTH)}, "'x' must have shape"),
        ({"batch": torch.tensor([0, 1, 0, 1])}, "sorted"),
        ({"batch": torch.tensor([0, 0, 1])}, "'batch' must have shape"),
    ],
)
def test_mistakes_are_named(name, given, mistake, cause):
    (x, pos), edges = inputs(4), torch.tensor([[0], [1]]) if given else None
    with pytest.raises(ValueError, match=cause):
        build(name)(**{"x": x, "edge_index": edges, "pos": pos, **mistake})


@EACH_LAYER
@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        ([[0], [4]], "names nodes"),
        ([[-1], [0]], "names nodes"),
        ([[0, 1]] * 3, "shape"),
        ([[0.0], [1.0]], "integers"),
        ([[0], [3]], "different graphs"),
    ],
)
def test_wrong_edges_are_named(name, edges, cause):
    x, pos = inputs(4)
    with pytest.raises(ValueError, match=cause):
        build(name)(x, torch.tensor(edges), pos, batch_of([2, 2]))


@EACH_LAYER
def test_a_geometry_of_other_points_is_refused(name):
    layer, (x, pos) = build(name), inputs()
    geometry = layer.geometry(pos[:-1])
    with pytest.raises(ValueError, match="geometry"):
        layer(x, None, pos, geometry=geometry)


def test_size_limits():
    x, pos = inputs(16_385)
    with pytest.raises(ValueError, match=r"4,096.*SCRChebConv"):
        build("SCR-L")(x, None, pos)
    with pytest.raises(ValueError, match="degrees below 16,384"):
        build("GSC")(x, torch.stack([torch.arange(16_385), torch.zeros(16_385).long()]), pos)
