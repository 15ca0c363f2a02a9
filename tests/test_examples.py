import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_gsc_dgcnn_learns():
    assert example("gsc_dgcnn")() > 0.6


def test_scr_beats_the_features_alone():
    without, with_scr = example("scr_node_classifier")()
    assert with_scr > max(0.9, without + 0.1)


def test_band_energies_tell_shapes_apart():
    assert example("band_features")() > 0.7


def test_denoising_smooths_the_generated_scan():
    before, after = example("denoise_scan")()
    assert after < before / 2


def test_denoising_brings_a_file_closer_to_its_true_surface(tmp_path):
    scan = np.random.default_rng(0).random((2000, 3)) * [1, 1, 0.02] + [5e5, 4e6, 99.99]
    np.savetxt(tmp_path / "noisy.xyz", scan)
    example("denoise_scan")(tmp_path / "noisy.xyz", out=tmp_path / "smooth.xyz")
    smooth = np.loadtxt(tmp_path / "smooth.xyz")
    assert np.abs(smooth - scan).max() < 0.1
    assert np.abs(smooth[:, 2] - 100).mean() < np.abs(scan[:, 2] - 100).mean() / 2


def test_sm3d_learns_in_a_plain_loop():
    assert example("train_classification")(epochs=4) > 0.7


# After one step they score 0.17, 0.09, 0.36, 0.08 and 0.24.
@pytest.mark.parametrize(
    ("name", "data", "steps", "least"),
    [
        ("train_actions", "procedural:actions", 60, 0.8),
        ("train_parts", "procedural:shapes", 50, 0.65),
        ("train_scenes", None, 40, 0.85),
        ("train_video_segmentation", "procedural:actions", 50, 0.65),
        ("train_few_shot", "procedural:shapes", 25, 0.7),
    ],
)
def test_each_task_learns(name, data, steps, least, tmp_path):
    assert example(name)(data, tmp_path, steps) > least


def test_pretraining_rebuilds_patches_and_starts_a_classifier(tmp_path):
    chamfer, accuracy = example("train_pretraining")("procedural:shapes", tmp_path, 30)
    assert chamfer < 0.05 and accuracy > 0.7  # After one step: 0.35 and 0.17.


def test_the_demo_trains_both_models_and_draws(tmp_path, capsys):
    accuracies = example("demo")(tmp_path, ("train.epochs=1", "train.batch_size=12"))
    assert len(accuracies) == 2 and min(accuracies.values()) > 0.3
    assert "a generated chair: chair" in capsys.readouterr().out
    assert (tmp_path / "bands.png").read_bytes().startswith(b"\x89PNG")


def test_the_stream_reports_both_swings_of_the_arm(capsys):
    first, second = example("stream_actions")(rate=np.inf)
    assert first.label == second.label and second.start - first.end >= 20
    assert capsys.readouterr().out.count(first.label) == 2
