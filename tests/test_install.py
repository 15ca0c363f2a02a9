"""Installs into new environments outside the checkout. ``make test-install`` runs these."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pyg_spectral.datasets import ProceduralShapes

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
    if not (torch := request.config.getoption("--install")):
        pytest.skip("needs --install and the package index")

    def run(program, *arguments, check=True):
        command = [tmp_path / "env" / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=check)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    url = f"git+file://localhost{ROOT}"  # Older pips need the host.
    if source == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    shapes = ProceduralShapes("test", num_points=2000)
    np.savetxt(
        tmp_path / "chair.xyz", next(s.pos for s in shapes if shapes.classes[s.y] == "chair")
    )
    predict = "pyg-spectral", "predict", "sm3d-modelnet40", "chair.xyz", "--json"

    if source == "wheel":
        run("pip", "install", "--no-compile", torch, f"pyg-spectral @ {url}")
        assert run("python", "-c", LAYERS).stdout.split() == ["50", "9"]
        refused = run(*predict, check=False)
        assert refused.returncode == 1 and "pyg-spectral[all]" in refused.stderr

    run("pip", "install", "--no-compile", torch, f"pyg-spectral[all] @ {url}")
    assert json.loads(run(*predict).stdout)["label"] == "chair"
    assert (
        "Test: accuracy"
        in run("pyg-spectral", "train", "sm3d-demo", "train.epochs=1", "--out", "run").stdout
    )
