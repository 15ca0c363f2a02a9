import json
import os

import laspy
import layouts
import numpy as np
import pytest
from layouts import cloud, folder
from numpy.testing import assert_allclose
from PIL import Image

from pyg_spectral.datasets import open_dataset


def named_labels(dataset):
    return [dataset.classes[data.y] for data in dataset]


@pytest.mark.parametrize("form", ["{s}/{c}/1", "{c}/{s}/1", "wrapper/{s}/{c}/1", "{c}/{s}/1/0"])
@pytest.mark.parametrize("classes", [["car", "test", "train"], ["2", "10", "x"]])
def test_classification_layouts(tmp_path, form, classes):
    members = {"Training": classes, "valid": classes[:1], "TEST": classes[1:]}
    folder(tmp_path, [form.format(s=s, c=c) for s, present in members.items() for c in present])
    for junk in ("README.txt", ".DS_Store", "__MACOSX/train/a/._1.npz", "docs/notes.md"):
        layouts.write_lines(tmp_path / junk, ["junk"])
    for split, present in zip(("train", "val", "test"), members.values(), strict=True):
        dataset = open_dataset(tmp_path, split)
        assert dataset.classes == classes and named_labels(dataset) == present
    assert dataset.splits == ("train", "val", "test", "all") and dataset.up is None
    assert_allclose(dataset[1].pos + dataset[1].origin, cloud(5, 32), atol=1e-6)


@pytest.mark.parametrize("form", ["{c}/{i}", "{c}/{i}/frame"])
def test_a_seeded_stratified_split(tmp_path, form):
    counts = {"car": 10, "test": 5, "train": 2, "van": 1}
    names = [form.format(c=c, i=i) for c, count in counts.items() for i in range(count)]
    root, copy = folder(tmp_path / "a", names), folder(tmp_path / "b", names[::-1])
    train, test, whole = (open_dataset(root, split) for split in ("train", "test", "all"))
    assert named_labels(test) == ["car", "car", "test", "train"]
    assert sorted(train.names + test.names) == sorted(whole.names) and len(whole) == 18
    assert open_dataset(copy, "test").names == test.names
    assert open_dataset(root, "test", seed=1).names != test.names
    assert len(open_dataset(root, "test", test_fraction=0.4)) == 7


def test_only_a_test_split(tmp_path):
    folder(tmp_path, ["test/a/1", "test/b/1"])
    assert named_labels(open_dataset(tmp_path, "all")) == ["a", "b"]
    with pytest.raises(ValueError, match="'test', 'all', not 'train'"):
        open_dataset(tmp_path)


def test_a_stray_folder_beside_the_splits(tmp_path):
    folder(tmp_path, ["train/a/1", "train/b/1", "test/a/1", "test/b/1", "unsorted/1"])
    with pytest.warns(UserWarning, match="unsorted"):
        assert named_labels(open_dataset(tmp_path)) == ["a", "b"]


def test_frames_are_in_natural_order(tmp_path):
    video = open_dataset(folder(tmp_path, ["a/v/2", "a/v/10", "b/v/1"], points=4), "all")[0]
    assert_allclose(video.pos + video.origin, np.r_[cloud(0, 4), cloud(1, 4)], atol=1e-6)
    assert video.time.tolist() == [0] * 4 + [1] * 4
    assert open_dataset(tmp_path, "all", max_points=3)[0].time.tolist() == [0] * 3 + [1] * 3


@pytest.mark.filterwarnings("ignore:Dropping")
def test_depth_frames_follow_their_camera(tmp_path):
    for name, value in (("a/v/0.png", 1000), ("b/v/0.png", 900)):
        Image.fromarray(np.full((2, 2), value, np.uint16)).save(layouts.made(tmp_path / name))

    def depth(**options):
        data = open_dataset(tmp_path, "all", **options)[0]
        return (data.pos + data.origin)[0, 2].item()

    assert depth(intrinsics=(2, 2, 1, 1), depth_scale=0.001) == pytest.approx(1)
    for scale in (0.002, 0.0005):
        camera = {"fx": 2, "fy": 2, "cx": 1, "cy": 1, "depth_scale": scale}
        (tmp_path / "intrinsics.json").write_text(json.dumps(camera))
        assert depth() == pytest.approx(1000 * scale)
    videos = open_dataset(tmp_path, "all")
    assert videos.up == "-y" and set(videos[0].keys()) == {"pos", "origin", "time", "y"}
    survey = laspy.create()
    survey.x, survey.y, survey.z = cloud(0, 8).T
    survey.write(tmp_path / "b/survey.las")
    with pytest.raises(ValueError, match=r"a/v has -y up and b/survey\.las has z up"):
        open_dataset(tmp_path, "all")


