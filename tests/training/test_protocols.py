"""What is trained on, what selects, and what is scored."""

import json
import re
import shutil

import laspy
import layouts
import numpy as np
import pytest
import torch
from training import runs

import pyg_spectral
from pyg_spectral.tasks import Classification
from pyg_spectral.training import evaluate, fitting
from pyg_spectral.training.splits import Source


def open_splits(recipe):
    return Source.of(recipe.data, recipe.find_task().layout, recipe.few_shot, []).splits()


def test_training_learns(tmp_path):
    data = runs.class_folders(tmp_path / "data", ("cube", "rod"), each=15)
    settings = "train.steps_per_epoch=60", "train.batch_size=8", "train.lr=0.01"
    runs.run("shapes", tmp_path / "run", *settings, data=data)
    unseen = runs.class_folders(tmp_path / "unseen", ("cube", "rod"), each=20, seed=1)
    assert evaluate(tmp_path / "run", unseen)["accuracy"] > 0.8


def test_validation_takes_whole_subjects_of_the_training_split(tmp_path):
    data, held = layouts.msr_action3d(tmp_path, subjects=(1, 2, 3, 6)), []
    for fold in range(3):
        settings = "data.validation=0.3", f"data.validation_fold={fold}"
        train, validation, test = open_splits(runs.recipe("actions", *settings, data=data))
        assert sorted(train.groups + validation.groups) == [1, 1, 2, 2, 3, 3]
        assert test.groups == [6, 6]
        held += validation.groups
    assert sorted(held) == [1, 1, 2, 2, 3, 3]


def test_data_that_were_trained_on_are_not_scored(tmp_path):
    data = runs.class_folders(tmp_path)
    assert open_splits(runs.recipe("shapes", "data.train_split=all", data=data)).test is None
    with pytest.raises(ValueError, match="already holds the validation data"):
        open_splits(runs.recipe("shapes", "data.train_split=all", "data.validation=val", data=data))
    with pytest.raises(ValueError, match="few_shot episode"):
        runs.recipe("shapes", "few_shot.way=2", "data.validation=val")


@pytest.mark.parametrize(("keep", "epoch"), [("best", 1), ("last", 3)])
def test_validation_selects_and_the_test_split_is_scored_once(keep, epoch, monkeypatch, tmp_path):
    merits, seen = [0.2, 0.7, 0.7, 0.4, 0.9], []

    def score(predictor, dataset):
        seen.append(
            (dataset.source.split, {k: x.clone() for k, x in predictor.model.state_dict().items()})
        )
        return {"accuracy": merits[len(seen) - 1], "samples": 1}

    monkeypatch.setattr(fitting, "score", score)
    settings = "train.epochs=4", "data.validation=0.3", f"train.keep={keep}"
    results = runs.run("shapes", tmp_path, *settings)
    assert [split for split, _ in seen] == ["train"] * 4 + ["test"]
    assert (results["validation"]["accuracy"], results["test"]["accuracy"]) == (merits[epoch], 0.9)
    for weights in runs.weights(tmp_path), seen[-1][1]:
        torch.testing.assert_close(weights, seen[epoch][1], rtol=0, atol=0)


def test_an_epoch_visits_each_sample_once(monkeypatch, tmp_path):
    seen, loss = [], Classification.loss
    monkeypatch.setattr(Classification, "loss", lambda *a: seen.append(a[2].y) or loss(*a))
    runs.run("shapes", tmp_path, "data.size=8")
    first, second = torch.cat(seen).view(2, 8).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(8))


@pytest.mark.parametrize("task", runs.TASKS)
def test_eval_repeats_the_runs_own_score(task, trained):
    assert (
        evaluate(trained(task)) == json.loads((trained(task) / "results.json").read_text())["test"]
    )


def test_eval_on_folders(command, tmp_path):
    data, out = runs.class_folders(tmp_path / "data"), tmp_path / "run"
    command(
        "train",
        *runs.arguments("shapes", "data.validation=0.3", data="none"),
        "--data",
        data,
        "--out",
        out,
    )

    def samples(*words):
        return command.json("eval", out, *words)[0]["samples"]

    assert samples() == samples("--data", shutil.copytree(data, tmp_path / "copy")) == 3
    assert [samples("--split", split) for split in ("val", "all", "train")] == [4, 7, 12]
    assert "of which the model was trained on 8" in command("eval", out, "--split", "train")
    shutil.copy(data / "rod" / "0.npy", tmp_path / "copy" / "rod" / "again.npy")
    np.save(data / "rod" / "new.npy", layouts.cloud(99, 60))
    (data / "ball" / "1.npy").rename(data / "ball" / "renamed.npy")
    assert samples() == samples("--data", data) == samples("--split", "val") == 4
    assert samples("--data", runs.class_folders(tmp_path / "single", each=1, seed=2)) == 3
    runs.class_folders(tmp_path / "split" / "train", each=3, seed=3)
    runs.class_folders(tmp_path / "split" / "test", each=2, seed=4)
    assert samples("--data", tmp_path / "split") == 6

    subset = runs.class_folders(tmp_path / "subset", ("rod", "cube"), seed=1)
    records = command.json("predict", out, subset)
    right = np.mean([record["label"] in record["path"].split("subset")[1] for record in records])
    (scores,) = command.json("eval", out, "--data", subset)
    assert (scores["samples"], scores["accuracy"]) == (10, right)
    other = runs.class_folders(tmp_path / "other", ("rod", "vase"))
    assert "lacks: vase" in command.error("eval", out, "--data", other)


