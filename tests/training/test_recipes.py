import re

import layouts
import numpy as np
import pytest
from training import runs

from pyg_spectral.models.registry import find_model
from pyg_spectral.training import list_recipes, load_recipe

# For each paper recipe: its set's layout, and the first score that it reports.
PAPERS = {
    "sm3d-modelnet40": (lambda root: layouts.modelnet_hdf5(root, 1300, 1, 1), "accuracy"),
    "sm3d-fewshot": (lambda root: layouts.modelnet_few_shot(root, 160, 2, 10, 1, 1), "accuracy"),
    "sm3d-scanobjectnn": (lambda root: layouts.scanobjectnn(root, 2048, 2, 1), "accuracy"),
    "sm3d-pretrain": (lambda root: layouts.shapenet55(root, 1100, 2, 1), "chamfer"),
    "sm3d-shapenetpart": (lambda root: layouts.shapenet_part(root, points=600, train=1), "miou"),
    "sm3d-s3dis": (lambda root: layouts.s3dis(root, "raw", 600, (1, 5), 1, 0.4), "miou"),
    "sts-mixer-msr": (lambda root: layouts.msr_action3d(root, ".mat", 100), "accuracy"),
    "sts-mixer-synthia4d": (lambda root: layouts.synthia4d(root, 512, (0, 1), 10), "miou"),
}


@pytest.mark.parametrize("name", list_recipes())
def test_bundled_recipes_parse(name):
    model = load_recipe(name).model
    assert model.arguments.keys() <= find_model(model.name).defaults().keys()
    assert name in PAPERS or name.endswith(("-small", "-demo", "-bundled", "-scenes", "-radar"))


