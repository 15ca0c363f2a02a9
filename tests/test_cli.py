"""The command line itself. `training/` tests what train, eval and predict do."""

import json
import subprocess
import sys
import warnings

import fresh
import layouts
import numpy as np
import pytest
from PIL import Image
from training.runs import Command

from pyg_spectral import __version__, cli, notices
from pyg_spectral.training import Recipe, list_recipes, load_recipe

EXTRAS = "accelerate filelock h5py laspy matplotlib safetensors tensorboard trimesh"


@pytest.fixture
def command(capsys):
    return Command(capsys)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_imports_no_torch():
    code = """
import runpy, sys
sys.argv[1:] = ["--help"]
try:
    runpy.run_module("pyg_spectral", run_name="__main__")
finally:
    assert not {"torch", "numpy"} & sys.modules.keys()
"""
    assert "predict" in python(code).stdout


def test_without_the_extras_commands_name_them():
    code = f"""
import sys
sys.modules.update(dict.fromkeys("{EXTRAS}".split()))
from pyg_spectral.cli import main
for words in "train a --out b", "eval a", "predict a b", "spectrum a --out b.png", "recipes":
    assert main(words.split()) == 1
assert main(["info"]) == 0
"""
    lines = fresh.run(code)[1].splitlines()
    assert len(lines) == 5 and all("pip install 'pyg-spectral[all]'" in line for line in lines)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("--version", 0, __version__),
        ("predict --help", 0, "--depth-scale"),
        ("", 2, "COMMAND"),
        ("train sm3d-demo", 2, "--out"),
        ("train sm3d-demo --out run --epochs 3", 2, "No such option: --epochs"),
        ("eval run extra", 2, "unexpected extra argument"),
        ("predict run a.ply --up w", 2, "Invalid value for '--up'"),
        ("eval run --merge seat", 1, "looks like seat=chair,stool"),
        ("eval run --import nowhere.py", 1, "no such file"),
        ("eval run --import nowhere", 1, "No module named 'nowhere'"),
        ("predict sm3d-modelnet40 a.ply --device tpu", 1, "cannot be used"),
    ],
)
def test_usage(words, status, text, capsys):
    assert cli.main(words.split()) == status and text in "".join(capsys.readouterr())


def test_only_our_warnings_are_shown(command, monkeypatch):
    def warn_twice():
        warnings.warn("theirs", UserWarning, stacklevel=1)
        notices.warn("ours")
        return []

    monkeypatch.setattr("pyg_spectral.training.list_recipes", warn_twice)
    warnings.simplefilter("always")
    command("recipes")
    assert command.err == "warning: ours\n"


def test_recipes(command):
    assert command("recipes").split() == list_recipes()
    shown = json.loads(command("recipes", "sm3d-s3dis"))
    assert Recipe.parse(shown, "shown") == load_recipe("sm3d-s3dis")
    assert "'sm3d' is neither a file nor a recipe: sm3d-demo" in command.error("recipes", "sm3d")


def test_info_names_each_operators_kernel(command):
    rows = [line.split() for line in command("info").splitlines() if line.startswith("  ")]
    assert "selective_scan" in {row[0] for row in rows} and all(len(row) > 2 for row in rows)


def test_spectrum_draws_clouds_and_animates_videos(command, tmp_path):
    frames = np.stack([layouts.cloud(seed, 40) for seed in range(2)])
    for points, figure, count in (frames[0], "a.png", 1), (frames, "a.gif", 2):
        np.save(path := tmp_path / "a.npy", points)
        words = "spectrum", path, "--out", tmp_path / figure, "--up", "-y", "--cuts", 4, 8
        assert command(*words) == f"Wrote {tmp_path / figure}\n"
        with Image.open(tmp_path / figure) as image:
            assert image.n_frames == count


def test_spectrum_names_mistakes(command, tmp_path):
    path, figure = tmp_path / "a.xyz", tmp_path / "a.png"
    assert str(path) in command.error("spectrum", path, "--out", figure)
    np.savetxt(path, layouts.cloud(0, 40))
    assert "overwrite an input" in command.error("spectrum", path, "--out", path)
    assert "a.doc" in command.error("spectrum", path, "--out", tmp_path / "a.doc")
    assert "k" in command.error("spectrum", path, "--out", figure, "--k", 0)
    assert not figure.exists()
