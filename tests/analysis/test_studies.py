import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_mean_pool

from pyg_spectral import analysis, models
from pyg_spectral.nn import GSCConv
from pyg_spectral.transforms import KNNGraph


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gsc = GCNConv(3, 6), GSCConv(6)
        self.dropout, self.lin = nn.Dropout(0.5), nn.Linear(6, 3)

    def forward(self, pos, edge_index, batch):
        x = self.gsc(self.dropout(self.conv(pos, edge_index).relu_()), None, pos, batch)
        return self.lin(global_mean_pool(x, batch))


class Pooled(nn.Module):
    """Applies one layer to a tensor that is made from the data, and averages its output."""

    def __init__(self, features):
        super().__init__()
        self.features, self.layer, self.head = features, nn.Identity(), nn.Identity()

    def forward(self, data):
        return self.head(global_mean_pool(self.layer(self.features(data)), data.batch))


@pytest.fixture
def clouds():
    return [
        KNNGraph(4)(Data(pos=torch.randn(20 + i, 3), y=torch.tensor([i % 3]))) for i in range(6)
    ]


def test_probe_sees_outputs_before_in_place_activations(clouds):
    model, data = Net(), Batch.from_data_list(clouds)
    found = analysis.probe(model, data)
    assert list(found) == ["conv", "gsc"]
    expected = model.conv(data.pos, data.edge_index)
    torch.testing.assert_close(found["conv"].x, expected)
    torch.testing.assert_close(
        found["gsc"].x, model.gsc(expected.relu(), None, data.pos, data.batch)
    )
    assert found["conv"].pos.equal(data.pos) and found["conv"].batch.equal(data.batch)


def test_probes_leave_no_trace_even_after_an_error(clouds):
    model = Net()
    model.lin.eval()
    model.lin.bias.grad = torch.ones(3)
    analysis.point_maps(model, clouds[:1])
    with pytest.raises(ValueError, match="lack its 'edge_index'"):
        analysis.probe(model, Data(pos=clouds[0].pos))
    assert [module.training for module in model.children()] == [True, True, True, False]
    assert not any(module._forward_hooks for module in model.modules())
    assert [name for name, p in model.named_parameters() if p.grad is not None] == ["lin.bias"]
    assert model.lin.bias.grad.tolist() == [1, 1, 1]


def test_probe_finds_the_patch_centres_of_sm3d(clouds):
    sizes = {"channels": 8, "depth": 2, "num_patches": 6, "patch_size": 4, "embed_channels": 4}
    model, data = models.SM3DClassifier(3, **sizes).eval(), Batch.from_data_list(clouds[:2])
    nodes = analysis.probe(model, data)["encoder.blocks.1"]
    tokens = model.encoder(None, data.pos, data.batch)[:, 1:].flatten(0, 1)
    torch.testing.assert_close(model.encoder.norm(nodes.x), tokens)
    assert nodes.pos.equal(model.encoder.patches(None, data.pos, data.batch)[1].flatten(0, 1))
    assert nodes.batch.tolist() == [0] * 6 + [1] * 6


