"""What training and prediction decide by themselves."""

import json
import os
from pathlib import Path

import laspy
import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch_geometric.data import Data
from training import runs

import pyg_spectral
from pyg_spectral.datasets import open_dataset


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def scans_with(**columns):
    for seed, name in enumerate(["train/a", "train/b", "test/c"]):
        pos, labels = runs.tile(seed)
        rows = np.c_[pos, labels, *(make(pos) for make in columns.values())]
        header = ",".join(["x", "y", "z", "label", *columns])
        np.savetxt(
            layouts.made(Path(f"scans/{name}.csv")), rows, "%.9g", ",", header=header, comments=""
        )
    return "scans"


def black(pos):
    return 0 * pos[:, 0]


def test_constant_features_are_left_out(command):
    data = scans_with(intensity=lambda pos: pos[:, 0], red=black, green=black, blue=black)
    command("train", *runs.arguments("scenes", data=data), "--out", "run")
    assert "Leaving out rgb" in command.err and "the features x\n" in command.err
    predictor, sample = pyg_spectral.load("run"), pyg_spectral.read("scans/test/c.csv")
    expected = predictor(sample)
    for rgb in None, torch.rand(200, 3):
        sample.rgb = rgb
        assert_close(predictor(sample), expected)


def test_a_constant_column_of_a_feature_has_no_effect():
    data = scans_with(red=lambda pos: pos[:, 0] / 20, green=black, blue=black)
    runs.run("scenes", "run", data=data)
    predictor, sample = pyg_spectral.load("run"), pyg_spectral.read("scans/test/c.csv")
    expected = predictor(sample)
    sample.rgb[:, 1:] = 1
    assert_close(predictor(sample), expected)


def test_named_columns_go_from_training_to_predict(command):
    data = scans_with(snr=lambda pos: pos[:, 1], idle=black, Doppler=lambda pos: 100 + pos[:, 0])
    runs.run("scenes", "run", "preprocess.features=[doppler,idle,extent,snr]", data=data)
    predictor = pyg_spectral.load("run")
    steps = predictor.card.preprocessing
    assert steps.features == ["doppler", "snr", "extent"]
    assert steps.feature_mean == pytest.approx([110, 10, 0, 0, 0], abs=1)
    expected = predictor(pyg_spectral.read("scans/test/c.csv", features=["doppler", "snr"]))
    assert_close(predictor("scans/test/c.csv"), expected)
    assert (
        command.json("eval", "run")[0] == json.loads(Path("run/results.json").read_text())["test"]
    )
    np.savetxt("plain.xyz", runs.tile(0)[0])
    assert "doppler" in command.error("predict", "run", "plain.xyz")


def depth_videos():
    for number in range(6):
        for t, frame in enumerate(layouts.msr_depth(number, frames=4, points=30)):
            path = layouts.made(Path(f"videos/{'ab'[number % 2]}/{number}/{t}.png"))
            Image.fromarray(frame[78:90, 98:112] * (1 + number)).save(path)
    camera = {"fx": 280, "fy": 280, "cx": 7, "cy": 6, "depth_scale": 0.001}
    Path("videos/intrinsics.json").write_text(json.dumps(camera))
    return "videos"


@pytest.mark.parametrize(("typed", "used"), [("none", "-y"), ("-z", "-z")])
def test_depth_frames_know_their_axis_unless_the_user_knows_better(typed, used):
    runs.run("actions", "run", f"preprocess.up={typed}", data=depth_videos())
    predictor = pyg_spectral.load("run")
    assert predictor.card.preprocessing.up == used
    assert_close(predictor("videos/a/0"), predictor("videos/a/0", up=used))


def test_a_model_of_other_axes_takes_the_samples_own(trained):
    predictor = pyg_spectral.load(trained("actions"))
    depth_videos()
    assert predictor.card.preprocessing.up == "y"
    assert_close(predictor("videos/a/0"), predictor("videos/a/0", up="-y"))


@pytest.mark.parametrize(("typed", "points"), [([], 1024), (["data.max_points=50"], 50)])
def test_max_points_applies_to_a_plain_folder(typed, points, monkeypatch):
    for number in range(4):
        frames = np.stack([layouts.cloud([number, t], 1100) for t in range(2)])
        np.save(layouts.made(Path(f"videos/{'ab'[number % 2]}/{number}.npy")), frames)
    opened = []

    def watched(*arguments, **options):
        opened.append(open_dataset(*arguments, **options))
        return opened[-1]

    monkeypatch.setattr("pyg_spectral.training.splits.open_dataset", watched)
    brief = ["train.epochs=1", "train.steps_per_epoch=1", "train.batch_size=2", *typed]
    runs.train(runs.load_recipe("sts-mixer-msr-small", brief), "run", "videos")
    assert {len(data.pos) for dataset in opened for data in dataset} == {2 * points}


def test_a_stray_point_does_not_shrink_a_shape(trained):
    predictor, pos = pyg_spectral.load(trained("shapes")), torch.rand(300, 3)
    assert_close(predictor(Data(pos=torch.cat([pos, pos[:2] + 9]))), predictor(Data(pos=pos)))


def test_a_corrected_result_is_replaced_only_on_request(trained, command):
    words = "predict", trained("scenes"), runs.write_laz(Path("a.las"), 0), "--out", "out"
    command(*words), command(*words)
    las = laspy.read("out/a.las")
    las.classification[:] = 9
    las.write("out/a.las")
    assert "--overwrite" in command.error(*words)
    assert set(laspy.read("out/a.las").classification) == {9}
    command(*words, "--overwrite")
    assert set(laspy.read("out/a.las").classification) <= set(runs.LABELS)


def test_the_field_follows_from_the_model_and_the_format(trained, command):
    """One of the model's labels is 40, for which format 0 has no room, predicted or not."""
    laspy.convert(laspy.read(runs.write_laz(Path("new.las"), 0)), point_format_id=6).write(
        "new.las"
    )
    old = laspy.create(point_format=0)
    old.x, old.y, old.z = runs.tile(0)[0].T
    old.write("old.las")
    records = command.json("predict", trained("scenes"), "new.las", "old.las", "--out", "out")
    assert [record["field"] for record in records] == ["classification", "label"]


@pytest.mark.skipif(os.name != "posix", reason="needs names that are not text")
def test_names_in_latin_1_train_score_and_predict(command):
    root = Path(os.fsdecode(b"donn\xe9es"))
    runs.class_folders(root, (os.fsdecode(b"b\xe2ton"), "$5_$10"))
    out = os.fsdecode(b"mod\xe8le")
    assert "b\xe2ton" in command(
        "train", *runs.arguments("shapes", data="none"), "--data", root, "--out", out
    )
    assert command.json("eval", out)[0]["samples"] == 2
    assert len(command("predict", out, root).splitlines()) == 10
    assert "confusion.png" in command("analyze", out, "--studies", "confusion")
