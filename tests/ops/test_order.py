import pytest
import torch
from clouds import BACKENDS, DEGENERATE, DTYPES, batch_of, dyadic, lattice, shuffle_within

from pyg_spectral.ops import canonical_order, use_reference


@BACKENDS
@pytest.mark.parametrize("name", DEGENERATE)
def test_every_order_gives_the_same_cloud(backend, name):
    pos = DEGENERATE[name]()
    x, other = torch.randn(len(pos), 2), torch.randperm(len(pos))
    with backend():
        order = canonical_order(pos, x=x)
        assert other[canonical_order(pos[other], x=x[other])].equal(order)
    assert sorted(order.tolist()) == list(range(len(pos)))


@DTYPES
@pytest.mark.parametrize(
    "make",
    [
        lambda n: dyadic(n, 3) - 0.5,
        lambda n: torch.randn(n, 1) ** 9,
        lambda n: torch.randn(n, 4).sign() * 0 + torch.tensor([0, 0, 0, 1]) * dyadic(n, 4),
        lambda n: 1e-40 * torch.randn(n, 2),
        lambda n: 3e38 * (2 * torch.rand(n, 2) - 1),
    ],
    ids=["ties", "outliers", "flat", "tiny", "huge"],
)
def test_kernel_agrees_with_reference(dtype, make):
    batch = batch_of([0, 3000, 1, 17])
    pos = make(len(batch)).to(dtype)
    with use_reference():
        expected = canonical_order(pos, batch)
    assert canonical_order(pos, batch).equal(expected)


@pytest.mark.parametrize("sizes", [[9, 9], [5, 0, 12, 1]])
def test_clouds_are_ordered_alone(sizes):
    pos = torch.rand(sum(sizes), 3)
    alone = [cloud[canonical_order(cloud)] for cloud in pos.split(sizes)]
    assert pos[canonical_order(pos, batch_of(sizes))].equal(torch.cat(alone))


def test_frames_come_earliest_first():
    batch = batch_of([30, 20])
    pos, time, other = torch.rand(50, 3), 7 * torch.randint(-2, 2, (50,)), shuffle_within(batch)
    order = canonical_order(pos, batch, time=time)
    assert batch[order].equal(batch)
    assert ((100 * batch + time)[order].diff() >= 0).all()
    assert other[canonical_order(pos[other], batch, time=time[other].float())].equal(order)


def test_nanosecond_timestamps_keep_videos_apart():
    batch = batch_of([4] * 12)
    pos, step = torch.rand(48, 3), torch.arange(48) % 2
    time = step + (batch > 0) * 1_700_000_000_000_000_000
    assert canonical_order(pos, batch, time=time).equal(canonical_order(pos, batch, time=step))


def test_a_prefix_is_an_even_sample_wherever_the_cloud_lies():
    pos = lattice(16, 16, 16)
    order = canonical_order(pos)
    octants = ((pos[order[:256]] // 8).long() * torch.tensor([1, 2, 4])).sum(dim=1).bincount()
    assert octants.min() > 16 and octants.max() < 48
    assert canonical_order(3 * pos - 1000).equal(order)
