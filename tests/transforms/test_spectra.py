import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import RandomJitter

from pyg_spectral import transforms as T


def laplacian(pos, k=10):
    weights = np.zeros((len(pos), len(pos)))
    np.put_along_axis(weights, KDTree(pos).query(pos, k)[1], 1, axis=1)
    weights = np.maximum(weights, weights.T)
    return np.diag(weights.sum(axis=1)) - weights


def frames(video):
    for time in video.time.unique():
        rows = video.time == time
        yield rows, *np.linalg.eigh(laplacian(video.pos[rows]))


def project(vectors, signal):
    return vectors @ vectors.T @ signal.double().numpy()


def test_bands_are_each_frames_projections(make_video):
    video = T.GFTBandSplit(cuts=(2, 6, 10))(make_video())
    for rows, _, vectors in frames(video):
        for band, columns in enumerate(np.split(vectors, [2, 6, 10], axis=1)):
            expected = project(columns, video.pos[rows])
            assert_allclose(video.pos_bands[rows, band], expected, atol=1e-6)


def test_the_basis_is_each_frames_lowest_eigenpairs(make_video):
    video = T.AddFourierBasis(30)(make_video())
    assert video.eigenmask.sum(dim=1).tolist() == [30, 25, 30]
    for i, (rows, values, vectors) in enumerate(frames(video)):
        assert_allclose(video.eigenvalues[i, video.eigenmask[i]], values[:30], atol=1e-5)
        overlap = video.eigenvectors[rows][:, video.eigenmask[i]].numpy().T @ vectors[:, :30]
        assert_allclose(np.abs(overlap), np.eye(len(overlap)), atol=1e-5)


@pytest.mark.parametrize("attr", ["pos", "x"])
@pytest.mark.parametrize("order", [None, 1500])
@pytest.mark.parametrize(
    ("kind", "cuts", "passes"),
    [
        ("lowpass", [2], np.r_[:2]),
        ("highpass", [2], np.r_[2:40]),
        ("bandpass", [1, 4], np.r_[1:4]),
        ("bandreject", [1, 4], np.r_[0, 4:40]),
    ],
)
def test_filters_keep_the_right_frequencies(kind, cuts, passes, order, attr):
    data = Data(pos=torch.rand(40, 3) * torch.tensor([4, 1, 1]), x=torch.randn(40, 2))
    values, vectors = np.linalg.eigh(laplacian(data.pos))
    cutoff = [(values[cut - 1] + values[cut]) / 2 for cut in cuts] if order else cuts
    out = T.SpectralFilter(kind, cutoff, attr, order=order)(data)
    assert_allclose(
        out[attr], project(vectors[:, passes], data[attr]), atol=0.005 if order else 1e-6
    )


@pytest.mark.parametrize("cutoff", [1e-9, 0.5, 100])
def test_a_short_polynomial_does_not_shrink_a_distant_cloud(cutoff):
    pos, lowpass = torch.rand(60, 3).double(), T.SpectralFilter("lowpass", cutoff, order=4)
    assert_allclose(lowpass(Data(pos=pos + 1e6)).pos - 1e6, lowpass(Data(pos=pos)).pos, atol=1e-7)


def test_the_mask_drops_each_frames_strongest_responses(make_video):
    video = make_video()
    score = T.high_frequency_score(video.pos, time=video.time)
    masked, random = T.HighFrequencyMask(0.2)(video), T.RandomMask(0.2)(video)
    kept = []
    for rows, *_ in frames(video):
        pos = video.pos[rows].double().numpy()
        expected = np.linalg.norm(laplacian(pos) @ pos, axis=1)
        assert_allclose(score[rows], expected, rtol=1e-5)
        kept += video.row[rows][expected.argsort()[: round(0.8 * len(pos))]].tolist()
    assert masked.row.tolist() == sorted(kept)
    assert random.time.bincount().equal(masked.time.bincount())
    assert not random.row.equal(T.RandomMask(0.2, seed=1)(video).row)


@pytest.mark.parametrize("transform", [T.GFTBandSplit(), T.AddFourierBasis(5)], ids=repr)
class TestReuse:
    def test_a_current_result_is_kept(self, transform, make_video, monkeypatch):
        video = transform(make_video())
        batch = Batch.from_data_list([video, transform(make_video())])
        monkeypatch.setattr(type(transform), "compute", None)
        for data in video, video.clone(), batch, batch[1], T.Clip(4, start=1)(video):
            assert transform(data)[transform.keys[0]].equal(data[transform.keys[0]])

    @pytest.mark.parametrize(
        "change",
        [
            RandomJitter(0.05),
            lambda data: data.update({"pos": data.pos.mul_(-2)}),
            lambda data: data.update({"time": data.time.flip(0)}),
            lambda data: data.subgraph(torch.arange(60)),
            lambda data: data.apply(torch.zeros_like, "pos_bands", "eigenvectors"),
            T.GFTBandSplit(k=5),
            T.AddFourierBasis(5, k=5),
        ],
    )
    def test_a_stale_result_is_recomputed(self, transform, change, make_video):
        changed = change(transform(make_video()))
        fresh = transform(Data(pos=changed.pos, time=changed.time))
        assert all(transform(changed)[key].equal(fresh[key]) for key in transform.keys)

    def test_what_moves_or_removes_points_drops_it(self, transform, make_video):
        video = transform(make_video())
        for change in T.SpectralFilter("lowpass", 5), T.RandomPoints(9), T.HighFrequencyMask():
            assert not set(transform.keys) & set(change(video).keys())
        assert transform.is_current(T.SpectralFilter("lowpass", 5, "x")(video))


def test_stored_bands_do_not_cut_the_gradient():
    data = T.GFTBandSplit()(Data(pos=torch.rand(30, 3)))
    data.pos.requires_grad_()
    T.GFTBandSplit()(data).pos_bands.sum().backward()
    assert_allclose(data.pos.grad, 1, atol=1e-5)


def test_a_clip_keeps_its_own_frames_eigenvalues(make_video):
    video = T.AddFourierBasis(4)(make_video())
    assert T.Clip(3, start=1)(video).eigenvalues.equal(video.eigenvalues[[1, 2, 2]])