def test_few_shot(command, tmp_path):
    data, out = runs.class_folders(tmp_path / "data"), tmp_path / "run"
    protocol = "few_shot.way=2", "few_shot.shot=2", "few_shot.folds=3"
    words = "train", *runs.arguments("shapes", *protocol, data=data), "--out", out
    assert "over 3 folds" in command(*words)
    folds = [evaluate(out / f"fold-{fold}") for fold in range(3)]
    assert [fold["samples"] for fold in folds] == [2, 2, 2]
    accuracies, scores = [fold["accuracy"] for fold in folds], evaluate(out)
    assert scores == json.loads((out / "results.json").read_text())["test"]
    assert scores["folds"] == accuracies
    assert scores["accuracy_std"] == pytest.approx(np.std(accuracies))
    assert "such as" in command.error("predict", out, data)
    assert "'val'" in command.error("eval", out, "--split", "val")
    assert "another run" in command.error("train", *runs.arguments("shapes"), "--out", out)

    shutil.rmtree(out / "fold-2")
    (out / "results.json").unlink()
    assert "unfinished folds" in command.error("eval", out)
    command(*words)
    assert evaluate(out) == scores


def test_voting_is_labelled(trained, command):
    assert "voting" not in command("eval", trained("shapes"))
    assert "with voting over 3 views" in command("eval", trained("shapes"), "--votes", 3)
    assert command.json("eval", trained("parts"), "--votes", 2)[0]["votes"] == 2
    assert "'votes'" in command.error("eval", trained("shapes"), "--votes", -1)


@pytest.mark.parametrize(("task", "make"), [("shapes", runs.class_folders), ("scenes", runs.scans)])
def test_millimetres_train_as_metres_do(task, make, tmp_path):
    found = []
    for unit in 1, 1000:
        data, out = make(tmp_path / f"data{unit}", unit=unit), tmp_path / str(unit)
        runs.run(task, out, "train.optimizer=sgd", data=data)
        found.append((runs.weights(out), pyg_spectral.load(out)(min(data.rglob("*.np?")))))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


def test_a_single_class_is_refused(tmp_path):
    with pytest.raises(ValueError, match="one class, 'rod'"):
        runs.run("shapes", tmp_path / "run", data=runs.class_folders(tmp_path / "data", ("rod",)))


def test_a_test_file_that_was_trained_on_is_left_out(command, tmp_path):
    data, out = runs.class_folders(tmp_path / "data" / "train").parent, tmp_path / "run"
    runs.class_folders(data / "test", each=2, seed=1)
    np.savetxt(data / "test/rod/leak.xyz", np.load(data / "train/rod/0.npy")[::-1])
    scores = runs.run("shapes", out, data=data)["test"]
    assert (scores["samples"], scores["left_out"]) == (6, 1) and evaluate(out) == scores
    assert "seen every one" in command.error("eval", out, "--data", data / "train")


def test_a_fine_tuned_model_remembers_its_starts_samples(tmp_path):
    first, second = (runs.class_folders(tmp_path / f"data{i}", seed=i) for i in range(2))
    runs.run("shapes", tmp_path / "start", data=first)
    runs.run("shapes", tmp_path / "tuned", f"train.init_from={tmp_path / 'start'}", data=second)
    assert evaluate(tmp_path / "tuned", first)["samples"] == 3


@pytest.mark.parametrize("split", ["train", "test"])
def test_corrected_labels_are_other_data(split, tmp_path):
    for seed, name in enumerate(["train/a", "test/b"]):
        runs.write_laz(tmp_path / "data" / f"{name}.las", seed)
    runs.run("scenes", tmp_path / "run", data=tmp_path / "data")
    las = laspy.read(path := next((tmp_path / "data" / split).iterdir()))
    las.classification = np.asarray(las.classification)[::-1]
    las.write(path)
    with pytest.raises(ValueError, match="other data"):
        runs.run("scenes", tmp_path / "run", data=tmp_path / "data")


def test_a_manifest_with_merged_classes(command, tmp_path):
    files = sorted(runs.class_folders(tmp_path / "data").rglob("*.npy"))
    rows = [f"data/{f.parent.name}/{f.name},{f.parent.name},p{f.stem}" for f in files]
    (manifest := tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    words = runs.arguments("shapes", "data.classes.solid=[ball,cube]", data="none")
    table = command("train", *words, "--data", manifest, "--out", tmp_path / "run")
    assert re.search(r"solid +2 .*\nrod +1 ", table)
    other = runs.class_folders(tmp_path / "other", ("cube", "stick"), seed=1)
    (scores,) = command.json("eval", tmp_path / "run", "--data", other, "--merge", "rod=stick")
    assert {name: own["count"] for name, own in scores["per_class"].items()} == {
        "solid": 5,
        "rod": 5,
    }