def test_a_cloud_among_videos_is_one_frame(tmp_path):
    videos = open_dataset(folder(tmp_path, ["a/v/1", "a/v/2", "b/still"], points=2), "all")
    assert [data.time.tolist() for data in videos] == [[0, 0, 1, 1], [0, 0]]


def test_columns_and_features_reach_the_reader(tmp_path):
    np.savetxt(layouts.made(tmp_path / "a/1.txt"), cloud(0, 8, 5))
    columns = ["doppler", "x", "y", "z", "power"]
    for features, expected in ((["doppler"], [0]), (["power", "doppler"], [4, 0])):
        data = open_dataset(tmp_path, columns=columns, features=features)[0]
        assert_allclose(data.x, cloud(0, 8, 5)[:, expected])
        assert_allclose(data.pos, cloud(0, 8, 5)[:, 1:4])


@pytest.mark.parametrize("form", ["{}", "train/{}", "site/{}"])
def test_a_scene_folder_is_one_cloud(tmp_path, form):
    for i in range(2):
        scene = tmp_path / form.format(i)
        np.save(layouts.made(scene / "coord.npy"), cloud(i, 4))
        np.save(scene / "color.npy", np.full((4, 3), 51, np.uint8))
        np.save(scene / "segment.npy", [0, 1, 1, i])
    (scene.parent / "link").symlink_to(scene)
    scenes = open_dataset(tmp_path, "all", "segmentation")
    assert [data.y.tolist() for data in scenes] == [[0, 1, 1, 0], [0, 1, 1, 1]]
    assert "time" not in scenes[1] and np.allclose(scenes[1].rgb, 0.2)
    assert open_dataset(tmp_path, task="pretraining").digests == scenes.digests
    assert open_dataset(scene, "all", "segmentation").digests == scenes.digests[1:]


@pytest.mark.parametrize("form", ["{}.{}", "00/{2}/{0}.{1}"])
def test_a_label_file_beside_a_scan_is_watched(tmp_path, form):
    cloud(0, 64, 4).tofile(layouts.made(tmp_path / form.format("0", "bin", "velodyne")))
    fingerprints = set()
    for labels in ([10, 40], [40, 10]):
        np.uint32(labels * 32).tofile(layouts.made(tmp_path / form.format("0", "label", "labels")))
        scans = open_dataset(tmp_path, "all", "segmentation")
        assert np.array(scans.label_values)[scans[0].y].tolist() == labels * 32
        fingerprints.add(scans.fingerprint)
    assert len(fingerprints) == 2


def test_a_latin_1_folder_gives_valid_text(tmp_path):
    try:
        folder(tmp_path, [os.fsdecode(b"caf\xe9/1"), "th\xe9/1"])
    except (OSError, UnicodeError):
        pytest.skip("the file system takes only valid names")
    dataset = open_dataset(tmp_path)
    assert named_labels(dataset) == ["caf\xe9", "th\xe9"] and dataset.names[0] == "caf\xe9/1.npz"


def test_label_values_come_back_unchanged(tmp_path):
    folder(tmp_path, ["train/a"], 4, y=[2**40, -1, 7, 7])
    folder(tmp_path, ["test/b"], 4, y=[-5, 0, 7, -1])
    train, test = (open_dataset(tmp_path, split, "segmentation") for split in ("train", "test"))
    assert train.label_values == test.label_values == [-5, 0, 7, 2**40]
    assert train[0].y.tolist() == [3, -1, 2, 2] and test[0].y.tolist() == [0, 1, 2, -1]
    test = open_dataset(tmp_path, "test", "segmentation", ignore=[0, -5])
    assert test.classes == ["-1", "7", str(2**40)] and test[0].y.tolist() == [-1, -1, 1, 0]


