import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from torch_geometric.data import Batch, Data

from pyg_spectral import transforms as T


def test_graphs_link_neighbours_within_frames(make_video):
    video = make_video()
    video.edge_attr = torch.ones(5)
    distances = cdist(video.pos, video.pos)
    distances[(video.time[:, None] != video.time).numpy() | np.eye(98, dtype=bool)] = np.inf
    nearest = distances.argsort(axis=1).argsort(axis=1) < 4
    for transform, expected in [
        (T.KNNGraph(4), nearest),
        (T.KNNGraph(4, flow="target_to_source"), nearest.T),
        (T.KNNGraph(4, force_undirected=True), nearest | nearest.T),
        (T.KNNGraph(5, loop=True), nearest | np.eye(98, dtype=bool)),
        (T.RadiusGraph(0.4), distances < 0.4),
    ]:
        out = transform(video)
        assert sorted(out.edge_index.flip(0).T.tolist()) == np.argwhere(expected).tolist()
        assert "edge_attr" not in out


def test_farthest_points_are_the_greedy_choice(make_video):
    video = make_video()
    out = T.FarthestPoints(30)(video)
    for time in video.time.unique():
        pos = video.pos[video.time == time].double().numpy()
        picked = [np.linalg.norm(pos - pos.mean(axis=0), axis=1).argmax()]
        while len(picked) < min(30, len(pos)):
            picked.append(cdist(pos, pos[picked]).min(axis=1).argmax())
        assert_allclose(out.pos[out.time == time], pos[picked])


@pytest.mark.parametrize("sampler", [T.FarthestPoints, T.RandomPoints])
def test_small_frames_repeat_evenly_on_request(sampler, make_video):
    video = make_video((40, 7), (0, 1))
    assert sampler(20)(video).row.unique().numel() == 27
    out = sampler(20, repeat=True)(video)
    assert out.time.bincount().tolist() == [20, 20]
    assert set(out.row[out.time == 1].unique(return_counts=True)[1].tolist()) == {2, 3}


def test_random_points_follow_torchs_seed_or_their_own(make_video):
    video, state = make_video(), torch.get_rng_state()
    T.RandomPoints(5, seed=3)(video)
    assert torch.get_rng_state().equal(state)
    first, second = T.RandomPoints(5)(video), T.RandomPoints(5)(video)
    torch.set_rng_state(state)
    assert T.RandomPoints(5)(video).row.equal(first.row) and not first.row.equal(second.row)


def test_only_per_point_attributes_follow_the_points():
    follow = {"y": torch.arange(3), "tags": [0, 1, 2], "array": np.arange(3)}
    follow["point_index"] = torch.arange(3)
    stay = {"origin": torch.rand(3), "eigenvalues": torch.rand(3), "name": "abc"}
    stale = {"edge_index": torch.zeros(2, 3).long(), "face": torch.zeros(3, 3).long()}
    stale |= {"edge_attr": torch.ones(3), "valid": torch.ones(3).bool()}
    data = Data(pos=torch.rand(3, 3), num_nodes=3, **follow, **stay, **stale)
    out = T.RandomPoints(2)(data)
    assert out.pos.equal(data.pos[out.y]) and out.num_nodes == 2
    assert all(list(out[key]) == out.y.tolist() for key in follow)
    assert all(out[key] is data[key] for key in stay)
    assert not set(stale) & set(out.keys())


def test_the_label_of_a_single_point_cloud_is_not_repeated():
    out = T.RandomPoints(4, repeat=True)(Data(pos=torch.rand(1, 3), y=torch.tensor([5])))
    assert len(out.pos) == 4 and out.y.tolist() == [5]


@pytest.mark.parametrize(
    ("clip", "frames"),
    [(T.Clip(3), [2, 3, 4]), (T.Clip(3, 2, 1), [1, 3, 5]), (T.Clip(4, 3), [0, 3, 6, 6])],
)
def test_clips_take_whole_frames(clip, frames, make_video):
    video = make_video(range(2, 9), range(0, 70, 10))
    out = clip(video)
    assert out.time.unique().tolist() == list(range(clip.length))
    for i, frame in enumerate(frames):
        assert out.pos[out.time == i].equal(video.pos[video.time == 10 * frame])


def test_random_clips_reach_every_start(make_video):
    video, clip = make_video([1] * 5, range(5)), T.Clip(2, 2, "random")
    assert {int(video.time[clip(video).row[0]]) for _ in range(40)} == {0, 1, 2}
    with pytest.raises(ValueError, match="has 5 frames"):
        T.Clip(2, start=5)(video)
    with pytest.raises(ValueError, match="no 'time'"):
        clip(Data(pos=video.pos))


def test_depth_follows_the_pinhole_model():
    depth = torch.randint(0, 4, (3, 4, 5)) * 500
    depth[1] = 0
    data = Data(depth=depth.to(torch.uint16), rgb=torch.rand(3, 4, 5, 3), y=torch.tensor([1]))
    transform = T.DepthToPoints((2, 4, 2.5, 1.5), scale=0.001)
    out = transform(data)
    t, v, u = np.nonzero(depth.numpy())
    z = depth.numpy()[t, v, u] / 1000
    assert_allclose(out.pos, np.stack([(u - 2.5) * z / 2, (v - 1.5) * z / 4, z], axis=1))
    assert out.time.tolist() == t.tolist() and out.rgb.equal(data.rgb[t, v, u])
    assert "depth" in data and "depth" not in out and out.y is data.y
    with pytest.raises(ValueError, match="'depth'"):
        transform(out)


def test_a_batch_of_depth_maps_gives_a_batch_of_clouds():
    maps = [Data(depth=torch.rand(4, 5) - 0.5) for _ in range(2)]
    transform = T.DepthToPoints((1, 1, 0, 0))
    out = transform(Batch.from_data_list(maps))
    assert "time" not in out
    assert all(out[i].pos.equal(transform(maps[i]).pos) for i in range(2))
