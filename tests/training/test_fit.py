"""Users' own models, data sets and tasks."""

import json
import random
import sys
from pathlib import Path

import fresh
import laspy
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GCN, Linear, Sequential, global_mean_pool
from training import own, runs

import pyg_spectral
from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.models import SM3DClassifier
from pyg_spectral.tasks import Task
from pyg_spectral.training import evaluate, fit

ONE_STEP = {"task": "classification", "epochs": 1, "steps_per_epoch": 1}


def points(count=8, seed=0):
    x = torch.randn(count, 1, 2, generator=torch.Generator().manual_seed(seed))
    return [Data(x=row, y=int(row[0, 0] > 0)) for row in x]


def test_pygs_layers_and_transforms_learn_and_load(tmp_path):
    model = own.Net()
    results = own.train(tmp_path, model, epochs=10)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert results["validation"]["accuracy"] > 0.9 and not model.training
    assert_close(model.state_dict(), runs.weights(tmp_path))
    predictor = pyg_spectral.load(tmp_path, model=own.Net())
    assert evaluate(predictor, own.Rods(1)) == results["validation"]
    data = own.Rods(2)[0]
    assert_close(predictor(data), model(data.pos, data.edge_index, None).softmax(dim=1)[0])

    again = own.Net()
    assert own.train(tmp_path, again, epochs=10) == results
    assert_close(again.state_dict(), model.state_dict())


def test_a_checkpoint_does_not_guess_the_callers_transforms(tmp_path):
    own.train(tmp_path / "run", epochs=1)
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).random((30, 3)))
    with pytest.raises(ValueError, match=r"RandomRotate.*preprocess="):
        pyg_spectral.load(tmp_path / "run", model=own.Net())(path)
    given = pyg_spectral.load(tmp_path / "run", model=own.Net(), preprocess=own.Rods(0).transform)
    assert given(path).shape == (2,)


def test_a_checkpoint_imports_nothing_that_it_names(tmp_path, monkeypatch):
    fit(Linear(2, 2), points(), out=tmp_path, **ONE_STEP)
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(card | {"model": {"name": "planted.Net"}}))
    with pytest.raises(ValueError, match=r"'planted\.Net' is none of the registered"):
        pyg_spectral.load(tmp_path)
    assert "planted" not in sys.modules


def test_the_callers_state_is_left_alone(tmp_path):
    model = own.Net()
    model.head.norms[0].module.momentum = 0.03
    sets = own.Rods(0), own.Rods(1)
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    fit(model, *sets, out=tmp_path, activation_checkpointing=True, **ONE_STEP)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert (np.random.get_state()[1] == before[2]).all()
    assert model.head.norms[0].module.momentum == 0.03 and "forward" not in vars(model.conv)


def test_beside_the_callers_accelerator(tmp_path):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    expected = fit(Linear(2, 2), points(), points(seed=1), out=tmp_path / "before", **ONE_STEP)
    try:
        theirs = Accelerator(cpu=True, mixed_precision="bf16")
        model = theirs.prepare(Linear(2, 2))
        found = fit(model, points(), points(seed=1), out=tmp_path / "beside", **ONE_STEP)
        predictor = pyg_spectral.load(tmp_path / "beside", model=model)
        assert evaluate(predictor, points(seed=1)) == found["validation"]
        assert theirs.mixed_precision == "bf16" and theirs._models == [model]
        assert found["validation"]["samples"] == expected["validation"]["samples"] == 8
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def test_a_graphs_masks_keep_its_held_out_labels_out(tmp_path):
    graph = KarateClub()[0]
    graph.val_mask = ~graph.train_mask
    found = []
    for name, hidden in ("true", graph.y), ("wrong", 3 - graph.y):
        graph.y = graph.y.where(graph.train_mask, hidden)
        torch.manual_seed(0)
        settings = {"task": "segmentation", "epochs": 1, "steps_per_epoch": 40, "lr": 0.05}
        found.append(fit(GCN(34, 8, 2, 4), [graph], [graph], out=tmp_path / name, **settings))
    assert_close(runs.weights(tmp_path / "true"), runs.weights(tmp_path / "wrong"))
    assert sum(own["count"] for own in found[0]["validation"]["per_class"].values()) == 30
    assert found[0]["validation"]["accuracy"] > 0.6 > found[1]["validation"]["accuracy"]


class Regression(Task):
    lower_is_better = True

    def loss(self, output, batch):
        return (output.flatten() - batch.y).square().mean()

    def measure(self, result, data):
        return {"error": float((result - data.y).abs())}


def test_a_task_of_the_users(tmp_path):
    samples = [Data(x=x, y=3 * x.mean()[None] + 1) for x in torch.randn(40, 5, 1)]
    model = Sequential("x, batch", [(global_mean_pool, "x, batch -> x"), Linear(1, 1)])
    settings = {"epochs": 4, "steps_per_epoch": 40, "lr": 0.2, "weight_decay": 0, "keep": "best"}
    results = fit(model, samples[:30], samples[30:], task=Regression(), out=tmp_path, **settings)
    errors = [row["validation"]["error"] for row in runs.history(tmp_path)]
    assert results["validation"] == {"error": min(errors), "samples": 10} and min(errors) < 0.05
    found = pyg_spectral.load(tmp_path, model=model)(Data(x=torch.ones(2, 1)))
    assert_close(found, torch.tensor([4.0]), atol=0.1, rtol=0)


