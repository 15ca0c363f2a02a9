"""Clips, tiles and subsets."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from pyg_spectral import transforms as T
from pyg_spectral.transforms.randomness import drawing_from
from pyg_spectral.transforms.views import all_views

PACED = T.ClipViews(6, paced=1)


def video(places, points=100):
    """A rigid cloud that stands at these places along x."""
    pos = torch.rand(points, 3) + torch.tensor(places)[:, None, None] * torch.tensor([1.0, 0, 0])
    time = torch.arange(len(places)).repeat_interleave(points)
    return Data(pos=pos.flatten(0, 1), time=time, frame=time)


def frames(clip):
    return clip.frame[torch.searchsorted(clip.time, clip.time.unique())].tolist()


def progress(data):
    return T.AddProgress()(data).progress.double().numpy()


def weights(cut, data):
    return [float(clip.get("view_weight", 1)) for clip in cut.views(data)]


def test_progress_follows_the_root_of_each_step():
    steps = np.array([0, 0, 0, 1, 4, 0, 9, 0])
    expected = np.cumsum([0, *np.sqrt(steps)]) / 6
    assert_close(progress(video(np.cumsum([0, *steps]))), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_still_video_passes_evenly(length):
    data = video([0] * length)
    assert_close(progress(data), np.linspace(0, 1, length))
    assert sum(weights(T.ClipViews(6, paced=0.5), data)) == pytest.approx(1)


def test_a_stray_point_barely_moves_a_dense_body():
    data = video([0, 0, 0, 1, 2, 2], points=2000)
    clean = progress(data)
    data.pos[2000, 1] += 1
    assert_close(progress(data), clean, atol=0.2, rtol=0)


def test_paced_clips_skip_the_wait():
    data = T.AddProgress()(video([0] * 100 + list(range(11)) + [10] * 50))
    whole, *parts = map(frames, PACED.views(data))
    assert whole == frames(PACED.main_view(data)) == [0, 102, 104, 106, 108, 160]
    assert all(100 <= frame <= 110 for part in parts for frame in part[1:-1])
    for _ in range(20):
        first, *inner, last = frames(PACED(data))
        assert all(100 <= frame <= 110 for frame in inner) and last - first >= 4


def test_windows_count_by_their_motion():
    data = video([0] * 12 + list(range(6)) + list(range(5, 29, 4)))
    found = weights(T.ClipViews(6, stride=6, paced=0.25), data)
    assert found[:5] == pytest.approx([0.05] * 5)
    squares = np.array([0, 0, 1 - 0.2, 4 - 0.2])  # Each window's steps, less the noise.
    assert found[5:] == pytest.approx(0.75 * squares / squares.sum(), abs=0.005)


def test_a_time_warp_moves_only_the_inner_frames():
    data, middles = video(range(21), points=1), set()
    for _ in range(200):
        clip = frames(T.ClipViews(21, time_warp=1)(data))
        assert clip == sorted(clip) and (clip[0], clip[-1]) == (0, 20)
        middles.add(clip[10])
    assert middles == set(range(5, 16))


def test_a_short_video_repeats_its_last_frame_unless_points_are_labelled():
    data = video([0, 1])
    assert frames(next(T.ClipViews(4).views(data))) == [0, 1, 1, 1]
    assert frames(next(T.ClipViews(4, cover=True).views(data))) == [0, 1]


@pytest.mark.parametrize("row", range(9))
def test_a_fast_training_clip_and_its_tile_hold_the_labelled_point(row):
    data = Data(pos=torch.rand(9, 3), time=torch.arange(9), y=(torch.arange(9) == row).long() - 1)
    clip = T.ClipViews(3, speed=(3, 3), cover=True)(data)
    assert 0 in clip.y and T.TileViews(0.001)(clip).y.tolist() == [0]


def test_covering_views_hold_every_point_and_tiles_are_squares():
    data = Data(pos=torch.rand(900, 3) * 10, time=torch.randint(7, (900,)) ** 2)
    cuts = T.ClipViews(3, stride=2, cover=True), T.TileViews(4), T.PointViews(5, cover=True)
    seen = torch.zeros(900)
    for view in all_views(cuts, T.CanonicalOrder()(data)):
        assert view.pos.equal(data.pos[view.n_id]) and view.time.bincount().max() <= 5
        outward = (view.pos[:, ::2] - view.tile_center).abs() / 2
        assert outward.max() <= 1
        assert_close(view.view_weight, (1 - outward).prod(dim=1).float() + 0.05)
        seen[view.n_id] += 1
    assert seen.min() >= 4


def test_subsets_are_random_without_repeats_or_farthest():
    data = Data(pos=torch.rand(100, 3), row=torch.arange(100))
    drawn = torch.stack([T.PointViews(10)(data).row for _ in range(300)])
    assert all(len(rows.unique()) == 10 for rows in drawn) and len(drawn.unique()) == 100
    sizes = {len(T.PointViews(10, drop=0.5)(data).pos) for _ in range(200)}
    assert sizes == set(range(5, 11))
    spread = T.FarthestPoints(20)(data).row.tolist()
    assert set(T.PointViews(10, 20)(data).row.tolist()) < set(spread)
    assert next(T.PointViews(10, 20).views(data)).row.tolist() == spread[:10]


@pytest.mark.parametrize("places", [[0], range(9)])
def test_clips_that_draw_their_points_equal_the_two_in_turn(places):
    data, points, found = video(places), T.PointViews(10, drop=0.5), []
    for steps in [T.ClipViews(4), points], [T.ClipViews(4, points=points)]:
        with drawing_from(np.random.default_rng(0)):
            found.append(Compose(steps)(data).to_dict())
    assert_close(*found, rtol=0, atol=0)
