"""What is trained on, what selects, and what is scored."""

import json
import shutil

import layouts
import numpy as np
import pytest
import torch
from training import runs

import pyg_spectral
from pyg_spectral.training import evaluate, loop
from pyg_spectral.training.batches import TrainingBatches
from pyg_spectral.training.splits import open_splits
from pyg_spectral.training.survey import survey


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
            (dataset.split, {k: x.clone() for k, x in predictor.model.state_dict().items()})
        )
        return {"accuracy": merits[len(seen) - 1], "samples": 1}

    monkeypatch.setattr(loop, "score", score)
    settings = "train.epochs=4", "data.validation=0.3", f"train.keep={keep}"
    results = runs.run("shapes", tmp_path, *settings)
    assert [split for split, _ in seen] == ["train"] * 4 + ["test"]
    assert (results["validation"]["accuracy"], results["test"]["accuracy"]) == (merits[epoch], 0.9)
    for weights in runs.weights(tmp_path), seen[-1][1]:
        torch.testing.assert_close(weights, seen[epoch][1], rtol=0, atol=0)


def test_an_epoch_visits_each_sample_once():
    recipe = runs.recipe("shapes", "data.size=8")
    dataset = open_splits(recipe).train
    found = survey(dataset, recipe)
    batches = TrainingBatches(dataset, found.visits, recipe, found.preprocessing, 0, 1)
    first, second = torch.cat([batches[step][0][0].y for step in range(4)]).view(2, 8).tolist()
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
    assert (samples("--split", "val"), samples("--split", "all")) == (4, 15)
    assert samples() == 3 and "changed" not in command.err
    shutil.copy(data / "rod" / "0.npy", data / "rod" / "new.npy")
    for words in (), ("--data", data):
        assert samples(*words) == 3 and "changed since training" in command.err
    assert samples("--data", runs.class_folders(tmp_path / "single", each=1)) == 3
    for split, each in ("train", 3), ("test", 2):
        runs.class_folders(tmp_path / "split" / split, each=each)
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


def test_a_single_class_is_pointed_out(tmp_path):
    recipe = runs.recipe("shapes", data=runs.class_folders(tmp_path, ("rod",)))
    with pytest.warns(UserWarning, match="one class, 'rod'"):
        survey(open_splits(recipe).train, recipe)