def test_our_model_with_saved_preprocessing_takes_raw_files(tmp_path):
    model = SM3DClassifier(3, "C", channels=16, depth=1, num_patches=8, patch_size=4)
    model.reset_classifier(8)
    shapes, views = ProceduralShapes(size=8), {"preprocess": {"num_points": 32}}
    fit(
        model,
        shapes,
        out=tmp_path / "run",
        augment={"rotate": 90},
        batch_size=4,
        **views,
        **ONE_STEP,
    )
    np.save(tmp_path / "a.npy", 1000 * shapes[0].pos)
    predictor = pyg_spectral.load(tmp_path / "run")
    assert predictor.classes == shapes.classes
    expected = model(None, predictor.preprocess(shapes[0]).pos).softmax(dim=1)[0]
    assert_close(predictor(tmp_path / "a.npy"), expected)


def test_forward_gets_attributes_by_name_and_the_batch_as_data(tmp_path):
    class Asks(torch.nn.Linear):
        def forward(self, data, x, edge_index, *, ptr, scale=2):
            assert isinstance(data, Batch) and x is data.x and ptr is data.ptr
            assert edge_index is None and scale == 2
            return super().forward(x)

    assert "seconds" in fit(Asks(2, 2), points(), out=tmp_path, **ONE_STEP)


def test_validation_leaves_out_what_is_trained_on(tmp_path):
    samples = points(12)
    relabelled = [Data(x=data.x.clone(), y=1 - data.y) for data in samples[6:]]
    scores = fit(Linear(2, 2), samples[:8], relabelled, out=tmp_path, **ONE_STEP)["validation"]
    assert (scores["samples"], scores["left_out"]) == (4, 2)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"val_set": points()}, "Every validation sample is trained on"),
        ({"train_set": []}, "no samples"),
        ({"train_set": iter(points())}, "a data set or a list"),
        ({"train_set": [torch.ones(2)]}, "must be a Data"),
        ({"train_set": [Data(x=torch.ones(1, 2))]}, "no labels"),
        ({"train_set": [Data(x=torch.ones(1, 2), y=2)]}, "A label is 2, and the model has 2"),
        ({"train_set": [Data(x=torch.ones(1, 2), y=0.5)]}, "fractions"),
        ({"train_set": [Data(x=torch.ones(3, 2), y=0)]}, "Is the task the right one"),
        ({"model": own.Net()}, "takes 'pos', which the data lack"),
        ({"model": GCN(2, 2, 1)}, "The data lack its 'edge_index'"),
        ({"epoch": 3}, "train.epoch: no such setting"),
        ({"keep": "best"}, "needs a val_set"),
        ({"augment": {"rotate": 9}}, "needs 'preprocess'"),
        ({"task": Regression(), "label_smoothing": 0.1}, "takes no class_weights or label"),
    ],
)
def test_mistakes_are_named(changes, named, tmp_path):
    arguments = {"model": Linear(2, 2), "train_set": points(), "out": tmp_path} | ONE_STEP
    with pytest.raises(ValueError, match=named):
        fit(**arguments | changes)
    assert not runs.contents(tmp_path)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"lr": 0.5}, "train.lr was"),
        ({"train_set": points(seed=1)}, "other data"),
        ({"train_set": [Data(x=data.x, y=1 - data.y) for data in points()]}, "other data"),
        ({"model": Linear(2, 3)}, "does not fit the model"),
    ],
)
def test_another_run_does_not_resume(changes, named, tmp_path):
    arguments = {"model": Linear(2, 2), "train_set": points(), "out": tmp_path} | ONE_STEP
    fit(**arguments)
    with pytest.raises(ValueError, match=named):
        fit(**arguments | changes)


HEIGHTS = """
import torch
from pyg_spectral import register_model

@register_model
class Heights(torch.nn.Module):
    def __init__(self, num_classes, width=8):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(1, width), torch.nn.ReLU(), torch.nn.Linear(width, num_classes)
        )

    def forward(self, pos):
        return self.layers(10 * pos[:, 1:2])
"""


def test_a_registered_model_goes_from_a_recipe_to_labelled_files(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("heights.py").write_text(HEIGHTS)
    Path("own.toml").write_text(
        'extends = "sm3d-scenes-small"\nmodel = {name = "Heights", width = 32}\n'
        "train = {epochs = 1, steps_per_epoch = 150, batch_size = 2, lr = 0.05}\n"
        "augment = {scale = [1, 1], stretch = [1, 1], shift = 0}"
    )
    runs.scans(Path("scans"))
    command("train", "own.toml", "--data", "scans", "--out", "run", "--import", "heights.py")
    runs.write_laz(Path("survey.laz"), 7)
    main = "from pyg_spectral.cli import main; main()"
    predict = "predict", "run", "survey.laz", "--out", "out"
    assert "--import FILE" in fresh.run(main, *predict)[1]
    printed, _ = fresh.run(main, *predict, "--import", "heights.py")
    assert "out/survey.laz, field classification" in printed
    assert np.mean(laspy.read("out/survey.laz").classification == runs.tile(7)[1]) > 0.8
