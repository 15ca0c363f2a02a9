import inspect

import pytest
import torch
import torch_geometric.nn
from clouds import BACKENDS, DEGENERATE, DTYPES, agree, batch_of, close, dyadic, lattice
from oracles.operators import interpolate
from scipy.spatial import KDTree

from pyg_spectral import ops

SIZES, QUERIES = [0, 1, 70, 0, 3, 33], [2, 3, 67, 0, 0, 5, 1]


def search(x, y, k, batch_x=None, batch_y=None, radius=None, others=False):
    """Pairs (query, point) by exhaustive search: by distance then index, or by index in a ball."""
    square = (y.double()[:, None] - x.double()).square().sum(dim=2)
    if batch_x is not None:
        square[batch_y[:, None] != batch_x] = torch.inf
    if others:
        square.fill_diagonal_(torch.inf)
    if radius is not None:
        square = torch.where(square < radius**2, 0, torch.inf)
    keys, index = (part[:, :k] for part in square.sort(stable=True))
    return torch.stack([keys.isfinite().nonzero()[:, 0], index[keys.isfinite()]])


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("dimensions", "k"), [(1, 1), (2, 5), (3, 17), (3, 100), (9, 4)])
def test_between_ragged_clouds_with_ties(backend, dtype, dimensions, k):
    x, y = (dyadic(sum(sizes), dimensions).to(dtype) for sizes in (SIZES, QUERIES))
    batches, r = (batch_of(SIZES), batch_of(QUERIES)), dimensions / 8
    with backend():
        assert ops.knn(x, y, k, *batches).equal(search(x, y, k, *batches))
        assert ops.radius(x, y, r, *batches, k).equal(search(x, y, k, *batches, r))


@BACKENDS
@pytest.mark.parametrize("k", [1, 6, 100])
@pytest.mark.parametrize("name", ["ragged", *(n for n in DEGENERATE if n != "ring")])
def test_graphs(backend, name, k):
    pos = dyadic(sum(SIZES), 3) if name == "ragged" else DEGENERATE[name]()
    batch = batch_of(SIZES) if name == "ragged" else None
    clouds, loops = (pos, pos), torch.arange(len(pos)).expand(2, -1)
    looped = torch.cat([loops, search(*clouds, k - 1, batch, batch, others=True)], dim=1)
    with backend():
        nearest = search(*clouds, k, batch, batch, others=True)
        assert ops.knn_graph(pos, k, batch).equal(nearest.flip(0))
        assert ops.knn_graph(pos, k, batch, flow="target_to_source").equal(nearest)
        got = ops.knn_graph(pos, k, batch, loop=True).flip(0)
        assert got.equal(looped[:, looped[0].argsort(stable=True)])
        for loop in False, True:
            got = ops.radius_graph(pos, 0.5, batch, loop, k).flip(0)
            assert got.equal(search(*clouds, k, batch, batch, 0.5, others=not loop))


@pytest.mark.parametrize(
    "make",
    [
        lambda: dyadic(5003, 3),
        lambda: lattice(17, 17, 17) / 16,
        lambda: dyadic(40, 2).repeat(110, 1),
        lambda: dyadic(4200, 6).double(),
    ],
    ids=["random", "lattice", "duplicates", "six dimensions"],
)
def test_large_clouds(make):
    x = make()
    y = torch.cat([x[:50], 2 * dyadic(50, x.size(1)) - 0.5])
    batches = batch_of([20, 0, len(x) - 20]), batch_of([9, 1, 90])
    assert ops.knn(x, y, 19, *batches).equal(search(x, y, 19, *batches))
    for r in 0.125, 0.5:
        assert ops.radius(x, y, r, *batches, 19).equal(search(x, y, 19, *batches, r))


def test_agrees_with_scipy_on_a_large_cloud():
    pos = torch.randn(20_000, 3, dtype=torch.float64)
    expected = KDTree(pos.numpy()).query(pos.numpy(), 9)[1][:, 1:]
    assert ops.knn_graph(pos, 8)[0].view(-1, 8).equal(torch.from_numpy(expected))


@BACKENDS
@pytest.mark.parametrize(("shift", "scale"), [(2.0**17, 1), (0, 2.0**-20), (0, 2.0**30)])
def test_any_offset_and_scale(backend, shift, scale):
    pos = dyadic(90, 3)
    moved = (pos + shift) * scale
    with backend():
        assert ops.knn(moved, moved, 7).equal(search(pos, pos, 7))
        assert ops.radius(moved, moved, 0.25 * scale).equal(search(pos, pos, 32, radius=0.25))


@BACKENDS
def test_cosine_mixed_types_and_empty_input(backend):
    x, y = torch.randn(40, 5), torch.randn(9, 5)
    with backend():
        similar = torch.cosine_similarity(y[:, None], x, dim=2).topk(4).indices
        assert ops.knn(x, y, 4, cosine=True)[1].equal(similar.flatten())
        assert ops.knn(x, y.double(), 4).equal(search(x, y, 4))
        assert ops.knn(x[:, 0], y[:, 0], 4).equal(search(x[:, :1], y[:, :1], 4))
        empty = ops.knn(x[:0], y, 3), ops.knn(x, y[:0], 3), ops.knn_graph(x[:0], 3)
        for edges in *empty, ops.radius_graph(x[:0], 1.0), ops.radius(x, x, 0.0):
            assert (edges.shape, edges.dtype) == ((2, 0), torch.long)


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("k", "power"), [(3, 2), (1, 2), (5, 1)])
def test_interpolation(backend, dtype, k, power):
    sizes, queries = [2, 31], [7, 19]
    pos, at = torch.rand(33, 3).double(), torch.rand(26, 3).double()
    at[8] = pos[5]

    def ours(x):
        batches = batch_of(sizes), batch_of(queries)
        return ops.knn_interpolate(x, pos.to(dtype), at.to(dtype), *batches, k, power=power)

    def theirs(x):
        clouds = zip(x.split(sizes), pos.split(sizes), at.split(queries), strict=True)
        return torch.cat([interpolate(*(t[None] for t in c), k, power, 1e-16)[0] for c in clouds])

    with backend():
        agree(ours, theirs, [torch.randn(33, 19)], dtype)


@BACKENDS
@pytest.mark.parametrize("scale", [1e-6, 1e15])
def test_interpolation_returns_the_features_at_their_own_points(backend, scale):
    x, pos = torch.randn(20, 3), lattice(5, 4) * scale * 100
    with backend():
        close(ops.knn_interpolate(x, pos, pos), x)


@pytest.mark.parametrize(
    "name", ["fps", "knn", "knn_graph", "radius", "radius_graph", "knn_interpolate"]
)
def test_arguments_and_defaults_are_pygs(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (ops, torch_geometric.nn)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: ops.knn(x, x / 0, 2), "'y' holds NaN or infinite"),
        (lambda x: ops.knn(x, x[:, :2], 2), "dimensions"),
        (lambda x: ops.knn(x, x, 0), "at least 1"),
        (lambda x: ops.knn(x, x, 2, batch_of([2, 2])), "batch_y"),
        (lambda x: ops.knn_graph(x, 2, torch.tensor([0, 1, 0, 1])), "sorted"),
        (lambda x: ops.knn_graph(x[None], 2), "shape"),
        (lambda x: ops.knn_graph(x, 2, flow="up"), "flow"),
        (lambda x: ops.radius_graph(x, -1.0), "radius"),
        (lambda x: ops.radius(x, x, torch.nan), "radius"),
        (lambda x: ops.knn_interpolate(x[:3], x, x), "shape"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(torch.rand(4, 3))
