import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from training import runs

import pyg_spectral
from pyg_spectral.training.recipe import Augmentation, Preprocessing
from pyg_spectral.training.scene import Scene
from pyg_spectral.training.views import random_selection, whole_selections

PACED = Preprocessing(clip_length=6, paced=1)


def video(places, points=100):
    """A rigid cloud that stands at these places along x."""
    pos = torch.rand(points, 3) + torch.tensor(places)[:, None, None] * torch.tensor([1.0, 0, 0])
    time = torch.arange(len(places)).repeat_interleave(points)
    return Data(pos=pos.flatten(0, 1), time=time)


def scene_of(data):
    return Scene(data, "y", [], canonical=True)


def frames(scene, selection):
    return [int(np.searchsorted(scene.ptr, rows[0], "right")) - 1 for rows in selection.frames]


def test_progress_follows_the_root_of_each_step():
    steps = np.array([0, 0, 0, 1, 4, 0, 9, 0])
    expected = np.cumsum([0, *np.sqrt(steps)]) / 6
    assert_close(scene_of(video(np.cumsum([0, *steps]))).progress, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_still_video_passes_evenly(length):
    scene = scene_of(video([0] * length))
    assert_close(scene.progress, np.linspace(0, 1, length))
    steps = PACED.model_copy(update={"paced": 0.5})
    assert sum(clip.weight for clip in whole_selections(scene, steps, None)) == pytest.approx(1)


def test_a_stray_point_barely_moves_a_dense_body():
    data = video([0, 0, 0, 1, 2, 2], points=2000)
    clean = scene_of(data).progress
    data.pos[2000, 1] += 1
    assert_close(scene_of(data).progress, clean, atol=0.2, rtol=0)


def test_paced_clips_skip_the_wait():
    scene = scene_of(video([0] * 100 + list(range(11)) + [10] * 50))
    whole, *parts = (frames(scene, clip) for clip in whole_selections(scene, PACED, None))
    assert whole == [0, 102, 104, 106, 108, 160]
    assert all(100 <= frame <= 110 for part in parts for frame in part[1:-1])
    for seed in range(20):
        clip = random_selection(scene, PACED, Augmentation(), np.random.default_rng(seed), None)
        first, *inner, last = frames(scene, clip)
        assert all(100 <= frame <= 110 for frame in inner) and last - first >= 4


def test_windows_count_by_their_motion():
    scene = scene_of(video([0] * 12 + list(range(6)) + list(range(5, 29, 4))))
    steps = Preprocessing(clip_length=6, clip_stride=6, paced=0.25)
    weights = [clip.weight for clip in whole_selections(scene, steps, None)]
    assert weights[:5] == pytest.approx([0.05] * 5)
    squares = np.array([0, 0, 1 - 0.2, 4 - 0.2])  # Each window's steps, less the noise.
    assert weights[5:] == pytest.approx(0.75 * squares / squares.sum(), abs=0.005)


def test_a_prediction_is_the_weighted_mean_of_its_clips(tmp_path):
    runs.run("actions", tmp_path, "preprocess.paced=0.5", "augment.time_warp=0.5")
    predictor, data = pyg_spectral.load(tmp_path), video([0, 0, 0, 0, 0.1, 0.5, 0.6, 0.6, 1])
    expected = sum(
        weight * predictor.model(None, torch.tensor(view.pos), torch.tensor(view.time)).softmax(1)
        for view, weight in predictor.views(predictor.scene(data))
    )
    assert_close(predictor(data), expected[0])
    order = torch.randperm(len(data.pos))
    assert torch.equal(predictor(Data(pos=data.pos[order], time=data.time[order])), predictor(data))


def test_a_time_warp_moves_only_the_inner_frames():
    scene, steps = scene_of(video(range(21), points=1)), Preprocessing(clip_length=21)
    middles = set()
    for seed in range(200):
        rng = np.random.default_rng(seed)
        clip = frames(scene, random_selection(scene, steps, Augmentation(time_warp=1), rng, None))
        assert clip == sorted(clip) and (clip[0], clip[-1]) == (0, 20)
        middles.add(clip[10])
    assert middles == set(range(5, 16))


def test_a_clip_of_one_frame_cannot_be_paced():
    with pytest.raises(ValueError, match="several frames"):
        runs.recipe("actions", "preprocess.paced=0.5", "preprocess.frame_stride=3")
