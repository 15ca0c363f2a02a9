import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from oracles import spectra
from PIL import Image
from scipy.spatial import KDTree
from torch_geometric.data import Data

from pyg_spectral.analysis.points import draw_points
from pyg_spectral.analysis.spectrum import save_spectrum, spectrum
from pyg_spectral.analysis.surface import surface_spectrum


def eigenpairs(pos):
    weights = np.zeros((len(pos), len(pos)))
    np.put_along_axis(weights, KDTree(pos).query(pos, 10)[1], 1, axis=1)
    weights = np.maximum(weights, weights.T)
    return np.linalg.eigh(np.diag(weights.sum(axis=1)) - weights)


@pytest.fixture
def video():
    return Data(pos=torch.rand(150, 3), time=torch.arange(150) % 3)


@pytest.mark.parametrize("cuts", [(), (4,), (6, 10), (2, 5, 9, 40)])
def test_the_numbers_are_those_of_the_centred_clouds_gft(cuts):
    pos = torch.rand(80, 3).double() + 1000
    values, vectors = eigenpairs(pos)
    energy = np.square(vectors.T @ (pos - pos.mean(dim=0)).numpy()).sum(axis=1)
    result = spectrum(Data(pos=pos), cuts=cuts)
    assert_allclose(result.frequencies, values[: len(result.energy)], atol=1e-8)
    assert_allclose(result.energy[:32], energy[:32], atol=1e-8)
    assert_allclose(result.shares, [band.sum() / energy.sum() for band in np.split(energy, cuts)])
    assert len(result.figure.axes) == 1 + 2 * (len(cuts) + 1)


def test_the_bars_of_a_cloud_in_pieces_add_up_to_its_bands():
    pos = torch.cat([torch.rand(30, 3), torch.rand(20, 3) + 5])
    result = spectrum(Data(pos=pos))
    bands = torch.stack([part.sum() for part in result.energy.tensor_split((6, 10))])
    assert_allclose(bands / bands.sum(), result.shares)
    assert_allclose(result.frequencies, eigenpairs(pos[:30])[0], atol=1e-8)


def test_a_still_of_a_video_is_its_middle_frame(video):
    assert spectrum(video).energy.equal(spectrum(Data(pos=video.pos[1::3])).energy)


@pytest.mark.parametrize("face", [None, torch.arange(300).view(3, -1)])
def test_scans_and_meshes_are_sampled_by_the_seed(face):
    data = Data(pos=torch.rand(1000, 3), face=face)
    first, again, other = (spectrum(data, max_points=20, seed=seed).energy for seed in (0, 0, 1))
    assert len(first) == 20 and first.equal(again) and not first.equal(other)


@pytest.mark.parametrize("points", [1, 3, 30])
def test_coincident_points_can_be_drawn(points):
    assert spectrum(Data(pos=torch.ones(points, 3))).shares.isfinite().all()


def test_a_gif_animates_a_video(video, tmp_path):
    with Image.open(save_spectrum(video, tmp_path / "new" / "video.GIF")) as image:
        assert image.n_frames == 3


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_the_suffix_chooses_the_format(video, suffix, start, tmp_path):
    assert save_spectrum(video, tmp_path / f"still.{suffix}").read_bytes().startswith(start)


def test_a_failure_leaves_the_old_file(video, tmp_path, monkeypatch):
    def fail(self, path, **options):
        path.write_text("half")
        raise OSError("The disk is full")

    (out := tmp_path / "figure.png").write_text("old")
    monkeypatch.setattr(Figure, "savefig", fail)
    with pytest.raises(OSError, match="full"):
        save_spectrum(video, out, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_only_an_unchanged_figure_of_the_same_source_is_replaced(video, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda self, path, **options: path.write_text("new"))
    first, second, out = (tmp_path / name for name in ("a.xyz", "b.xyz", "figure.png"))
    first.write_text("a"), second.write_text("b")
    for _ in range(2):
        save_spectrum(video, out, source=first)
    with pytest.raises(ValueError, match="overwrite"):
        save_spectrum(video, out, source=second)
    out.write_text("annotated")
    with pytest.raises(ValueError, match="overwrite"):
        save_spectrum(video, out, source=first)
    assert out.read_text() == "annotated"


def test_a_surfaces_figure_has_its_frequencies_also_in_pieces(tmp_path):
    pos, face = spectra.sheet(8)
    values = spectra.surface_pairs(*spectra.cotangent_operator(pos, face))[0]
    pieces = Data(pos=torch.cat([pos, 3 + pos[face[:, 0]]]))
    pieces.face = torch.cat([face, torch.tensor([[64], [65], [66]])], dim=1)
    assert_allclose(surface_spectrum(pieces).frequencies, values, atol=1e-8)
    assert save_spectrum(pieces, tmp_path / "mesh.png", graph="surface").stat().st_size > 0


@pytest.mark.parametrize("points", [1, 30])
def test_a_surfaces_figure_of_few_points(points):
    assert len(surface_spectrum(Data(pos=torch.rand(points, 3))).frequencies) <= points


def test_bad_input_is_refused(video, tmp_path):
    with pytest.raises(ValueError, match="must end in"):
        save_spectrum(video, tmp_path / "figure.txt")
    with pytest.raises(ValueError, match="no bands"):
        save_spectrum(video, tmp_path / "figure.png", k=5, graph="surface")
    with pytest.raises(ValueError, match="'up'"):
        spectrum(video, up="w")
    with pytest.raises(ValueError, match="'pos'"):
        spectrum(Data(pos=torch.rand(9, 2)))
    with pytest.raises(ValueError, match="has points"):
        spectrum(Data(pos=torch.rand(0, 3)))


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_the_up_axis_is_drawn_upwards(up):
    pos = torch.zeros(1, 3)
    pos[0, "xyz".index(up[-1])] = -1 if up[0] == "-" else 1
    dots = draw_points(Figure().add_subplot(), pos, "red", up, elevation=0)
    assert_allclose(dots.get_offsets(), [[0, 1]], atol=1e-12)
