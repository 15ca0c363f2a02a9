import pytest
import torch
from clouds import (
    BACKENDS,
    DEGENERATE,
    DTYPES,
    agree,
    batch_of,
    close,
    dyadic,
    lattice,
    ring,
    shuffle_within,
)
from oracles import spectra

from pyg_spectral.spectral import band_split, point_graph


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("k", "cuts"), [(10, (6, 10)), (4, (1,)), (6, (2, 3, 9, 40)), (10, ())])
def test_values_and_gradients(backend, dtype, k, cuts):
    sizes = [64, 0, 1, 7, 33]

    def theirs(pos):
        clouds = [cloud for cloud in pos.split(sizes) if len(cloud)]
        return torch.cat([spectra.band_split(p, spectra.point_graph(p, k), cuts) for p in clouds])

    with backend(), torch.autocast("cpu"):
        pos, batch = torch.rand(105, 3), batch_of(sizes)
        agree(lambda pos: band_split(pos, batch, k, cuts), theirs, [pos], dtype)


def strays():
    sizes = torch.tensor([450] + [11, 12, 30] * 6)
    centres = 100 * torch.randn(19, 3).repeat_interleave(sizes, dim=0)
    return centres + torch.rand_like(centres)


LARGE = {
    "large": lambda: torch.rand(500, 2),
    "large ring": lambda: ring(450),
    "large plane": lambda: lattice(21, 21),
    "large lattice": lambda: lattice(8, 8, 8),
    "large duplicates": lambda: torch.rand(150, 3).repeat(3, 1),
    "large in one place": lambda: torch.ones(420, 3),
    "strays": strays,
}


@pytest.mark.parametrize("k", [9, 10])
@pytest.mark.parametrize("name", [*DEGENERATE, *LARGE])
def test_repeated_eigenvalues_and_components(name, k):
    pos = {**DEGENERATE, **LARGE}[name]().double()
    bands, order = band_split(pos, k=k), torch.randperm(len(pos))
    close(bands, spectra.band_split(pos, point_graph(pos, k=k), (6, 10)), 1e-6)
    close(bands.sum(dim=1), pos)
    close(band_split(pos[order], k=k).sum(dim=1), pos[order])
    if len(pos.unique(dim=0)) == len(pos):
        close(band_split(pos[order], k=k), bands[order])


@pytest.mark.parametrize("size", [24, 450])
def test_a_cut_inside_a_pair_moves_past_it(size):
    angle = torch.arange(size).double() * 2 * torch.pi / size
    # Wave 3 holds frequencies 5 and 6, and wave 5 holds 9 and 10.
    waves = torch.stack([(n * angle + 1).cos() for n in (3, 4, 5, 6)], dim=1)
    shares = torch.tensor([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]])
    close(band_split(ring(size), k=3, x=waves), waves[:, None] * shares, 1e-6)


def test_an_eigenspace_wider_than_the_solvers_block_stays_whole():
    pos = torch.zeros(420, 3).double()
    x = torch.randn(420, 2).double()
    # All points link to the same nine, so frequency 9 repeats 410 times and starts in the low band.
    bands = band_split(pos, x=x)
    assert bands[:, 1].abs().max() < 1e-9
    assert (bands[:, 2].abs().amax(dim=1) > 0.2 * x.abs().mean()).sum() <= 9
    close(bands.sum(dim=1), x)


def test_frames_and_videos_are_split_alone():
    batch, time = batch_of([70, 45]), torch.randint(3, (115,)) * 5 - 5
    pos, order = torch.rand(115, 3).double(), shuffle_within(batch)
    bands = band_split(pos, batch, time=time)
    close(band_split(pos[order], batch, time=time[order]), bands[order])
    for frame in (key := 100 * batch + time).unique():
        close(bands[key == frame], band_split(pos[key == frame]))


def test_a_large_offset_lands_in_the_low_band():
    pos, offset = dyadic(80, 3), torch.tensor([2.0**16, -(2.0**17), 0])
    near, far = band_split(pos), band_split(pos + offset)
    close(far[:, 1:], near[:, 1:], 1e-6)
    close(far[:, 0], near[:, 0] + offset, 1e-6)


def test_no_points():
    assert band_split(torch.zeros(0, 3)).shape == (0, 3, 3)


def test_too_large_a_component_is_refused(monkeypatch):
    monkeypatch.setattr("pyg_spectral.spectral.eigen.MAX_SPARSE_NODES", 100)
    with pytest.raises(ValueError, match="Chebyshev"):
        band_split(lattice(101))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cuts": (10, 6)}, "cuts"),
        ({"cuts": (0, 6)}, "cuts"),
        ({"cuts": (2.5,)}, "cuts"),
        ({"k": 0}, "'k'"),
        ({"pos": torch.full((4, 3), torch.nan)}, "NaN"),
        ({"batch": torch.tensor([1, 1, 0, 0])}, "sorted"),
        ({"time": torch.tensor([0, 0.5, 1, 1])}, "integers"),
        ({"x": torch.ones(5, 1)}, "rows"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        band_split(**{"pos": torch.rand(4, 3), **settings})
