import shutil

import laspy
import layouts
import numpy as np
import pytest
import torch
import trimesh
from layouts import cloud, folder, made
from torch_geometric.data import Data

from pyg_spectral.datasets import few_shot_episode, open_dataset, point_digest


def digest_of(pos, **more):
    return point_digest(Data(pos=torch.as_tensor(pos), **more))


def test_stored_digests_stay_valid():
    assert digest_of(cloud(0, 100)) == "9e8879f1414a4560"


@pytest.mark.filterwarnings("ignore:Dropping")
def test_the_same_points_in_other_files(tmp_path):
    pos, root = cloud(0, 500), made(tmp_path / "train/a/0.npy").parent
    np.save(root / "0.npy", pos)
    np.savez(root / "shuffled.npz", pos=pos[::-1].astype(float), y=np.arange(500), rgb=pos)
    np.savetxt(root / "rounded.xyz", pos, "%.6f")
    trimesh.PointCloud(pos).export(root / "cloud.ply")
    assert set(open_dataset(tmp_path).digests) == {digest_of(pos)}
    assert set(open_dataset(tmp_path, max_points=9, seed=1).digests) == {digest_of(pos)}


@pytest.mark.filterwarnings("ignore:Dropping")
def test_a_survey_as_text_and_a_mesh_as_stl(tmp_path):
    survey = laspy.create()
    survey.header.offsets = [500_000, 4_500_000, 0]
    survey.x, survey.y, survey.z = (50 * cloud(0, 3000) + survey.header.offsets).T
    survey.write(made(tmp_path / "train/a/1.las"))
    np.savetxt(tmp_path / "train/a/2.xyz", survey.xyz, "%.2f")
    for suffix in ("off", "stl"):
        trimesh.creation.icosphere(1).export(tmp_path / f"train/a/3.{suffix}")
    las, text, off, stl = open_dataset(tmp_path, num_points=16).digests
    assert las == text != off == stl


def test_other_points_have_other_digests():
    rng, pos = np.random.default_rng(0), cloud(0, 1000)
    moved, strays = pos.copy(), [np.r_[cloud(i, 999), np.float32([[1e30] * 3])] for i in range(2)]
    moved[0] += 0.02
    lattice = np.indices((40, 40, 1), np.float32).reshape(3, -1).T * 1000
    dented = lattice.copy()
    dented[:3, 2] = 0.001
    clouds = [pos, moved, pos[1:], 2 * pos, pos + 1, -pos, pos[:, [1, 0, 2]], lattice, dented]
    clouds += [*strays, pos + rng.normal(0, 1e-3, pos.shape), pos[:1], pos[1:2], pos[:0]]
    clouds += [cloud(i, 64) for i in range(500)]
    time = torch.arange(1000) // 500
    digests = [*map(digest_of, clouds), digest_of(pos, time=time), digest_of(pos, time=1 - time)]
    assert len(set(digests)) == len(digests)


@pytest.mark.filterwarnings("ignore:.*is incomplete")
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (layouts.modelnet_hdf5, {"num_points": 8}),
        (layouts.modelnet_meshes, {"num_points": 8, "seed": 1}),
        (layouts.msr_action3d, {"max_points": 8}),
        (layouts.scanobjectnn, {}),
        (layouts.shapenet_part, {}),
        (layouts.s3dis, {}),
        (layouts.shapenet55, {}),
        (layouts.synthia4d, {"clip_length": 1}),
    ],
)
def test_every_known_set_has_digests(tmp_path, write, options):
    train, test = (open_dataset(write(tmp_path), s, "pretraining") for s in ("train", "test"))
    assert len({*train.digests, *test.digests}) == len(train) + len(test)
    assert open_dataset(tmp_path, "train", "pretraining", **options).digests == train.digests
    assert train[[1, 0]].digests == train.digests[1::-1]


def test_a_known_file_is_recognised_in_a_plain_folder(tmp_path):
    known = open_dataset(layouts.msr_action3d(tmp_path / "known"), max_points=4)
    for name, action in (("wave", 1), ("throw", 20)):
        layouts.msr_action3d(tmp_path / "own" / name, actions=[action])
    assert set(known.digests) < set(open_dataset(tmp_path / "own", "all").digests)


def test_generated_samples_and_episodes_have_digests():
    shapes = open_dataset("procedural:shapes", size=16)
    assert shapes.digests == [point_digest(data) for data in shapes]
    episode, _ = few_shot_episode("procedural:shapes", 2, 2, 0, size=16)
    assert episode.digests == [shapes.digests[shapes.names.index(n)] for n in episode.names]


def test_copies_stay_on_one_side_and_in_one_group(tmp_path):
    folder(tmp_path, [f"{i % 2}/{i}" for i in range(50)])
    for path in list(tmp_path.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    train, test = open_dataset(tmp_path), open_dataset(tmp_path, "test")
    assert not set(train.digests) & set(test.digests)
    assert [int(data.y) for data in test] == [0] * 10 + [1] * 10
    assert len(set(zip(train.groups, train.digests, strict=True))) == len(set(train.groups)) == 40
    apart = open_dataset(tmp_path, group_copies=False)
    assert apart.groups is None and apart.listing_fingerprint == train.listing_fingerprint


@pytest.mark.parametrize("seed", range(4))
def test_a_copy_under_two_classes_is_reported_and_kept_together(tmp_path, seed):
    folder(tmp_path, ["a/1", "a/2", "b/1"])
    shutil.copy(tmp_path / "a/1.npz", tmp_path / "b/2.npz")
    with pytest.warns(UserWarning, match=r"1\.npz and .*2\.npz hold the same points"):
        train, test = (open_dataset(tmp_path, split, seed=seed) for split in ("train", "test"))
    assert not set(train.digests) & set(test.digests)
    assert [int(data.y) for data in train] == [int(data.y) for data in test] == [0, 1]


def test_nothing_but_copies_gives_no_test_split(tmp_path):
    shutil.copy(folder(tmp_path, ["a/1"]) / "a/1.npz", tmp_path / "a/2.npz")
    assert open_dataset(tmp_path).splits == ("train", "all")
    with pytest.raises(ValueError, match="neither copies nor in one group"):
        open_dataset(tmp_path, "test")


def test_links_add_no_samples(tmp_path):
    names = open_dataset(folder(tmp_path, ["b/v/1", "b/w/1", "c/1"]), "all").names
    for link, target in {"a": "b", "b/again": "v", "b/v/loop": "../..", "c/b": "../b"}.items():
        (tmp_path / link).symlink_to(target)
    assert open_dataset(tmp_path, "all").names == names


def test_splits_made_of_links_into_a_pool(tmp_path):
    folder(tmp_path, ["pool/1/0", "pool/2/0"], 2, y=[0, 1])
    for link in ("train/1", "test/2"):
        made(tmp_path / link).symlink_to(f"../pool/{link[-1]}")
    assert open_dataset(tmp_path, "all", "segmentation").names == ["test/2", "train/1"]


def test_runs_of_version_0_1_find_their_data_unchanged(tmp_path):
    """The values are those that version 0.1 gave."""
    for c in "ab":
        for i in range(10):
            np.save(made(tmp_path / c / f"{i}.npy"), cloud([ord(c), i], 8))
    test = open_dataset(tmp_path, "test")
    assert (test.listing_fingerprint, test.groups) == ("260f3c74f49382f4937f4b6e", None)
    assert test.names == ["a/6.npy", "a/7.npy", "b/1.npy", "b/4.npy"]
