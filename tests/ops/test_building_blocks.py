"""The operators that the layers are made of, against torch's own."""

from importlib.util import find_spec, module_from_spec
from itertools import product

import numba
import pytest
import torch
import torch.nn.functional as F
from clouds import BACKENDS, DTYPES, agree, close, lattice, untidy_graph
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_spectral.ops import Intrinsics, depth_to_points
from pyg_spectral.ops.conv import token_conv
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.ops.graph import Neighborhoods, components, neighbor_sum
from pyg_spectral.ops.segment import linear_max, segment_max, segment_mean

SIZES = [0, 1, 35, 0, 4, 7, 0]
PTR = torch.tensor([0, *SIZES]).cumsum(0)


def reduce(x, how):
    return torch.stack([how(rows, 0) if len(rows) else rows.sum(0) for rows in x.split(SIZES)])


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("width", "out"), [(1, 1), (4, 17), (33, 70)])
def test_segments(backend, dtype, width, out):
    x, weight = torch.randn(47, width) - 3, torch.randn(out, width)
    with backend():
        agree(lambda x: segment_max(x, PTR), lambda x: reduce(x, torch.amax), [x], dtype)
        agree(lambda x: segment_mean(x, PTR), lambda x: reduce(x, torch.mean), [x], dtype)
        agree(
            lambda x, weight: linear_max(x, weight, PTR),
            lambda x, weight: reduce(x @ weight.T, torch.amax),
            [x, weight],
            dtype,
        )


@BACKENDS
@pytest.mark.parametrize("row", [1, 20, 35])
def test_maxima_do_not_swallow_nan(backend, row):
    x, weight = torch.randn(47, 3), torch.randn(5, 3)
    x[row, 1] = torch.nan
    with backend():
        assert segment_max(x, PTR).isnan().equal(reduce(x, torch.amax).isnan())
        assert linear_max(x, weight, PTR).isnan().equal(reduce(x @ weight.T, torch.amax).isnan())


@DTYPES
@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize(
    ("length", "groups", "size", "taps"), [(1, 1, 1, 4), (2, 33, 1, 4), (9, 17, 6, 3), (5, 3, 2, 1)]
)
def test_token_conv(dtype, silu, length, groups, size, taps):
    def theirs(x, weight, bias):
        padded = F.pad(x.mT, ((taps - 1) // 2, taps // 2))
        out = F.conv1d(padded, weight, bias, groups=groups).mT
        return F.silu(out) if silu else out

    width = groups * size
    inputs = torch.randn(3, length, width), torch.randn(width, size, taps), torch.randn(width)
    agree(lambda *given: token_conv(*given, silu).flatten(2), theirs, inputs, dtype)


@BACKENDS
@DTYPES
@pytest.mark.parametrize("width", [1, 16, 83])
def test_neighbor_sum(backend, dtype, width):
    graph = Neighborhoods.of_edges(untidy_graph().repeat(1, 2), 25)
    x, weight = torch.randn(25, width), torch.randn(len(graph.source))

    def theirs(x, weight=weight):
        return torch.zeros_like(x).index_add(0, graph.target, weight[:, None] * x[graph.source])

    with backend():
        for inputs in [x], [x, weight]:
            agree(lambda x, weight=weight: neighbor_sum(x, graph, weight), theirs, inputs, dtype)


@pytest.mark.parametrize("count", [0, 150, 400])
def test_components_are_scipys(count):
    edges = torch.randint(300, (2, count))
    matrix = coo_array((torch.ones(count).numpy(), tuple(edges.numpy())), shape=(300, 300))
    expected = connected_components(matrix, connection="weak")[1]
    assert components(Neighborhoods.of_edges(edges, 300)).tolist() == expected.tolist()


@pytest.mark.parametrize("wide", [False, True])
def test_products_in_the_tiles_of_each_processor(wide, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pyg_spectral.ops.cpu.processor.WIDE_REGISTERS", wide)
        spec = find_spec("pyg_spectral.ops.cpu.matmul")
        spec.loader.exec_module(matmul := module_from_spec(spec))
    multiply = matmul.multiply
    call = numba.njit(lambda out, a, b, rows, add: multiply(out, a, b, rows, len(b), add))
    for rows, width, add in product(range(22), [16, 32, 48], [False, True]):
        a, b, out = torch.randn(rows, 5), torch.randn(5, width), torch.randn(rows + 9, width)
        expected = torch.cat([a @ b + add * out[:rows], out[rows:]])
        call(out.numpy(), a.numpy(), b.numpy(), rows, add)
        close(out, expected)


@pytest.mark.parametrize("size", [1, 2, 3, 17, 33, 128, 161])
def test_eigh(size):
    noise, line = torch.randn(size, size).double(), lattice(size).double()
    eye, full, graded = torch.eye(size).double(), noise + noise.T, 0.1 ** (line * 12 / size)
    path = ((line - line.T).abs() == 1).double()
    kinds = [full, 0 * eye, eye, size * eye - 1, line * line.T, path, graded * full * graded.T]
    matrices = torch.stack([*kinds, 1e-30 * full, 1e30 * full])
    values, vectors = eigh(matrices)
    scale = matrices.abs().amax(dim=(1, 2)).clamp(min=1e-300)[:, None]
    close(values / scale, torch.linalg.eigvalsh(matrices) / scale, 1e-12)
    close(vectors.mT @ vectors, eye.expand_as(vectors), 1e-12)
    close(vectors * (values / scale)[:, None] @ vectors.mT, matrices / scale[:, None], 1e-12)


def test_depth_to_points():
    depth = torch.tensor([[0, 2, torch.nan], [4, -1, torch.inf]])
    points, valid = depth_to_points(depth, Intrinsics(fx=2, fy=4, cx=2, cy=0.5), scale=0.5)
    assert points.tolist() == [[-0.5, -0.125, 1], [-2, 0.25, 2]]
    assert valid.tolist() == [[False, True, False], [True, False, False]]
