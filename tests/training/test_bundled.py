"""The bundled models, on files as users have them."""

import json
import socket

import laspy
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat
from scipy.spatial.transform import Rotation
from torch_geometric.data import Batch, Data
from training import runs

import pyg_spectral
from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.inference.checkpoint import BUNDLED
from pyg_spectral.nn import SCRChebConv
from pyg_spectral.training import Recipe, load_recipe

MODELS = {"sm3d-modelnet40": "procedural:shapes", "sts-mixer-msr": "procedural:actions"}


@pytest.mark.parametrize("name", [*MODELS, "spectral-unet-airborne"])
def test_a_model_is_small_and_comes_from_its_recipe(name, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    stored = Recipe.parse(pyg_spectral.load(name).card.recipe, name)
    assert stored == load_recipe(f"{name}-bundled", [f"train.precision={stored.train.precision}"])
    assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= 5e6


@pytest.mark.parametrize(("name", "data"), MODELS.items())
def test_fine_tuning_starts_from_all_but_the_head(name, data, command, tmp_path):
    settings = [f"train.init_from={name}", "data.size=4", "data.test=false"]
    settings += ["train.epochs=1", "train.steps_per_epoch=1", "train.batch_size=2", "train.lr=1e-9"]
    command("train", f"{name}-bundled", "--data", data, "--out", tmp_path, *settings)
    start, tuned = (
        {key: x for key, x in runs.parameters(folder).items() if not key.startswith("head")}
        for folder in (BUNDLED / name, tmp_path)
    )
    torch.testing.assert_close(tuned, start)


@pytest.mark.parametrize("points", [400, 1024, 50_000])
def test_a_chair_is_a_chair_at_any_density_and_size(points):
    shapes = ProceduralShapes("test", num_points=points)
    chair = next(shape for shape in shapes if shapes.classes[shape.y] == "chair")
    predictor = pyg_spectral.load("sm3d-modelnet40")
    assert predictor.classes[predictor(Data(pos=chair.pos * 450 + 2000)).argmax()] == "chair"


def test_the_shape_model_depends_on_its_spectral_path(monkeypatch):
    predictor = pyg_spectral.load("sm3d-modelnet40")
    shapes = ProceduralShapes("test", size=16, num_points=1024)
    batch = Batch.from_data_list([predictor.preprocess(shape) for shape in shapes])
    with torch.no_grad():
        logits, path = predictor.model(None, batch.pos, batch.batch), SCRChebConv.spectral_path
        monkeypatch.setattr(SCRChebConv, "spectral_path", lambda *own: path(*own).mean(dim=0))
        change = predictor.model(None, batch.pos, batch.batch) - logits
    assert change.norm() > 0.05 * logits.norm()


def test_a_survey_of_another_country(real_data, command, tmp_path):
    source = real_data / "lidar_other" / "amsterdam.laz"
    (record,) = command.json("predict", "spectral-unet-airborne", source, "--out", tmp_path)
    truth, found = (np.array(laspy.read(path).classification) for path in (source, record["out"]))
    assert np.mean(np.where(found == 5, 1, found) == truth) > 0.95  # Its class 1 holds the trees.


@pytest.mark.parametrize(("options", "least"), [(["--up", "z"], 0.85), ([], 0.8)])
def test_raw_meshes(options, least, real_data, command):
    meshes = sorted((real_data / "modelnet10_meshes").glob("*/*/*.off"))
    records = command.json("predict", "sm3d-modelnet40", *meshes, *options)
    right = [found["label"] == mesh.parts[-3] for found, mesh in zip(records, meshes, strict=True)]
    assert len(right) == 60 and np.mean(right) >= least


@pytest.mark.parametrize(
    "order",
    [list, lambda t: t[::2], lambda t: sorted(t * 3), lambda t: t * 3, lambda t: t[:1] * 60 + t],
    ids=["as recorded", "short", "slow", "repeated", "late"],
)
@pytest.mark.parametrize(("action", "label"), [(11, "two hand wave"), (14, "forward kick")])
def test_depth_frames_of_any_length(action, label, order, real_data, command, tmp_path):
    depth = loadmat(real_data / "msr_action3d" / f"a{action}_s07_e01_sdepth.mat")["depth"]
    for number, frame in enumerate(order(list(range(depth.shape[2])))):
        Image.fromarray(depth[..., frame].astype(np.uint16)).save(tmp_path / f"{number}.png")
    camera = {"fx": 280, "fy": 280, "cx": 160, "cy": 120, "depth_scale": 0.001}
    (tmp_path / "intrinsics.json").write_text(json.dumps(camera))
    (record,) = command.json("predict", "sts-mixer-msr", tmp_path)
    assert record["label"] == label


@pytest.mark.parametrize("up", ["y", "z"])
@pytest.mark.parametrize("degrees", [0, 40])
def test_a_table_is_a_table_as_it_comes(up, degrees):
    top = torch.rand(1500, 3) * torch.tensor([1.6, 0.04, 0.9]) + torch.tensor([0, 0.7, 0])
    corners = torch.tensor([[0.05, 0, 0.05], [1.5, 0, 0.05], [0.05, 0, 0.8], [1.5, 0, 0.8]])
    legs = corners[:, None] + torch.rand(4, 120, 3) * torch.tensor([0.05, 0.7, 0.05])
    pos = torch.cat([top, legs.flatten(0, 1), torch.full((1, 3), 30.0)])
    turn = Rotation.from_euler("yx", [degrees, 90 * (up == "z")], degrees=True)
    predictor = pyg_spectral.load("sm3d-modelnet40")
    assert (
        predictor.classes[predictor(Data(pos=torch.tensor(turn.apply(pos.numpy())))).argmax()]
        == "table"
    )