@pytest.mark.parametrize("rows", [["b", "d"], ["a", "b", "c", "d"], ["3 d", "1: b", "9 z"]])
def test_class_names(tmp_path, rows):
    folder(tmp_path, ["1/0", "1/1", "2/0", "2/1"], 2, y=[3, 1])
    layouts.write_lines(tmp_path / "classes.txt", rows)
    dataset = open_dataset(tmp_path, "test", "segmentation")
    assert dataset.classes == ["b", "d"] and dataset[0].y.tolist() == [1, 0, 1, 0]
    layouts.write_lines(tmp_path / "classes.txt", ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"classes\.txt does not name the labels \[3\]"):
        open_dataset(tmp_path, "test", "segmentation")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2 low grass\r\n\r\n6\tb\xe2ti\r\n",
        "Classes of the survey;;\nid;name;\n6;b\xe2ti;\n2;low grass;\n;;\n",
        '# ASPRS\r"2","low grass"\r"6","b\xe2ti"\r"9","water, still"',
        "id,red,name,note\n2,0,low grass,ok\n6,255,b\xe2ti,",
        "2 - low grass\n6 = b\xe2ti",
        "2. low grass\n6.0 b\xe2ti",
        "name,id\nb\xe2ti,6\nlow grass,2",
        "b\xe2ti: 6\nlow grass: 2",
        'Name\n"low grass",\n b\xe2ti ,\n',
    ],
)
def test_class_names_as_people_save_them(tmp_path, text):
    (folder(tmp_path, ["1"], 2, y=[6, 2]) / "classes.txt").write_bytes(text.encode())
    assert open_dataset(tmp_path, task="segmentation").classes == ["low grass", "b\xe2ti"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"2 grass\n6 b\xe2ti", "line 2 is not UTF-8"),
        ("2 grass\n6 roof".encode("utf-16"), "line 1 is not UTF-8"),
        (b"2 grass\n6 roof\n2 soil", "line 3: 2 is already named 'grass'"),
        (b"1 other\n2 grass\nroof", "line 3: 'roof' has no label value"),
        (b"roof 6\ngrass 2", "2 may be the label or part of the name"),
    ],
)
def test_doubtful_class_names_are_refused(tmp_path, content, message):
    (folder(tmp_path, ["1"], 2, y=[6, 2]) / "classes.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        open_dataset(tmp_path, task="segmentation")


def test_map_coordinates_keep_their_millimetres(tmp_path):
    pos = cloud(0, 8) + np.array([500_000, 4_500_000, 0.0])
    np.savez(tmp_path / "tile.npz", pos=pos, y=np.arange(8))
    data = open_dataset(tmp_path, "all", "segmentation")[0]
    assert_allclose(data.pos + data.origin, pos, rtol=0, atol=1e-5)


def test_pretraining_takes_every_file_but_the_test_split(tmp_path):
    folder(tmp_path / "loose", ["1", "deep/er/2", "deep/3"], y=np.zeros(32, int))
    loose = open_dataset(tmp_path / "loose", task="pretraining")
    assert len(loose) == 3 and "y" not in loose[0] and loose.classes == []
    folder(tmp_path / "split", ["a/train/1", "a/test/2", "train/train/3", "train/test/4"])
    names = open_dataset(tmp_path / "split", task="pretraining").names
    assert names == ["a/train/1.npz", "train/train/3.npz"]


def test_attributes_of_only_some_files_are_dropped(tmp_path):
    folder(tmp_path, ["train/a/1", "train/b/1"], rgb=cloud(0, 32), x=np.ones((32, 2)))
    folder(tmp_path, ["test/a/plain"], x=np.ones((32, 1)))
    with pytest.warns(UserWarning, match=r"Dropping '(rgb|x)'.*plain\.npz") as caught:
        assert set(open_dataset(tmp_path)[0].keys()) == {"pos", "origin", "y"}
    assert len(caught) == 2


@pytest.mark.parametrize(
    ("names", "task", "message"),
    [
        (["1", "2"], "classification", "no class folders"),
        (["train/1", "test/1"], "classification", "no class folders"),
        (["a/train/1", "b/1"], "classification", "b has no train or test folder"),
        (["train/a/b/1"], "segmentation", "a holds folders"),
        (["train/1"], "segmentation", r"1\.npz has no per-point labels"),
    ],
)
def test_wrong_layouts(tmp_path, names, task, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(folder(tmp_path, names), task=task)


@pytest.mark.parametrize("content", [b"", b"ply\nformat"])
def test_a_bad_file_is_named(tmp_path, content):
    (folder(tmp_path, ["a/1", "b/1"]) / "b/broken.ply").write_bytes(content)
    with pytest.raises(ValueError, match=r"broken\.ply"):
        open_dataset(tmp_path)
