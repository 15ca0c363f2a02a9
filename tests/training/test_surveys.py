"""SpectralUNet's recipe, from labelled tiles to labelled files."""

from copy import deepcopy
from io import BytesIO

import laspy
import numpy as np
import pyproj
import pytest
import torch
from layouts import made
from torch.testing import assert_close
from torch_geometric.data import Data
from training import runs

import pyg_spectral
from pyg_spectral.inference import blocks
from pyg_spectral.models import SpectralUNet, row_wise
from pyg_spectral.notices import PygSpectralWarning
from pyg_spectral.tasks.segmentation import lovasz_loss
from pyg_spectral.training import load_recipe, train
from pyg_spectral.training.cells import fit_cells

SMALL = "model.channels=[8,8] model.point_channels=8 preprocess.cell_size=1.0"
BRIEF = "train.epochs=1 train.steps_per_epoch=12 data.test=false"


def town(seed, side=50, unit=1.0):
    """Flat roofs on a slope, at two points a square metre."""
    rng, las = np.random.default_rng(seed), laspy.create(point_format=6)
    x, y = rng.integers(100 * side, size=(2, 2 * side**2)) / 100
    is_roof = (x % 20 < 8) & (y % 17 < 9)
    las.change_scaling([0.01 / unit] * 3, runs.MAP_CORNER / unit)
    las.xyz = (np.c_[x, y, (x / 9).round(2) + 6 * is_roof] + runs.MAP_CORNER) / unit
    las.classification = np.where(is_roof, 6, 2)
    las.intensity = rng.integers(1, 200, len(x)) + 100 * is_roof
    las.return_number = las.number_of_returns = rng.integers(1, 3, len(x))
    return las


def recipe(*overrides):
    return load_recipe("spectral-unet-scenes", [*SMALL.split(), *BRIEF.split(), *overrides])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("survey")
    town(0).write(made(root / "data/train/a.laz"))
    train(recipe(), root / "run", root / "data")
    return root / "run"


@pytest.fixture
def label(model, command, tmp_path):
    def run(las, *options):
        las.write(source := tmp_path / "in.laz")
        words = "--out", tmp_path / "out", "--overwrite", "--confidence", *options
        (command.record,) = command.json("predict", model, source, *words)
        return laspy.read(command.record["out"])

    return run


def assert_alike(first, second):
    """Rounding may tip a tie between two neighbours."""
    assert np.mean(np.abs(np.asarray(first) - np.asarray(second)) < 1e-3) >= 0.99


@pytest.mark.parametrize("votes", [0, 2])
def test_a_streamed_file_gets_the_predictors_answers(votes, model, label, command, tmp_path):
    las = town(1)
    las.withheld = np.arange(len(las)) % 50 == 0
    out, predictor = label(las, "--votes", votes), pyg_spectral.load(model)
    result, valid = predictor(tmp_path / "in.laz", votes=votes), np.asarray(las.withheld) == 0
    assert predictor.pipeline.steps.features == ["intensity", "return_number", "number_of_returns"]
    assert np.array_equal(out.xyz, las.xyz) and np.array_equal(out.intensity, las.intensity)
    assert_alike(out.confidence[valid], result[valid].amax(dim=1))
    assert_alike(out.classification[valid], predictor.task.point_labels(result[valid]))
    assert np.ptp(out.confidence[valid]) > 0.1 and command.record["points"] == valid.sum()


def test_neither_order_nor_chunks_nor_blocks_leave_a_trace(label, monkeypatch):
    whole = label(las := town(2, 140))
    monkeypatch.setattr(blocks, "BLOCK_POINTS", 60_000)
    monkeypatch.setattr("pyg_spectral.io.las.CHUNK", 7000)
    sizes, forward = [], SpectralUNet.forward

    def counting(self, x, pos, batch=None):
        sizes.append(len(pos))
        return forward(self, x, pos, batch)

    monkeypatch.setattr(SpectralUNet, "forward", counting)
    order = np.argsort(np.asarray(las.intensity))
    cut = label(laspy.LasData(las.header, las.points[order]))
    assert len(sizes) > 3 and max(sizes) <= 30_000
    assert_alike(cut.confidence, whole.confidence[order])
    assert np.array_equal(cut.classification, whole.classification[order])


def test_stated_feet_and_another_gain_change_nothing(label):
    las = town(1, unit=0.3048)
    las.header.add_crs(pyproj.CRS("EPSG:2992"))
    las.intensity = las.intensity * 16
    assert_alike(label(las).confidence, label(town(1)).confidence)


