"""Installs into new environments outside the checkout. ``make test-install`` runs these."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import trimesh

ROOT = Path(__file__).parents[1]
LAYERS = """
import torch
from torch_geometric.data import Data
from pyg_spectral.nn import GSCConv
from pyg_spectral.transforms import GFTBandSplit
data = GFTBandSplit()(Data(pos=torch.rand(50, 3)))
print(*GSCConv(9)(data.pos_bands.flatten(1), None, data.pos).shape)
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_trains_and_predicts(source, tmp_path, request):
    if not request.config.getoption("--install"):
        pytest.skip("needs --install and the package index")

    def run(program, *arguments, check=True):
        command = [tmp_path / "env" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=check)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    url = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    boxes = [([5, 5, 0.5], [0, 0, 4.5]), ([5, 0.5, 5], [0, 2.25, 7])]
    boxes += [([0.5, 0.5, 4.5], [x, y, 2.25]) for x in (-2.25, 2.25) for y in (-2.25, 2.25)]
    parts = [trimesh.creation.box(size).apply_translation(place) for size, place in boxes]
    trimesh.util.concatenate(parts).export(tmp_path / "chair.stl")
    predict = "pyg-spectral", "predict", "sm3d-modelnet40", "chair.stl", "--json"

    if source == "wheel":
        run("pip", "install", "--no-compile", f"pyg-spectral @ {url}")
        assert run("python", "-c", LAYERS).stdout.split() == ["50", "9"]
        refused = run(*predict, check=False)
        assert refused.returncode == 1 and "pyg-spectral[all]" in refused.stderr

    run("pip", "install", "--no-compile", f"pyg-spectral[all] @ {url}")
    done = run(*predict)
    assert json.loads(done.stdout)["label"] == "chair" and "arning" not in done.stderr
    assert (
        "Test: accuracy"
        in run("pyg-spectral", "train", "sm3d-demo", "train.epochs=1", "--out", "run").stdout
    )
