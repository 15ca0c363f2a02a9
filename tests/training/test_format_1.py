"""Runs that version 0.1.0 stored, with the answers that it gave. They are in `format_1/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch_geometric.data import Data
from training import runs

import pyg_spectral
from pyg_spectral.training import evaluate, run_folder

STORED = Path(__file__).parent / "format_1"
SIZES = {"actions": (130, 7), "limbs": (60, 5)}


@pytest.fixture
def shapes(monkeypatch, tmp_path):
    """The folder that the runs `shapes` and `unfinished` were trained on."""
    monkeypatch.chdir(tmp_path)
    return runs.class_folders(Path("shapes"))


@pytest.mark.parametrize("name", runs.TASKS)
def test_they_give_the_same_answers(name):
    rng, (points, frames) = np.random.default_rng(0), SIZES.get(name, (130, 1))
    data = Data(pos=torch.tensor(rng.random((frames * points, 3)) * [20, 20, 3]).float())
    data.rgb, data.normal = torch.tensor(rng.random((2, frames * points, 3))).float()
    data.time = torch.arange(frames).repeat_interleave(points) if frames > 1 else None
    found = pyg_spectral.load(STORED / name)(data, category="cap" if name == "parts" else None)
    torch.testing.assert_close(found, load_file(STORED / "answers.safetensors")[name])


def test_one_that_took_z_for_depth_frames_still_does():
    data = Data(pos=torch.rand(60, 3))
    predictor = pyg_spectral.load(STORED / "shapes")
    assert predictor(Data(pos=data.pos, up="-y")).equal(predictor(data, up="z"))


@pytest.mark.parametrize("recipe", ["as typed", "its own"])
def test_they_resume_with_their_optimiser(recipe, shapes, command):
    out = shutil.copytree(STORED / "unfinished", Path("run"))
    before = run_folder.read_state(out)
    words = runs.arguments("shapes", data=shapes) if recipe == "as typed" else [out]
    command("train", *words, "--out", out)
    assert "resuming after step 3" in command.err
    after = run_folder.read_state(out)
    assert after.history[0] == before.history[0] and after.history[1]["step"] == 4
    for index, moments in before.optimizer.items():
        assert {k: x.shape for k, x in after.optimizer[index].items()} == {
            k: x.shape for k, x in moments.items()
        }
        assert "momentum" in moments or after.optimizer[index]["step"] == 4
    assert evaluate(out) == json.loads((out / "results.json").read_text())["test"]


def test_their_training_files_are_never_scored(shapes):
    released = json.loads((STORED / "shapes" / "results.json").read_text())["test"]
    assert evaluate(STORED / "shapes").items() >= released.items()
    copy = shutil.copytree(shapes, Path("copy"))
    np.save(copy / "rod" / "new.npy", np.eye(3))
    assert evaluate(STORED / "shapes", copy)["samples"] == released["samples"] + 1
    shutil.rmtree(shapes)
    with pytest.raises(ValueError, match="--split all"):
        evaluate(STORED / "shapes", copy)
    assert evaluate(STORED / "shapes", copy, "all")["samples"] == 16


def test_a_checkpoint_opens_whatever_its_recipe_holds(trained, tmp_path):
    folder = shutil.copytree(trained("shapes"), tmp_path / "copy")
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"recipe": {"from": "the future"}}))
    data = Data(pos=torch.rand(60, 3))
    assert pyg_spectral.load(folder)(data).equal(pyg_spectral.load(trained("shapes"))(data))
