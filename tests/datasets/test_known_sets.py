import pickle
import shutil

import layouts
import numpy as np
import pytest
import torch
from layouts import cloud
from numpy.testing import assert_allclose

from pyg_spectral import datasets
from pyg_spectral.datasets import few_shot_episode, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*is incomplete")

CLOUD_LAYOUTS = [layouts.modelnet_hdf5, layouts.modelnet_resampled, layouts.modelnet_dat]


def labels(dataset):
    return [int(data.y) for data in dataset]


@pytest.mark.parametrize("write", CLOUD_LAYOUTS)
def test_modelnet_clouds(tmp_path, write):
    write(tmp_path / "unpacked")
    train, test = open_dataset(tmp_path), open_dataset(tmp_path / "unpacked", "test", num_points=8)
    assert isinstance(train, datasets.ModelNet) and train.up == "y"
    assert train.classes == test.classes == ["airplane", "chair", "night_stand"]
    assert labels(train) == [0] * 4 + [1] * 4 + [2] * 4 and labels(test) == [0, 0, 1, 1, 2, 2]
    assert_allclose(np.hstack([train[5].pos, train[5].normal])[:-1], cloud(1, 31, 6), atol=1e-6)
    assert_allclose(test[5].pos, cloud(2, 8), atol=1e-6)


@pytest.mark.parametrize("write", [*CLOUD_LAYOUTS, layouts.modelnet_meshes])
def test_modelnet10_keeps_its_classes(tmp_path, write):
    test = open_dataset(write(tmp_path), "test", name="modelnet10")
    assert test.classes == ["chair", "night_stand"] and labels(test) == [0, 0, 1, 1]


def test_modelnet_meshes_are_sampled_in_their_own_units(tmp_path):
    train = open_dataset(layouts.modelnet_meshes(tmp_path), num_points=200)
    assert train.up == "z" and train.names[4] == "chair_0001"
    data = train[4]
    assert set(data.keys()) == {"pos", "normal", "y"} and data.pos.shape == (200, 3)
    assert_allclose((data.pos - 1).abs().amax(dim=1), 1, atol=1e-6)
    assert not torch.equal(data.pos, train[5].pos)
    assert torch.equal(data.pos, open_dataset(tmp_path, num_points=200, force_reload=True)[4].pos)


def test_pickles_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    layouts.modelnet_dat(tmp_path)
    (tmp_path / "modelnet40_train_8192pts_fps.dat").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(ValueError, match="modelnet40_train_8192pts_fps"):
        open_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".mat", ".bin", ".npz"])
def test_msr_action3d(tmp_path, suffix):
    layouts.msr_action3d(tmp_path / "Depth", suffix)
    train, test = open_dataset(tmp_path), open_dataset(tmp_path, "test", max_points=10)
    assert labels(train) == [0, 0, 19, 19] and train.classes[19] == "pick up and throw"
    assert train.groups == [1, 5, 1, 5] and train[1:3].groups == [5, 1] and test.groups == [6, 6]
    expected = [layouts.msr_points(frame) for frame in layouts.msr_depth(20)]
    assert_allclose(train[2].pos, np.concatenate(expected), atol=1e-3)
    assert train[2].time.bincount().tolist() == [32] * 4 and train.up == "-y"
    assert test[1].time.bincount().tolist() == [10] * 4
    for t, frame in enumerate(map(layouts.msr_points, layouts.msr_depth(20, subject=6))):
        kept = test[1].pos[test[1].time == t]
        assert len(kept.unique(dim=0)) == 10
        assert np.abs(kept.numpy()[:, None] - frame).sum(axis=2).min(axis=1).max() < 1e-3


def test_msr_action3d_reads_a_converted_video_once(tmp_path):
    layouts.msr_action3d(layouts.msr_action3d(tmp_path, ".mat"), ".npz")
    assert open_dataset(tmp_path, "test").names == ["a01_s06_e01", "a20_s06_e01"]


@pytest.mark.parametrize(("variant", "first"), [("OBJ_BG", 0), ("obj_only", 1), ("PB_T50_RS", 2)])
def test_scanobjectnn(tmp_path, variant, first):
    test = open_dataset(layouts.scanobjectnn(tmp_path), "test", variant=variant)
    assert labels(test) == [first, first + 1, first + 2] and test.classes[10] == "bed"
    assert_allclose(test[0].pos[:-1], cloud(first, 31))


