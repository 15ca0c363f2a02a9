"""What holds for every transform."""

import dataclasses
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, InMemoryDataset

from pyg_spectral import transforms as T

TRANSFORMS = [
    T.GFTBandSplit(),
    T.SpectralFilter("bandreject", (2, 5)),
    T.SpectralFilter("highpass", 2.5, "x", order=12),
    T.AddFourierBasis(30),
    T.GFTBandSplit(graph="surface"),
    T.AddFourierBasis(5, graph="surface"),
    T.SpectralFilter("lowpass", 30.0, order=8, graph="surface"),
    T.AddHeatKernelSignature(3),
    T.AddWaveKernelSignature(3, graph="knn"),
    T.AddWavelets(2, "x"),
    T.HighFrequencyMask(),
    T.HighFrequencyMask(graph="surface"),
    T.RandomMask(),
    T.KNNGraph(4),
    T.RadiusGraph(1.5, max_num_neighbors=5),
    T.FarthestPoints(30, repeat=True),
    T.RandomPoints(30, seed=1),
    T.Clip(2),
]
every = pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)


def assert_same(a, b):
    assert_close(a.to_dict(), b.to_dict(), rtol=0, atol=0)


@pytest.fixture
def videos(make_video):
    return [make_video(), make_video((1,), (0,)), make_video((12, 50), (0, 1))]


@every
def test_a_batch_is_its_samples_and_no_input_changes(transform, videos):
    batch = Batch.from_data_list(videos, follow_batch=["x"])
    before = [data.clone() for data in (batch, *videos)]
    alone = [transform(video) for video in videos]
    out = transform(batch)
    assert_same(out, Batch.from_data_list(alone, follow_batch=["x"]))
    for part, expected in zip(out.to_data_list(), alone, strict=True):
        assert_same(part, expected)
    for data, original in zip((batch, *videos), before, strict=True):
        assert_same(data, original)


@every
def test_a_batch_vector_made_by_hand_separates_samples(transform, videos):
    batch = Batch.from_data_list(videos)
    assert_same(transform(Data(**batch.to_dict())), transform(batch))


def test_attributes_set_on_a_batch_survive(videos):
    batch = Batch.from_data_list(videos)
    batch.twice, batch.weight = 2 * batch.pos, torch.arange(3.0)
    batch.edge_index = torch.tensor([[0], [1]])
    assert T.GFTBandSplit()(batch).edge_index is batch.edge_index
    out = T.FarthestPoints(3)(batch)
    assert out.twice.equal(2 * out.pos) and out.weight is batch.weight and "edge_index" not in out


@every
def test_results_survive_an_in_memory_data_set(transform, videos, tmp_path):
    expected = [transform(video) for video in videos]
    InMemoryDataset.save(expected, str(tmp_path / "data.pt"))
    dataset = InMemoryDataset()
    dataset.load(str(tmp_path / "data.pt"))
    for loaded, data in zip(dataset, expected, strict=True):
        assert_same(loaded, data)


@every
def test_point_order_is_ignored_on_a_lattice_with_duplicates(transform):
    grid = torch.cartesian_prod(*[torch.arange(4.0)] * 3)
    pos = torch.cat([grid, grid[:30], grid])
    data = Data(pos=pos, x=torch.randn(158, 2), time=(torch.arange(158) >= 94).long())
    data.row = torch.arange(158)

    def by_row(data):
        out = transform(data)
        order = out.row.argsort()
        result = {k: v[order] if len(v) == len(order) else v for k, v in out if "digest" not in k}
        if "edge_index" in out:
            result["edge_index"] = out.row[out.edge_index].unique(dim=1)
        return result

    order = torch.randperm(158)
    assert_close(by_row(Data(**{key: value[order] for key, value in data})), by_row(data))


@pytest.mark.parametrize("transform", [*TRANSFORMS, T.DepthToPoints((1, 2, 3, 4))], ids=repr)
def test_the_repr_rebuilds_the_transform(transform):
    rebuilt = eval(repr(transform), dict(vars(T)))
    assert dataclasses.asdict(rebuilt) == dataclasses.asdict(transform)
    assert repr(pickle.loads(pickle.dumps(transform))) == repr(transform)


@every
@pytest.mark.parametrize("points", [0, 2, 20])
def test_degenerate_clouds_give_finite_results(transform, points):
    data = Data(pos=torch.ones(points, 3), x=torch.ones(points, 1), time=torch.zeros(points).long())
    assert all(value.isfinite().all() for _, value in transform(data))


@every
def test_bad_samples_are_refused(transform, videos):
    with pytest.raises(ValueError, match="'pos' must have shape"):
        transform(Data(x=torch.ones(3, 2)))
    with pytest.raises(ValueError, match="sorted"):
        transform(Data(pos=torch.rand(3, 3), batch=torch.tensor([1, 0, 1])))
    videos[0].pos[5, 1] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        transform(videos[0])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: T.GFTBandSplit(cuts=(6, 6)), "'cuts'"),
        (lambda: T.GFTBandSplit(graph="mesh"), "'graph'"),
        (lambda: T.AddFourierBasis(0), "'num_frequencies'"),
        (lambda: T.AddFourierBasis(normalization="sym", graph="surface"), "'normalization'"),
        (lambda: T.AddHeatKernelSignature(num_frequencies=1), "at least 2"),
        (lambda: T.AddWavelets(times=(2, 1)), "rising"),
        (lambda: T.AddLaplacianEigenvectorPE(0), "'k'"),
        (lambda: T.AddLaplacianEigenvectorPE(4, sigma=0.5), "'sigma'"),
        (lambda: T.SpectralFilter("notch", 3), "'kind'"),
        (lambda: T.SpectralFilter("bandpass", 3), "two positive"),
        (lambda: T.SpectralFilter("lowpass", 0.5), "Give an 'order'"),
        (lambda: T.HighFrequencyMask(1), "'ratio'"),
        (lambda: T.RadiusGraph(-1), "'r'"),
        (lambda: T.RandomPoints(0.5), "'num_points'"),
        (lambda: T.Clip(4, start="end"), "'start'"),
        (lambda: T.DepthToPoints((1, 1)), "'intrinsics'"),
    ],
)
def test_bad_settings_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
