import pytest
import torch
from clouds import BACKENDS, DEGENERATE, DTYPES, batch_of, dyadic, lattice
from oracles.operators import farthest_points
from torch_geometric import Index

from pyg_spectral.ops import fps


def expected(pos, sizes, counts):
    picks, start = [], 0
    for cloud, count in zip(pos.split(sizes), counts, strict=True):
        if len(cloud):
            picks += (farthest_points(cloud[None], count, torch.tensor([0]))[0] + start).tolist()
        start += len(cloud)
    return picks


@BACKENDS
@DTYPES
@pytest.mark.parametrize("dimensions", [1, 2, 3, 7])
@pytest.mark.parametrize("sizes", [[37], [16, 16], [0, 1, 65, 0, 2, 17]])
def test_ragged_batches_with_ties(backend, dtype, dimensions, sizes):
    pos = dyadic(sum(sizes), dimensions).to(dtype)
    with backend():
        got = fps(pos, batch_of(sizes), 0.75, random_start=False, batch_size=len(sizes) + 1)
    assert got.tolist() == expected(pos, sizes, [-(-3 * size // 4) for size in sizes])


@BACKENDS
@pytest.mark.parametrize("name", DEGENERATE)
def test_no_index_repeats_while_others_remain(backend, name):
    pos = DEGENERATE[name]()
    with backend():
        got = fps(pos, ratio=1.0, random_start=False).tolist()
    assert sorted(got) == list(range(len(pos)))
    assert got == expected(pos, [len(pos)], [len(pos)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: dyadic(7001, 3),
        lambda: lattice(20, 20, 16),
        lambda: dyadic(50, 2).repeat(130, 1),
        lambda: dyadic(6100, 5).double(),
    ],
    ids=["random", "lattice", "duplicates", "five dimensions"],
)
def test_large_clouds(make):
    large = make()
    pos, sizes = torch.cat([large[:450], large]), [450, 0, len(large)]
    got = fps(pos, batch_of(sizes), num_samples=420, random_start=False)
    assert got.tolist() == expected(pos, sizes, [420] * 3)


@BACKENDS
def test_a_small_cloud_starts_over(backend):
    pos = torch.tensor([0.0, 1, 5, 0, 1, 2, 3, 4, 8, 7])
    with backend():
        got = fps(pos, batch_of([3, 0, 7]), num_samples=5, random_start=False)
    assert got.tolist() == [0, 2, 1, 0, 2, 3, 8, 7, 5, 4]


@BACKENDS
@pytest.mark.parametrize(("shift", "scale"), [(-0.5, 1), (2.0**17, 1), (0, 2.0**-20), (0, 2.0**30)])
def test_moving_and_scaling_change_no_index(backend, shift, scale):
    pos = dyadic(200, 3)
    with backend():
        got = fps((pos + shift) * scale, random_start=False)
    assert got.tolist() == expected(pos, [200], [100])


def test_random_start_follows_the_seed_and_reaches_every_point():
    pos, batch = torch.rand(8, 3), batch_of([3, 0, 5])

    def draw():
        torch.manual_seed(3)
        return torch.stack([fps(pos, batch, num_samples=1) for _ in range(60)])

    starts = draw()
    assert starts.equal(draw())
    assert [column.unique().tolist() for column in starts.T] == [[0, 1, 2], [3, 4, 5, 6, 7]]


@BACKENDS
def test_other_types_and_strides(backend):
    pos = dyadic(3, 50).T
    with backend():
        for same in pos, pos.bfloat16(), (64 * pos).long(), pos.clone().requires_grad_():
            assert fps(same, random_start=False).tolist() == expected(pos, [50], [25])
        assert fps(pos[:0]).tolist() == fps(pos[:0], batch_of([0])).tolist() == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"x": torch.tensor([[0.0], [torch.nan]])}, "NaN"),
        ({"x": torch.tensor([[0.0], [-torch.inf]])}, "infinite"),
        ({"batch": torch.tensor([0, 1, 0, 1])}, "sorted"),
        ({"batch": torch.tensor([0, 0, 1])}, "shape"),
        ({"batch": torch.tensor([-1, 0, 0, 0])}, "batch"),
        ({"batch": torch.zeros(4)}, "integers"),
        ({"batch": torch.tensor([0, 0, 1, 2]), "batch_size": 2}, "batch size"),
        ({"ratio": 0}, "ratio"),
        ({"ratio": 1.5}, "ratio"),
        ({"num_samples": 0}, "num_samples"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        fps(**{"x": torch.rand(4, 3), **settings})


def test_the_ratio_and_the_batch_in_all_their_forms():
    pos, batch = torch.rand(30, 3), batch_of([10, 20])
    expected = fps(pos, batch, 0.25, False)
    assert fps(pos, Index(batch, is_sorted=True), torch.tensor(0.25), False).equal(expected)
    assert batch[fps(pos, batch, torch.tensor([0.5, 0.1]))].bincount().tolist() == [5, 2]