def test_training_converts_each_files_units(tmp_path):
    town(0).write(made(tmp_path / "data/train/a.laz"))
    (feet := town(1, unit=0.3048)).header.add_crs(pyproj.CRS("EPSG:2992"))
    feet.write(tmp_path / "data/train/b.laz")
    brief = recipe("train.steps_per_epoch=1", "preprocess.cell_size=auto")
    train(brief, tmp_path / "run", tmp_path / "data")
    steps = pyg_spectral.load(tmp_path / "run").pipeline.steps
    assert steps.spacing == pytest.approx([0.5**0.5] * 2, 0.1) and 0.9 < steps.cell_size < 1.5


def test_cells_suit_one_frame_of_a_video():
    frames = [torch.from_numpy(town(seed, 30).xyz - runs.MAP_CORNER) for seed in range(8)]
    video = Data(pos=torch.cat(frames), time=torch.arange(8 * 1800) // 1800)
    steps = recipe("preprocess.cell_size=auto").preprocess
    assert fit_cells([video], steps, "z", 1) == fit_cells([Data(pos=frames[0])], steps, "z", 1)


def test_noise_keeps_its_class_unless_told(label):
    las = town(1, 30)
    las.classification[:3] = [7, 18, 9]
    for options, kept in ((), [7, 18]), (("--keep", "9"), [9]), (("--keep", "none"), []):
        assert [c for c in label(las, *options).classification if c not in (2, 6)] == kept
    out = label(las, "--field", "guess")
    assert np.array_equal(out.classification, las.classification) and out.guess[2] in (2, 6)


def test_what_the_model_cannot_handle_is_refused(model, command, tmp_path):
    withheld = town(1, 10)
    withheld.withheld = np.ones(len(withheld), bool)
    cases = {"holes": withheld, "thin it": town(1, unit=100), "as sparse": town(1, unit=0.01)}
    for cause, las in cases.items():
        las.write(path := tmp_path / "in.laz")
        message = command.error("predict", model, path, "--out", tmp_path / "out")
        assert cause in message and message.count("in.laz") == 1
    town(1).write(path)
    assert "need --out" in command.error("predict", model, path, "--confidence")
    assert "class numbers" in command.error("predict", model, path, "--keep", "noise")
    path.write_bytes(path.read_bytes()[:-3000])
    assert "truncated" in command.error("predict", model, path, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


def test_features_are_checked(model):
    predictor, pos = pyg_spectral.load(model), torch.from_numpy(town(1, 20).xyz)
    with pytest.raises(ValueError, match=r"return_number lies \d+ deviations"):
        predictor(Data(pos=pos, x=torch.full((800, 3), 200.0)))
    with pytest.warns(PygSpectralWarning, match="records no return_number, number_of_returns"):
        predictor(Data(pos=pos, x=torch.zeros(800, 3)))


@pytest.mark.parametrize("seed", range(4))
def test_every_point_is_labelled_once_however_dense_or_far(seed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_POINTS", 2000)
    rng = np.random.default_rng(seed)
    parts = rng.random((1500, 3)) * 60, rng.random((1500, 3)) * 4, np.ones((200, 3)), [[1e8] * 3]
    pos, scan = torch.from_numpy(rng.permutation(np.vstack(parts))), blocks.Blocks(BytesIO(), 1, 9)
    for piece in pos.split(1000):
        scan.add(Data(pos=piece))
    own = torch.cat([block.n_id[block.view_weight > 0] for block in scan.views(100)])
    assert own.sort().values.equal(torch.arange(len(pos)))


def test_the_model_answers_alike_in_blocks_of_rows(monkeypatch):
    model, x, pos = SpectralUNet(3, 2, 0.1), torch.rand(12_000, 2), torch.rand(12_000, 3)
    model(x[:2000], pos[:2000])  # Gives batch norm statistics to fold.
    expected, hooked, calls = model.eval()(x, pos), deepcopy(model), []
    hooked.stem.register_forward_hook(lambda *_: calls.append(1))
    monkeypatch.setattr(row_wise, "MANY_ROWS", 100)
    with torch.no_grad():
        assert_close(model(x, pos), expected)
        assert_close(hooked(x, pos), expected)
    assert calls == [1]


def test_the_iou_loss_of_sure_answers_is_one_minus_the_mean_iou():
    truth, answers = torch.tensor([0, 0, 0, 1, 1, -1]), torch.tensor([0, 0, 1, 1, 2, 0])
    loss = lovasz_loss(100 * torch.eye(3)[answers], truth)
    assert float(loss) == pytest.approx(1 - (2 / 3 + 1 / 3) / 2)


def test_frozen_norms_keep_their_statistics(model):
    counts = {int(x) for name, x in runs.weights(model).items() if "_tracked" in name}
    assert counts == {np.ceil(12 * recipe().train.freeze_norms)}
