import json
import shutil
from collections import Counter

import pytest
import torch
from PIL import Image

from pyg_spectral import cli, load
from pyg_spectral.analysis import analyze, model_inputs, spread_over_classes
from pyg_spectral.cli.drawing import STUDIES
from pyg_spectral.datasets import open_dataset
from pyg_spectral.training import evaluate, load_recipe, train

TINY = """
[model]
name = "{name}"
channels = 12
depth = 2
num_patches = 12
patch_size = 8
embed_channels = 4
state_size = 2
{more}
[data]
root = "procedural:shapes"
size = 16
num_points = 96
[preprocess]
num_points = 64
[train]
epochs = 1
steps_per_epoch = 2
batch_size = 4
"""


def trained(folder, name, more=""):
    (folder / "recipe.toml").write_text(TINY.format(name=name, more=more))
    train(load_recipe(str(folder / "recipe.toml")), folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("classifier"), "SM3DClassifier")


def numbers(folder):
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


def test_the_command_runs_every_study_of_a_classifier(run, tmp_path, capsys):
    assert cli.main(["analyze", str(run), "--out", str(tmp_path)]) == 0
    found = numbers(tmp_path)
    assert set(found) == set(STUDIES) - {"segmentation"}
    assert capsys.readouterr().out.count("Wrote") == len(list(tmp_path.iterdir())) == 12
    for path in tmp_path.glob("*.png"):
        with Image.open(path) as picture:
            picture.verify()
    accuracy = evaluate(run)["accuracy"]
    assert found["confusion"]["accuracy"] == found["masking"]["accuracy"]["random"][0] == accuracy


def test_a_segmenter_gets_its_own_studies(tmp_path):
    run = trained(tmp_path, "SM3DSegmenter", "level_points = [16, 32]")
    list(analyze(run, out=tmp_path / "out", samples=2))
    found = numbers(tmp_path / "out")
    assert set(found) == set(STUDIES) - {"masking", "tsne"}
    assert set(found["maps"]["maps"]) == {"energy", "gsc_weight"}
    assert sum(found["segmentation"]["accuracy"]) / 2 == pytest.approx(
        found["confusion"]["accuracy"]
    )


def test_an_autoencoder_shows_its_encoder(tmp_path):
    run = trained(tmp_path, "SM3DAutoencoder", "decoder_depth = 1")
    list(analyze(run, out=tmp_path / "out", samples=2))
    found = numbers(tmp_path / "out")
    assert set(found) == {"layers", "curves"}
    assert found["layers"]["layers"] == {"run": ["encoder.blocks.0", "encoder.blocks.1"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"studies": ["layers", "segmentation"]}, "needs a model for segmentation"),
        ({"studies": ["typo"]}, "none of the studies"),
        ({"studies": ["tsne"], "samples": 3}, "at least 4"),
        ({"samples": 0}, "positive integer"),
    ],
)
def test_a_refusal_comes_before_any_file(run, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        list(analyze(run, out=tmp_path, **options))
    assert not list(tmp_path.iterdir())


def test_a_model_without_its_data_log_or_classes(run, tmp_path):
    bare, out = shutil.copytree(run, tmp_path / "bare"), tmp_path / "out"
    card = json.loads((bare / "model.json").read_text())
    card["recipe"]["data"]["root"], card["classes"][0] = str(tmp_path / "gone"), "other"
    (bare / "model.json").write_text(json.dumps(card))
    assert [path.name for path in analyze(bare, out=out)] == ["curves.png", "curves.json"]
    (bare / "metrics.jsonl").unlink()
    for studies, message in (None, "--data"), (["curves"], "no training log"):
        with pytest.raises(ValueError, match=message):
            list(analyze(bare, out=out, studies=studies))
    written = analyze(bare, "procedural:shapes", out, samples=1)
    assert {path.stem for path in written} == {"layers", "maps"}
    with pytest.raises(ValueError, match="classes that the model lacks"):
        list(analyze(bare, "procedural:shapes", out, ["masking"]))


def test_the_subset_is_seeded_and_even():
    uneven = open_dataset("procedural:shapes", size=64, num_points=16)[[*range(0, 64, 8), 1, 9, 2]]
    subset = spread_over_classes(uneven, 6)
    assert Counter(int(data.y) for data in subset) == {0: 3, 1: 2, 2: 1}
    assert subset.names == spread_over_classes(uneven, 6).names
    assert sorted(spread_over_classes(uneven, 99).names) == sorted(uneven.names)


def test_inputs_are_what_the_predictor_shows_its_model(run):
    predictor, shapes = load(run), open_dataset("procedural:shapes", size=1, num_points=96)
    predictor.task.classes = predictor.classes[::-1]
    (sample,) = model_inputs(predictor, shapes)
    assert sample.y.tolist() == [7]
    found = predictor.model(None, sample.pos).softmax(dim=1)[0]
    torch.testing.assert_close(found, predictor(shapes[0]))
