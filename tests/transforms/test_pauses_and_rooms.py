"""Pauses, gaps and rooms."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from pyg_spectral import transforms as T
from pyg_spectral.datasets import ProceduralActions


def video_of(frames, **more):
    sizes = torch.tensor([len(frame) for frame in frames])
    pos = torch.tensor(np.concatenate(frames), dtype=torch.float32)
    return Data(pos=pos, time=torch.repeat_interleave(sizes), **more)


def swinging(points):
    """The frames of a figure that swings an arm, as [frames, points, 3] with y up."""
    video = ProceduralActions(size=5, num_points=points, frames=20)[4]
    return video.pos.view(-1, points, 3).numpy()


@pytest.mark.parametrize("seed", range(5))
def test_repetitions_are_the_long_runs_between_gaps(seed):
    rng = np.random.default_rng(seed)
    numbers = np.cumsum(rng.choice([1, 1, 1, 2, 4, 5, 40], 80))
    time = rng.permutation(numbers.repeat(rng.integers(1, 4, 80)))
    data = Data(pos=torch.rand(len(time), 3), time=torch.tensor(time), clock=torch.tensor(time))
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 4) + 1)
    parts = list(T.Repetitions(pause=4, shortest=2).views(data))
    assert [part.clock.unique().tolist() for part in parts] == [
        run.tolist() for run in runs if len(run) >= 2
    ]
    assert all(part.time.equal(part.clock - part.clock.min()) for part in parts)


def test_a_recording_without_a_long_enough_burst_stays_whole():
    data = Data(pos=torch.rand(2, 3), time=torch.tensor([0, 10**9]))
    assert [part.time.tolist() for part in T.Repetitions().views(data)] == [[0, 10**9]]


@pytest.mark.parametrize("points", [300, 1500])
def test_a_still_person_is_a_pause_however_they_are_sampled(points):
    rng, action = np.random.default_rng(0), list(swinging(6000))
    shown = action[:1] * 30 + action + action[-1:] * 30 + action + action[5:6] * 30
    frames = [rng.choice(pos, points, False) + rng.normal(0, 0.005, (points, 3)) for pos in shown]
    spans = T.Repetitions(still=True).spans(video_of(frames))
    starts = 30, 60 + len(action)
    np.testing.assert_allclose(spans, [(x, x + len(action) - 1) for x in starts], atol=7)


def test_clips_keep_their_gaps():
    video = Data(pos=torch.rand(5, 3), time=torch.tensor([3, 4, 7, 7, 9]), row=torch.arange(5))
    clips = [(c.row.tolist(), c.time.tolist()) for c in T.ClipViews(5, gaps=True).views(video)]
    assert clips == [([0, 1, 2, 3], [0, 1, 4, 4]), ([1, 2, 3], [0, 3, 3]), ([2, 3, 4], [0, 0, 2])]


def in_a_room(frames):
    """A wall, a floor and a cupboard, which are sampled anew in each frame."""
    rng, floor = np.random.default_rng(0), frames[..., 1].min()
    boxes = [([-2, 0, -1], [2, 2.5, -1], 1500), ([-2, 0, -1], [2, 0, 1], 900)]
    boxes += [([1.2, 0, -0.3], [1.8, 1.9, 0.2], 500)]
    shown = []
    for person in frames:
        room = np.concatenate([rng.uniform(low, high, (count, 3)) for low, high, count in boxes])
        shown.append(np.r_[person, rng.normal(room + np.array([0, floor, 0]), 0.005)] - [0, 0, 3])
    is_person = torch.arange(len(shown[0])) < frames.shape[1]
    return video_of(shown, person=is_person.repeat(len(frames)), up="y")


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("shown", [slice(0, None, 3), [0] * 4, [0]], ids=["moving", "still", "one"])
def test_the_room_goes_and_the_person_stays_whole(shown, unit):
    video = in_a_room(swinging(800)[shown])
    video.pos = video.pos * unit
    kept, size = T.RemoveBackground()(video).person, video.person.sum()
    assert kept.sum() > 0.97 * size and (~kept).sum() < 0.03 * size


def test_the_room_is_found_whatever_the_order_of_the_points():
    video = in_a_room(swinging(800)[::5])
    video.row = torch.arange(len(video.pos))
    shuffled = video.subgraph(torch.randperm(len(video.pos)))
    assert T.RemoveBackground()(shuffled).row.sort().values.equal(T.RemoveBackground()(video).row)


@pytest.mark.parametrize("points", [32, 128, 1000])
def test_a_video_without_a_room_is_left_alone(points):
    for video in ProceduralActions(size=6, num_points=points):
        assert T.RemoveBackground("y")(video).pos is video.pos


@pytest.mark.parametrize("points", [0, 2, 200])
@pytest.mark.parametrize("spread", [(0, 0, 0), (1, 0, 0), (1, 1, 0)])
def test_a_point_a_line_or_a_plane_is_left_alone(points, spread):
    video = video_of([np.random.default_rng(0).random((points, 3)) * spread] * 2)
    assert T.RemoveBackground()(video).pos.equal(video.pos)
