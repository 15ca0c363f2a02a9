import re
import runpy
from pathlib import Path

import numpy as np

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


def test_the_code_in_the_transforms_page_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/transforms.md").read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})