def test_scanobjectnn_does_not_mistake_its_folders(tmp_path):
    folder = layouts.scanobjectnn(tmp_path) / "h5_files" / "main_split"
    assert len(open_dataset(folder, variant="OBJ_BG")) == 6
    with pytest.raises(FileNotFoundError, match="main_split_nobg"):
        open_dataset(folder, variant="OBJ_ONLY")


@pytest.mark.parametrize("layout", ["normal", "points", "hdf5"])
def test_shapenet_part(tmp_path, layout):
    layouts.shapenet_part(tmp_path, layout)
    sets = {s: open_dataset(tmp_path, s, "segmentation") for s in ("train", "trainval", "test")}
    assert [len(dataset) for dataset in sets.values()] == [4, 6, 2]
    test = sets["test"]
    assert test.num_classes == 50 and test.categories[2] == "Cap"
    assert test.category_parts[2] == [6, 7] and test.category_parts[15] == [47, 48, 49]
    assert test[1].category.tolist() == [2] and test[1].y.tolist() == [6, 7] * 16
    assert_allclose(test[1].pos[:-1], cloud(2, 31), atol=1e-6)
    assert ("normal" in test[1]) == (layout == "normal")
    caps = open_dataset(tmp_path, "trainval", "segmentation", include="cap")
    assert [int(data.category) for data in caps] == [2, 2, 2]


def test_shapenet_part_checks_labels(tmp_path):
    layouts.shapenet_part(tmp_path, "points")
    open_dataset(tmp_path, "test", "segmentation")
    layouts.write_lines(tmp_path / "02954340/points_label/test0.seg", [13] * 32)
    with pytest.raises(ValueError, match=r"test0.*label 18 is outside 6 to 7"):
        open_dataset(tmp_path, "test", "segmentation")


@pytest.mark.parametrize("layout", ["raw", "npy", "pointcept", "hdf5"])
def test_s3dis(tmp_path, layout):
    layouts.s3dis(tmp_path, layout)
    with pytest.warns(UserWarning, match="Area 5 has 2 of 68 rooms"):
        test = open_dataset(tmp_path, "test", "segmentation")
    train = open_dataset(tmp_path, "train", "segmentation", test_area=1)
    assert {name[:6] for name in train.names} == {"Area_2", "Area_5"}
    if layout == "hdf5":
        assert test.groups == [0, 0, 1, 1]
    else:
        assert test.names == ["Area_5_office_1", "Area_5_office_2"]
    rows = layouts.s3dis_room(5, name="office_1 again" if layout == "hdf5" else "office_2")
    assert_allclose(np.column_stack([test[1].pos, test[1].rgb * 255, test[1].y]), rows, atol=1e-4)


@pytest.mark.parametrize("line", [b"1.5 2 3 1\x105 20 30", b"1.5 2 3 105\x0020 30"])
def test_s3dis_repairs_damaged_lines_and_skips_duplicates(tmp_path, line):
    objects = layouts.s3dis(tmp_path) / "Area_5/office_1/Annotations"
    text = b"0 0 0 1 2 3\r\n" + line + b"\r\n"
    (objects / "ceiling_1.txt").write_bytes(text)
    shutil.copy(objects / "wall_1.txt", objects / "wall_1 (1).txt")
    with pytest.warns(UserWarning, match=r"ceiling_1\.txt, line 2"):
        room = open_dataset(tmp_path, "test", "segmentation")[0]
    assert_allclose(np.r_[room.pos[1], room.rgb[1] * 255], [1.5, 2, 3, 105, 20, 30], atol=1e-4)
    assert (room.y == 2).sum() == 8 and (objects / "ceiling_1.txt").read_bytes() == text


def test_s3dis_refuses_what_it_cannot_trust(tmp_path):
    raw = layouts.s3dis(tmp_path / "raw")
    (raw / "Area_5/office_1/Annotations/wall_1.txt").write_bytes(b"1 2\x00\n")
    with pytest.raises(ValueError, match=r"wall_1\.txt, line 1"):
        open_dataset(raw, "test", "segmentation")
    with pytest.raises(ValueError, match="Area 3 has 24 of 23 rooms"):
        open_dataset(layouts.s3dis(tmp_path / "npy", "npy", 4, [3], 24), task="segmentation")


