import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from training import runs

import pyg_spectral
from pyg_spectral.inference import checkpoint


def edited(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_tensors(change):
    return lambda path: save_file(change({k: x.clone() for k, x in load_file(path).items()}), path)


def cut(path):
    path.write_bytes(path.read_bytes()[:-20])


DAMAGE = [
    ("model.json", lambda path: path.unlink(), "is missing"),
    ("model.json", lambda path: path.write_text(""), "is damaged"),
    ("model.json", lambda path: path.write_text("[]"), "is damaged"),
    ("model.json", lambda path: path.write_bytes(b"\xff\xfe"), "is damaged"),
    ("model.json", cut, "is damaged"),
    ("model.json", edited(format_version=3, more=1), "has format 3"),
    ("model.json", edited(classes=["one"]), "must list the model's 8 classes"),
    ("model.json", edited(model={"name": "SM3DClassifier", "num_classes": 8, "a": 1}), "not valid"),
    ("model.safetensors", lambda path: path.unlink(), "is missing"),
    ("model.safetensors", lambda path: path.write_text(""), "cut short"),
    ("model.safetensors", lambda path: torch.save({}, path), "is damaged"),
    ("model.safetensors", cut, "cut short"),
    ("model.safetensors", with_tensors(lambda w: dict(list(w.items())[1:])), "is absent"),
    ("model.safetensors", with_tensors(lambda w: w | {"x": torch.ones(1)}), "not absent"),
    ("model.safetensors", with_tensors(lambda w: {k: x / 0 for k, x in w.items()}), "not finite"),
]


@pytest.mark.parametrize(("name", "damage", "cause"), DAMAGE)
def test_a_damaged_checkpoint_is_named(name, damage, cause, copy, command):
    damage(path := copy("shapes") / name)
    for words in ("eval", path.parent), ("predict", path.parent, "any.ply"):
        message = command.error(*words)
        assert str(path) in message and cause in message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "to resume from"),
        (cut, "cut short"),
        (with_tensors(dict), "is damaged"),
    ],
)
def test_a_damaged_state_is_named_and_the_model_kept(damage, cause, copy, trained, command):
    damage((out := copy("shapes")) / "state.safetensors")
    message = command.error("train", *runs.arguments("shapes"), "--out", out)
    assert "state.safetensors" in message and cause in message
    runs.assert_same_run(out, trained("shapes"))


def test_the_format(trained):
    card = json.loads((trained("scenes") / "model.json").read_text())
    assert " ".join(card) == (
        "format_version task model classes label_values categories preprocessing augmentation "
        "fixed_up own_transforms recipe data_fingerprint seen"
    )
    assert (card["format_version"], card["label_values"]) == (2, list(runs.LABELS))
    assert card["model"]["drop_path"] == 0.1  # A default, which the recipe leaves unsaid.
    assert card["preprocessing"]["tile_size"] > 0 and card["preprocessing"]["up"] == "z"


def test_load_needs_two_files_and_draws_no_random_numbers(copy, monkeypatch):
    folder = copy("shapes")
    (folder / "state.safetensors").unlink()
    monkeypatch.setattr(checkpoint, "BUNDLED", folder.parent)
    state = torch.get_rng_state()
    for name in folder, folder.name:
        predictor = pyg_spectral.load(name)
        torch.testing.assert_close(predictor.model.state_dict(), runs.weights(folder))
        assert not predictor.model.training and len(predictor.classes) == 8
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(FileNotFoundError, match=r"'other' is neither .* \(copy\)"):
        pyg_spectral.load("other")


STILL = "train.lr=1e-30", "train.min_lr=0", "data.test=false", "seed=1"


@pytest.mark.parametrize(
    ("source", "own_classes", "new"),
    [("pretraining", False, "head"), ("shapes", True, "head"), ("shapes", False, "none")],
)
def test_fine_tuning_loads_all_but_what_it_lists(
    source, own_classes, new, trained, command, tmp_path
):
    start, out = trained(source), tmp_path / "run"
    data = runs.class_folders(tmp_path / "data") if own_classes else None
    words = runs.arguments("shapes", *STILL, f"train.init_from={start}", data=data)
    command("train", *words, "--out", out)
    assert f"new layers: {new}\n" in command.err
    before = runs.weights(start)
    for name, x in runs.parameters(out).items():
        if not name.startswith(new):
            torch.testing.assert_close(x, before[name])


@pytest.mark.parametrize("override", ["model.depth=2", "model.channels=24", "model.variant=C"])
def test_fine_tuning_refuses_another_encoder(override, trained, tmp_path):
    with pytest.raises(ValueError, match=r"does not fit the model: 'encoder\."):
        runs.run("shapes", tmp_path, override, f"train.init_from={trained('pretraining')}")