def test_probe_finds_the_anchors_of_sts_mixer():
    model = models.STSMixerClassifier(3, num_anchors=12, channels=8, depth=1, heads=2, bands=[1])
    video = Data(pos=torch.rand(100, 3), time=10 + 7 * (torch.arange(100) // 20))
    nodes = analysis.probe(model, video)["encoder.blocks.0"]
    source = (nodes.pos[:, None] == video.pos).all(dim=2).nonzero()[:, 1]
    assert (source // 20).tolist() == nodes.time.tolist() == [0] * 12 + [2] * 12 + [4] * 12
    assert analysis.point_maps(model, [video]).pos[0].equal(video.pos[40:60])


@pytest.mark.parametrize(
    ("layer", "message"), [("typo", "no layer 'typo'"), ("lin", "positions .* are unknown")]
)
def test_probe_names_an_unusable_layer(clouds, layer, message):
    with pytest.raises(ValueError, match=message):
        analysis.probe(Net(), clouds[0], [layer])


def test_layer_evolution_measures_each_model_and_sample(clouds):
    flat, rough = Pooled(lambda data: torch.ones_like(data.pos)), Pooled(lambda data: data.pos)
    result = analysis.layer_evolution({"flat": flat, "rough": rough}, clouds, ["layer"], k=5)
    assert_allclose(result.rank["flat"], np.ones((1, 6)))
    assert_allclose(result.energy["flat"], np.zeros((1, 6)))
    alone = torch.cat([analysis.high_frequency_energy(d.pos, d.pos, k=5) for d in clouds])
    assert_allclose(result.energy["rough"][0], alone)
    assert [len(ax.lines) for ax in result.figure.axes] == [2, 2]


@pytest.mark.parametrize("frozen", [False, True])
def test_maps_match_their_equations(clouds, frozen):
    model, data = Net().eval().requires_grad_(not frozen), clouds[0]
    model.gsc.sigma.data.fill_(2)
    with torch.no_grad():
        maps = analysis.point_maps(model, [data]).maps
        x = model.gsc(model.conv(data.pos, data.edge_index).relu(), None, data.pos)
        # Under mean pooling and a linear head, Grad-CAM is the class's weights times the features.
        cam = (x @ model.lin.weight[model.lin(x.mean(dim=0)).argmax()]).relu()
    assert cam.max() > 0
    assert_allclose(maps["grad_cam"][0], cam / cam.max(), atol=1e-5)
    distances = torch.cdist(data.pos.double(), data.pos.double()).sort().values[:, :4]
    reach = distances[:, 1:] / (distances.square().mean(dim=1, keepdim=True) / 3).sqrt()
    assert_allclose(maps["gsc_weight"][0], (-reach / 2).exp().mean(dim=1), rtol=1e-3)


def test_masking_removes_real_shares_and_the_roughest_points_first():
    sizes = []

    def sees_a_spike(data):
        sizes.append(data.ptr.diff().unique().tolist())
        return torch.stack([torch.full_like(data.pos[:, 2], 1e-3), data.pos[:, 2]], dim=1)

    plane = torch.rand(40, 3) * torch.tensor([1, 1, 0])
    plane[0, 2] = 9
    samples = [Data(pos=plane, y=torch.tensor([1]))] * 50
    result = analysis.masking_accuracy(Pooled(sees_a_spike), samples, (0.25, 0), "layer")
    assert sizes == [[40], [30], [30]]
    assert result.accuracy["high_frequency"] == [1, 0]
    assert result.accuracy["random"] == [1, pytest.approx(0.75, abs=0.15)]


def test_masking_rebuilds_edges_and_needs_labels(clouds):
    model, data = Net().eval(), Batch.from_data_list(clouds)
    right = model(data.pos, data.edge_index, data.batch).argmax(dim=1) == data.y
    result = analysis.masking_accuracy(model, clouds, (0, 0.5), transform=KNNGraph(4))
    assert result.accuracy["random"][0] == pytest.approx(right.float().mean())
    with pytest.raises(ValueError, match="class label"):
        analysis.masking_accuracy(model, [Data(pos=data.pos)])
    with pytest.raises(ValueError, match="ratios"):
        analysis.masking_accuracy(model, clouds, [1])


def test_tsne_keeps_clusters_and_counts_agreement():
    places, labels = [0, 1, 2.1, 100, 101, 102.1], [0, 0, 0, 1, 1, 0]
    samples = [
        Data(pos=torch.full((2, 3), float(place)), y=torch.tensor([label]))
        for place, label in zip(places, labels, strict=True)
    ]
    result = analysis.feature_tsne(Pooled(lambda data: data.pos), samples, ["near", "far"])
    assert result.agreement == 5 / 6
    assert result.labels.tolist() == labels
    nearest = torch.cdist(result.points, result.points).argsort()[:, 1]
    assert (nearest // 3).tolist() == [0, 0, 0, 1, 1, 1]


def test_confusion_scores_and_hides_unused_classes():
    result = analysis.class_confusion(torch.tensor([[3, 0, 1], [0, 0, 0], [1, 0, 1]]), "abc")
    assert (result.accuracy, result.class_accuracy) == (4 / 6, (3 / 4 + 1 / 2) / 2)
    ax = result.figure.axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "c"]
    assert_allclose(ax.collections[0].get_array(), [[0.75, 0.25], [0.5, 0.5]])
    with pytest.raises(ValueError, match="for 3 classes"):
        analysis.class_confusion(np.eye(2), "abc")


def test_segmentation_scores_ignore_unlabelled_points():
    data = Data(pos=torch.rand(5, 3), y=torch.tensor([0, 0, 1, 1, -1]))
    result = analysis.compare_segmentation([data], [torch.tensor([0, 1, 1, 1, 2])], "abc")
    assert result.accuracy == [0.75]
    assert result.miou == [pytest.approx((1 / 2 + 2 / 3) / 2)]
    with pytest.raises(ValueError, match="each point"):
        analysis.compare_segmentation([data], [torch.tensor([0])], "abc")


def test_curves_follow_the_log(tmp_path):
    with pytest.raises(ValueError, match="no training log"):
        analysis.training_curves(tmp_path)
    rows = [{"epoch": 1, "loss": 2.0}, {"epoch": 2, "loss": 1.0, "validation": {"miou": 0.5}}]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert analysis.training_curves(tmp_path).curves == {"loss": {1: 2, 2: 1}, "miou": {2: 0.5}}
    (tmp_path / "metrics.jsonl").write_text('{"epoch": 1, "lo')
    with pytest.raises(ValueError, match="damaged"):
        analysis.training_curves(tmp_path)
