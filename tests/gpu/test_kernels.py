import pytest
import torch
from gpu import comparisons

pytestmark = pytest.mark.triton
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="too slow to interpret")

# Empty clouds at either end and between, a single point, and a cloud of several tiles.
RAGGED = [0, 5, 1, 0, 600, 37, 0]
CLOUDS = [("random", 3), ("lattice", 3), ("duplicates", 2), ("distant", 1), ("random", 7)]


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 17, 9, 5), {}),
        ((2, 6, 3, 16), {"groups": 2}),
        ((1, 1, 1, 1), {}),
        ((1, 3, 17, 33), {"full": False}),
        ((1, 5, 8, 4), {"dtype": torch.float16}),
        ((1, 5, 10, 4), {"dtype": torch.bfloat16}),
        pytest.param((8, 768, 129, 16), {}, marks=needs_cuda),
        pytest.param((2, 40, 300, 128), {"dtype": torch.bfloat16}, marks=needs_cuda),
    ],
    ids=str,
)
def test_scan(on_triton, shape, settings):
    on_triton(comparisons.scan, *shape, **settings)


def test_scan_keeps_its_state_in_float32(on_triton):
    on_triton(comparisons.scan_beyond_half_precision)


def test_scan_compiles_as_one_graph(on_triton):
    on_triton(comparisons.scan_compiled)


@pytest.mark.parametrize(("kind", "dims"), CLOUDS)
def test_fps(on_triton, kind, dims):
    on_triton(comparisons.fps, kind, RAGGED, dims, 7)


@pytest.mark.parametrize(("kind", "dims"), CLOUDS)
def test_knn(on_triton, kind, dims):
    on_triton(comparisons.search, kind, RAGGED, dims, 6)


def test_knn_beyond_a_warp(on_triton):
    on_triton(comparisons.search, "lattice", [300, 20], 3, 35, queries=1)


@pytest.mark.parametrize(
    ("kind", "dims", "k", "radius"),
    [
        ("random", 3, 32, 0.8),
        ("lattice", 3, 40, 0.1),
        ("duplicates", 2, 300, 1e-3),
        ("distant", 1, 100, 1e5),
        ("random", 7, 3, float("inf")),
    ],
)
def test_radius(on_triton, kind, dims, k, radius):
    on_triton(comparisons.search, kind, RAGGED, dims, k, radius)


@pytest.mark.parametrize(("largest", "queries", "on_host"), [(100, 2, 0), (101, 2, 1), (101, 3, 3)])
def test_only_large_clouds_go_to_the_host(on_triton, largest, queries, on_host):
    assert on_triton(comparisons.large_clouds, largest, queries) == on_host


def test_graphs(on_triton):
    on_triton(comparisons.graphs)


@needs_cuda
@pytest.mark.parametrize("kind", ["random", "lattice"])
@pytest.mark.parametrize("sizes", [[1024] * 32, [20000, 3, 9000]], ids=["papers", "large"])
def test_geometry_at_full_size(on_triton, kind, sizes):
    on_triton(comparisons.fps, kind, sizes, 3, 512)
    on_triton(comparisons.search, kind, sizes, 3, 32, queries=128)
    on_triton(comparisons.search, kind, sizes, 3, 32, 0.3, queries=128)