@pytest.mark.parametrize("name", PAPERS)
def test_paper_recipes_run_at_full_size(name, command, tmp_path):
    (layout, metric), out = PAPERS[name], tmp_path / "run"
    data = layout(tmp_path / "data")
    short = ["train.epochs=1", "train.steps_per_epoch=2", "train.batch_size=2"]
    short += ["few_shot.way=2", "few_shot.folds=1"] if "fewshot" in name else ["data.test=false"]
    command("train", name, "--data", data, "--out", out, *short)
    (scores,) = command.json("eval", out, "--data", data)
    assert next(iter(scores)) == metric and 0 <= scores[metric] <= 1

    model, sample = out / "fold-0" if "fewshot" in name else out, tmp_path / "sample.npz"
    assert [row["step"] for row in runs.history(model)] == [2]
    video = {"time": np.arange(300) // 100} if "mixer" in name else {}
    np.savez(sample, pos=0.4 * layouts.cloud(0, 300), rgb=layouts.cloud(1, 300), **video)
    (record,) = command.json("predict", model, sample, *["--category", "cap"] * ("part" in name))
    assert record["path"] == str(sample) and record.get("points", 300) == 300
    for large in out.rglob("*.safetensors"):
        large.unlink()


def test_overrides_are_typed_and_the_last_one_wins():
    words = "train.lr=1 train.lr=2e-3 augment.mirror=True augment.scale=[0.5,2] model.variant=C"
    recipe = load_recipe("sm3d-demo", [*words.split(), "train.clip_norm=none", "data.root=a=b c"])
    assert (recipe.train.lr, recipe.train.clip_norm, recipe.data.root) == (2e-3, None, "a=b c")
    assert (recipe.augment.mirror, recipe.augment.scale) == (True, (0.5, 2))
    assert recipe.model.variant == "C"


def test_text_needs_no_quotes_in_lists_and_paths():
    recipe = load_recipe(
        "sm3d-demo", ["preprocess.features=[rgb, return number]", "data.root=2024"]
    )
    assert (recipe.preprocess.features, recipe.data.root) == (["rgb", "return number"], "2024")
    assert load_recipe("sm3d-demo", ["preprocess.features=rgb"]).preprocess.features == ["rgb"]


def test_a_recipe_in_utf_16_says_how_to_save_it(tmp_path):
    (tmp_path / "own.toml").write_text('extends = "sm3d-demo"', "utf-16")
    with pytest.raises(ValueError, match="not UTF-8 text: save it"):
        load_recipe(tmp_path / "own.toml")


def test_files_extend_recipes_and_their_neighbours(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "sm3d-demo"\nseed = 3\n[train]\nlr = 0.5')
    (tmp_path / "own.toml").write_text('\ufeffextends = "base.toml"\ntrain.epochs = 7', "utf-8")
    expected = load_recipe("sm3d-demo", ["seed=3", "train.lr=0.5", "train.epochs=7"])
    assert load_recipe(tmp_path / "own.toml") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[train", "is not valid TOML"),
        ('extends = "own.toml"', "extends itself"),
        ("", "model: Field required"),
        ('data.root = "C:\\data"', "single quotes"),
        ('data.root = "D:\\new\\tiles"', "single quotes"),
        ("extends = \u201csm3d-demo\u201d", "straight quotes"),
        ("train.lr = 0,01", "decimals a point"),
        ('model.name = "SM3DClassifier"\ntrain.epoch = 1', "train.epoch: no such setting"),
    ],
)
def test_bad_files_are_named(text, cause, tmp_path):
    (path := tmp_path / "own.toml").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{cause}"):
        load_recipe(path)


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("train.epoch=3", "train.epoch: no such setting"),
        ("trian.epochs=3", "trian: no such setting"),
        ("train.epochs", "looks like train.epochs=10"),
        ("train.epochs=0", "train.epochs: Input should be greater than 0"),
        ("train.lr=nan", "train.lr: "),
        ("train.keep=best", "needs data.validation"),
        ("train.accumulate=5", "batch_size must be at least 5"),
        ("data.validation=2", "data.validation: "),
        ("data.validaton=0.1", "'validaton'"),
        ("data.frames=abc", "frames"),
        ("data.root=none", "--data"),
        ("preprocess.features=[x,doppler]", "name its columns too"),
        ("preprocess.features=[doppler]", "'features'"),
        ("data.max_points=9", "'max_points'"),
        ("task=regress", "'regress' is none of"),
        ("task=segmentation", "Is the task the right one?"),
        ("runtime.device=tpu", "'tpu' cannot be used"),
        ("preprocess.features=['rgb']", "needs colours"),
        ("preprocess.tile_size=1", "only segmentation"),
        ("preprocess.clip_length=2", "clip_length must be 1"),
        ("preprocess.paced=0.5", "clips of several frames"),
        ("model.name=SM3D", "'SM3D' is none of"),
        ("model.chanels=8", "model.chanels: no such setting"),
        ("model.channels=wide", "SM3DClassifier's settings are not valid"),
        ("model.num_classes=3", "follows from the data"),
        ("train.init_from=nowhere", "'nowhere' is neither"),
    ],
)
def test_mistakes_are_named_and_leave_no_run(override, named, command, tmp_path):
    assert named in command.error("train", *runs.arguments("shapes", override), "--out", tmp_path)
    assert not runs.contents(tmp_path)


@pytest.mark.parametrize(
    ("task", "settings", "named"),
    [
        ("shapes", "model.gsc=off", "'gsc' must be true or false"),
        ("shapes", "model.depth=2 model.drop_path=-0.1", "'drop_path'"),
        ("parts", "model.level_points=[0,8]", "'level_points'"),
        ("actions", "model.spectral=no", "'spectral' must be true or false"),
        ("actions", "model.radius=0", "'radius'"),
        ("actions", "model.radius=wide", "settings are not valid"),
        ("limbs", "model.strides=[0,2]", "'strides'"),
    ],
)
def test_wrong_model_settings_do_not_train(task, settings, named, command, tmp_path):
    words = runs.arguments(task, *settings.split())
    assert named in command.error("train", *words, "--out", tmp_path)
