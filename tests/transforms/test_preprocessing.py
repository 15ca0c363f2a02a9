"""Turning, scaling, features and augmentation, against their formulas."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

from pyg_spectral import transforms as T
from pyg_spectral.axes import UP_AXES

FIXED = [
    T.TurnUpright("-x"),
    T.AlignSides(),
    T.Normalize("rms", 2.0, 1.5),
    T.NormalizeTile(3.0),
    T.SelectFeatures(["x", "normal"]),
    T.RankFeatures([1]),
    T.ToMetres(),
    T.AddExtent(),
    T.AddProgress(),
    T.CanonicalOrder(("x",)),
    T.RemoveStrays(),
    T.SampleSurface(5),
    T.MainView([T.ClipViews(2), T.PointViews(9)]),
]
RANDOM = [
    T.RandomTurn(tilt=10.0, mirror=True),
    T.RandomStretch((0.5, 2.0), (0.8, 1.2), 1.5),
    T.RandomWarp(0.2),
    T.RandomShift(0.1),
    T.RandomNoise(0.1),
    T.RandomStrays((1.0, 2.0), 1.0, 0.5),
    T.PointViews(2),
    T.TileViews(0.5),
    T.ClipViews(2),
]
every = pytest.mark.parametrize("transform", FIXED + RANDOM, ids=repr)


def video(points=120):
    pos, x, normal = torch.rand(3, points, 3)
    return Data(pos=pos, x=x, normal=normal, time=torch.arange(points) // 3, y=torch.tensor([1]))


@every
def test_seeded_batched_and_harmless_to_the_input(transform):
    samples = [video(), video(60)]
    before, batch = [data.clone() for data in samples], Batch.from_data_list(samples)
    torch.manual_seed(1)
    alone = Batch.from_data_list([transform(data) for data in samples])
    torch.manual_seed(1)
    assert_close(transform(batch).to_dict(), alone.to_dict(), rtol=0, atol=0)
    assert_close([data.to_dict() for data in samples], [data.to_dict() for data in before])
    assert alone.y.tolist() == [1, 1]


@pytest.mark.parametrize("transform", RANDOM, ids=repr)
def test_each_call_draws_anew(transform):
    data = video()
    assert len({transform(data).pos.sum().item() for _ in range(8)}) > 2


@every
def test_the_repr_rebuilds_the_transform(transform):
    assert dataclasses.asdict(eval(repr(transform), dict(vars(T)))) == dataclasses.asdict(transform)
    assert repr(pickle.loads(pickle.dumps(transform))) == repr(transform)


@every
@pytest.mark.parametrize("points", [0, 1, 20])
def test_degenerate_clouds_give_finite_results(transform, points):
    data = video(points)
    data.pos = torch.ones(points, 3)
    assert all(value.isfinite().all() for _, value in transform(data))


@every
def test_bad_samples_are_refused(transform):
    with pytest.raises(ValueError, match="'pos' must have shape"):
        transform(Data(x=torch.ones(3, 2)))


@pytest.mark.parametrize("up", UP_AXES)
def test_upright_is_a_rotation_of_points_and_normals(up):
    data = Data(pos=torch.eye(3), normal=torch.eye(3), up=up)
    out = T.TurnUpright()(data)
    assert out.pos["xyz".index(up[-1])].tolist() == [0, -1 if "-" in up else 1, 0]
    assert out.pos.det() == 1 and out.normal.equal(out.pos)
    assert T.TurnUpright()(out).pos.equal(out.pos)


@pytest.mark.parametrize("mode", ["sphere", "box", "rms", "center"])
def test_normalising_keeps_map_coordinates_precise(mode):
    near = np.random.default_rng(0).random((50, 3))
    pos = near * [1, 1, 3]
    pos -= (pos.min(axis=0) + pos.max(axis=0)) / 2 if mode == "box" else pos.mean(axis=0)
    radii = np.linalg.norm(pos, axis=1)
    size = {"center": 1, "rms": np.sqrt(np.mean(radii**2))}.get(mode, radii.max())
    out = T.Normalize(mode, 2, depth_gain=3)(Data(pos=torch.tensor(near + 4.5e6)))
    assert_close(out.pos, torch.tensor(2 * pos / size).float())


def test_a_tiles_floor_ignores_low_noise():
    pos = torch.rand(200, 3)
    pos[:, 1], pos[:3, 1] = 50, -900
    assert T.NormalizeTile(2)(Data(pos=pos)).pos[3:, 1].abs().max() == 0


@pytest.mark.parametrize("degrees", [0, 20, -35, 110])
def test_a_box_is_aligned(degrees):
    box = torch.cartesian_prod(*(torch.linspace(-size, size, 9) for size in (1, 5, 2)))
    turn = torch.tensor(Rotation.from_euler("y", degrees, degrees=True).as_matrix()).float()
    sizes = T.AlignSides()(Data(pos=box @ turn)).pos.amax(dim=0)
    assert_close(sizes.sort().values, torch.tensor([1.0, 2, 5]))


def test_strays_go_and_thin_parts_stay():
    body, pole = torch.rand(1000, 3), torch.linspace(1, 3, 15)[:, None] * torch.ones(3)
    kept = torch.cat([body, pole])
    noisy = torch.cat([torch.tensor([[-9.0, 0, 0], [500, 0, 0]]), kept])
    assert T.RemoveStrays()(Data(pos=noisy)).pos.equal(kept)


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_a_share_of_the_views_takes_quarter_turns(share):
    turn, data = T.RandomTurn(0, quarter_turns=share), Data(pos=torch.eye(3)[:1])
    sides = torch.cat([turn(data).pos for _ in range(2000)]).numpy()
    found = [np.isclose(sides @ side, 1).mean() for side in np.kron([[1], [-1]], np.eye(3)[::2])]
    assert found == pytest.approx([1 - 0.75 * share, *[share / 4] * 3], abs=0.03)


def test_only_the_depth_is_stretched():
    stretch, data = T.RandomStretch(depth=2), Data(pos=torch.ones(1, 3))
    factors = torch.cat([stretch(data).pos for _ in range(500)]).numpy()
    assert (factors[:, :2] == 1).all()
    assert np.quantile(factors[:, 2], [0, 0.5, 1]) == pytest.approx([0.5, 1, 2], rel=0.1)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: T.TurnUpright("up"), "'up'"),
        (lambda: T.Normalize("unit"), "'mode'"),
        (lambda: T.RandomStretch(scale=(2, 1)), "'scale'"),
        (lambda: T.RandomNoise(-1), "'deviation'"),
        (lambda: T.TileViews(0), "'size'"),
        (lambda: T.ClipViews(1, paced=1), "several frames"),
        (lambda: T.ClipViews(4, 2, cover=True), "every frame"),
        (lambda: T.SelectFeatures(["x"], mean=[0])(video()), "takes 1 features, not 3"),
    ],
)
def test_bad_settings_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


def test_gradients_reach_the_coordinates():
    pos = torch.rand(20, 3, requires_grad=True)
    out = T.Normalize("center", scale=2, depth_gain=3)(T.PointViews(20)(Data(pos=pos)))
    assert torch.autograd.grad(out.pos.sum(), pos)[0].unique(dim=0).tolist() == [[2, 2, 6]]