def test_shapenet55(tmp_path):
    whole = open_dataset(layouts.shapenet55(tmp_path), "all", "pretraining")
    assert len(whole) == 6 and whole.names[5] == "04379243-test1"
    assert torch.equal(whole[5].pos[:-1], torch.from_numpy(cloud(1, 31))) and whole.up == "y"
    shutil.rmtree(tmp_path / "ShapeNet55-34/ShapeNet-55")
    with pytest.raises(FileNotFoundError, match="lacks the lists"):
        open_dataset(tmp_path, task="pretraining")


@pytest.mark.parametrize("lists", [".", "data_prep", None])
def test_synthia4d(tmp_path, lists):
    layouts.synthia4d(tmp_path, points=8)
    for path in list(tmp_path.glob("*.txt")):
        path.rename(layouts.made(tmp_path / lists / path.name)) if lists else path.unlink()
    train, test = (open_dataset(tmp_path, s, "segmentation") for s in ("trainval", "test"))
    assert train.groups == [0] * 4 + [1] * 4 and test.names[3] == "SYNTHIA-SEQS-06-SPRING-000004"
    for data, frames in zip(test, [(0, 0, 0), (0, 0, 1), (0, 1, 2), (2, 4, 4)], strict=True):
        world = np.concatenate([cloud(t, 8) + np.array([t, 0, 100]) for t in frames])
        assert_allclose(data.pos + data.origin, world, atol=1e-4)
        assert data.origin.tolist() == [[frames[-1], 0, 100]]
        assert data.time.tolist() == [0] * 8 + [1] * 8 + [2] * 8
        assert data.y.tolist() == [-1] * 16 + [-1, 0, 1, 11] * 2
    assert train[6].y.tolist() == [-1, 0, 1, 11] * 6


def test_synthia4d_caches_each_frame_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SPECTRAL_CACHE", str(tmp_path / "cache"))
    root = layouts.synthia4d(tmp_path / "data")
    for split, length in (("train", 3), ("trainval", 1), ("val", 5)):
        clip = open_dataset(root, split, "segmentation", clip_length=length)[0]
        assert clip.time.max() == length - 1
    assert len(list(tmp_path.rglob("*.store"))) == 2


def test_published_few_shot_folds(tmp_path):
    layouts.modelnet_few_shot(tmp_path / "ModelNetFewshot", way=2, shot=3)
    train, test = few_shot_episode(tmp_path, 2, 3, 1, name="modelnet40", defaults={"num_points": 8})
    assert train.classes == test.classes == ["bathtub", "bench"]
    assert labels(train) == [0, 0, 0, 1, 1, 1] and labels(test) == [0] * 20 + [1] * 20
    assert_allclose(test[20].pos[:-1], cloud(1, 31))
    with pytest.raises(ValueError, match="not 'num_points'"):
        few_shot_episode(tmp_path, 2, 3, 1, num_points=8)
    with pytest.raises(FileNotFoundError, match=r"7\.pkl is missing.*published"):
        few_shot_episode(tmp_path, 2, 3, 7)


def test_seeded_few_shot_folds(tmp_path):
    layouts.modelnet_hdf5(tmp_path, test=22)
    train, test = few_shot_episode(tmp_path, 2, 3, 0)
    assert labels(train) == [0, 0, 0, 1, 1, 1] and labels(test) == [0] * 20 + [1] * 20
    assert train.classes == test.classes and len(set(train.names + test.names)) == 46
    for data in (*train, *test):
        label = layouts.MODELNET_CLASSES.index(test.classes[data.y])
        assert_allclose(data.pos[:-1], cloud(label, 31))
    assert few_shot_episode(tmp_path, 2, 3, 0)[0].names == train.names
    assert few_shot_episode(tmp_path, 2, 3, 1)[0].fingerprint != train.fingerprint
    assert len(few_shot_episode("procedural:shapes", 2, 1, 0, size=24)[1]) == 6
    with pytest.raises(ValueError, match="has 0"):
        few_shot_episode(tmp_path, 2, 5, 0)
