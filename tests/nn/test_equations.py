import pytest
import torch
from clouds import BACKENDS, DTYPES, agree, batch_of, close, perturbed, untidy_graph
from nn.layers import EACH_LAYER, LAYERS, WIDTH, build, inputs
from oracles import common, operators, sm3d, sts

from pyg_spectral import nn
from pyg_spectral.nn.point_mlp import norm_relu
from pyg_spectral.ops import canonical_order, knn_graph

MODES = pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
SIZES = [19, 0, 1, 3, 19, 34]


def on_clouds(layer, oracle, dtype=torch.float64, dimensions=3, sizes=SIZES):
    pos = torch.rand(sum(sizes), dimensions).double()

    def ours(layer, x):
        return layer(x, None, pos.to(dtype), batch_of(sizes))

    def theirs(layer, x):
        clouds = zip(x[None].split(sizes, dim=1), pos[None].split(sizes, dim=1), strict=True)
        return torch.cat([oracle(layer, x, pos)[0] for x, pos in clouds if x.numel()])

    agree(ours, theirs, [torch.randn(len(pos), layer.channels)], dtype, perturbed(layer))


@BACKENDS
@DTYPES
@pytest.mark.parametrize("channels", [5, 42])
@pytest.mark.parametrize(
    ("layer", "oracle"),
    [
        (nn.GSCConv, sm3d.gsc),
        (nn.SCRChebConv, sm3d.scr),
        (nn.SCREigenConv, sm3d.scr),
        (nn.STAttentionConv, sts.st_attention),
    ],
)
def test_ragged_clouds(backend, dtype, channels, layer, oracle):
    with backend():
        on_clouds(layer(channels), oracle, dtype)


@BACKENDS
@pytest.mark.parametrize(
    "settings",
    [
        {"k": 1},
        {"k": 2},
        {"k": 21},
        {"operator": "identity"},
        {"operator": "lowpass"},
        {"operator": None},
        {"weighting": "uniform"},
        {"gate": "product"},
        {"normalize": False},
    ],
    ids=str,
)
def test_gsc_settings(backend, settings):
    with backend():
        on_clouds(nn.GSCConv(17, **settings), sm3d.gsc)


@pytest.mark.parametrize("layer", [nn.SCRChebConv, nn.SCREigenConv])
@pytest.mark.parametrize(
    "settings",
    [
        {"spatial": "sequence"},
        {"spatial": None},
        {"shuffle": False},
        {"spectral": False},
        {"sgnet": False},
        {"learned_filter": True},
        {"learned_filter": True, "spatial": "sequence", "k": 8},
        {"k": 3, "group_size": 24, "gate_channels": 6},
        {"group_size": 1},
    ],
    ids=str,
)
def test_scr_settings(layer, settings):
    on_clouds(layer(48, **settings), sm3d.scr)


@pytest.mark.parametrize("name", ["SCR-C", "SCR-L"])
def test_a_learned_filter_on_a_given_graph(name):
    (x, pos), edges = inputs(), untidy_graph()
    agree(
        lambda layer, x: layer(x, edges, pos),
        lambda layer, x: sm3d.scr_on_graph(layer, x, edges, pos),
        [x],
        module=build(name, learned_filter=True),
    )
    with pytest.raises(ValueError, match="needs spectral=True"):
        build(name, learned_filter=True, spectral=False)


def test_scr_low_basis():
    on_clouds(nn.SCREigenConv(12, basis="low"), sm3d.scr)


@pytest.mark.parametrize("dimensions", [1, 2, 5])
def test_other_dimensions(dimensions):
    attention = nn.STAttentionConv(6, 2, pos_channels=max(3, dimensions))
    on_clouds(attention, sts.st_attention, dimensions=dimensions, sizes=[9, 9])
    on_clouds(nn.GSCConv(6), sm3d.gsc, dimensions=dimensions)
    on_clouds(nn.SCRChebConv(6), sm3d.scr, dimensions=dimensions)
    on_clouds(nn.SCREigenConv(6), sm3d.scr, dimensions=dimensions, sizes=[7, 6])


@BACKENDS
@DTYPES
@EACH_LAYER
def test_given_graph(backend, dtype, name):
    (x, pos), edges = inputs(), untidy_graph()
    edges = torch.cat([edges, edges[:, :5]], dim=1)
    with backend():
        agree(
            lambda layer, x: layer(x, edges, pos.to(dtype)),
            lambda layer, x: LAYERS[name][1](layer, x, edges, pos),
            [x],
            dtype,
            build(name, torch.float32).train(),
        )


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "SCR-L"])
def test_gradients_reach_the_coordinates(name):
    edges = untidy_graph()
    agree(
        lambda layer, x, pos: layer(x, edges, pos),
        lambda layer, x, pos: LAYERS[name][1](layer, x, edges, pos),
        inputs(),
        module=build(name),
    )


@pytest.mark.parametrize("name", ["GSC", "SCR-C"])
def test_constant_features(name):
    pos = torch.rand(25, 3).double()
    edges = knn_graph(pos, 3)
    agree(
        lambda layer, x: layer(x, edges, pos),
        lambda layer, x: LAYERS[name][1](layer, x, edges, pos),
        [torch.ones(25, WIDTH)],
        module=build(name),
    )


@BACKENDS
@MODES
@pytest.mark.parametrize(
    ("features", "widths", "kernel_size", "aggr"),
    [
        (0, 17, 3, "max"),
        (2, 5, 5, "sum"),
        (2, 5, 1, "sum"),
        (2, [4], 3, "max"),
        (0, [4, 6], 3, "sum"),
    ],
)
def test_p4d_on_videos(backend, training, features, widths, kernel_size, aggr):
    layer = perturbed(nn.P4DConv(features, widths, 0.4, 3, kernel_size, aggr)).train(training)
    batch, time, point = torch.ones(2, 4, 21).nonzero().T
    # The last frame lies far away, so that some balls are empty.
    pos = torch.rand(168, 3).double() + 9 * (time == 3)[:, None]
    pos, anchors = pos[canonical_order(pos, batch, time=time)], (point < 6).nonzero()[:, 0]

    def ours(layer, x=None):
        return layer(x, None, pos, batch, 10 * time + 3, anchors)

    def theirs(layer, x=None):
        x, videos = None if x is None else x.view(2, 4, 21, -1), pos.view(2, 4, 21, 3)
        return sts.p4d_conv(layer, x, videos, videos[:, :, :6], torch.arange(4)).flatten(0, 2)

    with backend():
        agree(ours, theirs, [torch.randn(168, features)] if features else [], module=layer)


@pytest.mark.parametrize("aggr", ["max", "sum"])
@pytest.mark.parametrize("dimensions", [2, 5])
def test_p4d_on_a_graph_with_times(aggr, dimensions):
    (x, pos), edges, time = inputs(dimensions=dimensions), untidy_graph(), torch.randint(3, (25,))
    anchors = torch.tensor([24, 0, 7, 0, 16])
    agree(
        lambda layer, x: layer(x, edges, pos, None, time, anchors),
        lambda layer, x: sts.p4d_on_graph(layer, x, edges, pos, time)[anchors],
        [x],
        module=nn.P4DConv(WIDTH, 5, temporal_aggr=aggr, pos_channels=dimensions),
    )


@BACKENDS
@DTYPES
@pytest.mark.parametrize(("size", "hidden"), [(6, None), (24, 6), (5, 2)])
def test_spectral_gate(backend, dtype, size, hidden):
    layer, x = perturbed(nn.SpectralGate(size, hidden)), torch.randn(3, 43, 7 * size)
    with backend():
        agree(lambda layer, x: layer(x), sm3d.spectral_gate, [x], dtype, layer)


@BACKENDS
@pytest.mark.parametrize(("length", "kernel_size"), [(1, 4), (19, 4), (5, 3)])
def test_bi_mamba(backend, length, kernel_size):
    layer, x = perturbed(nn.BiMamba(17, 5, kernel_size=kernel_size)), torch.randn(2, length, 17)
    with backend():
        agree(lambda layer, x: layer(x), sm3d.bi_mamba, [x], module=layer)


def test_bi_mamba_starts_as_mamba_does():
    layer = nn.BiMamba(64)
    for ssm in layer.ssm_x, layer.ssm_z:
        steps = torch.nn.functional.softplus(ssm.lin_step.bias)
        assert 0.001 <= steps.min() < 0.002 and 0.05 < steps.max() <= 0.1
        assert 0.45 < ssm.lin_step.weight.abs().max() <= 4**-0.5
        close(ssm.log_rates.exp(), torch.arange(1, 17).expand(128, -1))
        assert (ssm.skip == 1).all()


@pytest.mark.parametrize("classes", [0, 1])
@pytest.mark.parametrize(("gsc", "scr"), [(True, True), (True, False), (False, True)])
def test_sm3d_block(classes, gsc, scr):
    centres = torch.rand(2, 11, 3).double()
    agree(
        lambda block, x: block(x, centres),
        lambda block, x: sm3d.sm3d_block(block, x, centres),
        [torch.randn(2, classes + 11, 9)],
        module=perturbed(nn.SM3DBlock(9, gsc, scr, 3)),
    )


def test_drop_path_drops_whole_samples_and_keeps_the_mean():
    block, x = (
        nn.SM3DBlock(4, False, False, drop_path=0.25).double(),
        torch.randn(400, 3, 4).double(),
    )
    trained, branch = (block.train(mode)(x, x[:, :, :3]) - x for mode in (True, False))
    kept = trained.flatten(1).any(dim=1)
    assert 270 < kept.sum() < 330
    close(trained[kept], branch[kept] / 0.75)


@MODES
def test_patch_embedding(training):
    pos = torch.rand(2, 41, 3).double()
    agree(
        lambda layer, x: layer(x.flatten(0, 1), pos.flatten(0, 1), batch_of([41, 41]))[0],
        lambda layer, x: sm3d.embed(layer, sm3d.patches_of(layer, pos, x)[0]),
        [torch.randn(2, 41, 2)],
        module=perturbed(nn.PatchEmbedding(7, 2, 9, 5, 3)).train(training),
    )


def test_patches_of_a_small_cloud_hold_all_of_it():
    layer, pos = (
        perturbed(nn.PatchEmbedding(7, 0, 9, 5, 3)).double().eval(),
        torch.rand(1, 3, 3).double(),
    )
    tokens, centres = layer(None, pos[0])
    close(centres, operators.take(pos, operators.farthest_points(pos, 3)).repeat(1, 3, 1))
    close(tokens, sm3d.embed(layer, pos[:, None] - centres[:, :, None]))


@MODES
def test_upsampling_layers(training):
    coarse, fine = torch.rand(2, 6, 3).double(), torch.rand(2, 17, 3).double()
    features = [torch.randn(2, 6, 5), torch.randn(2, 17, 5)]

    def flat(x, pos):
        return x.flatten(0, 1), pos.flatten(0, 1), batch_of([pos.size(1)] * 2)

    agree(
        lambda layer, x, skip: layer(*flat(x, coarse), *flat(skip, fine)).view(2, 17, -1),
        lambda layer, x, skip: common.feature_propagation(layer, x, coarse, skip, fine),
        features,
        module=perturbed(nn.FeaturePropagation(5, 5, [7, 4])).train(training),
    )
    agree(
        lambda layer, sources, x: layer(x, fine, sources, coarse),
        lambda layer, sources, x: sm3d.edge_refinement(layer, x, fine, sources, coarse),
        features,
        module=perturbed(nn.EdgeRefinement(5, 12)).train(training),
    )


@DTYPES
@pytest.mark.parametrize(("bands", "shared", "mix"), [(3, False, True), (2, True, False)])
def test_sts_mixer_block(dtype, bands, shared, mix):
    sizes = [13, 0, 1, 6]

    def theirs(block, x, pos):
        videos = zip(x[None].split(sizes, dim=1), pos[None].split(sizes, dim=1), strict=True)
        return torch.cat([sts.sts_block(block, x, pos)[0] for x, pos in videos if x.numel()])

    agree(
        lambda block, x, pos: block(x, pos, batch_of(sizes)),
        theirs,
        [torch.randn(20, 10 * bands), torch.randn(20, bands, 3)],
        dtype,
        perturbed(nn.STSMixerBlock(10, bands, 2, shared, mix)),
    )


@DTYPES
@pytest.mark.parametrize(("channels", "heads"), [(32, 2), (67, 1)])
def test_attention_over_long_clouds(dtype, channels, heads):
    on_clouds(nn.STAttentionConv(channels, heads), sts.st_attention, dtype, sizes=[301, 2, 128])


def test_attention_with_huge_scores():
    (x, pos), layer = inputs(70), build("attention")
    x[:35] = x[0]
    agree(
        lambda layer, x: layer(x, None, pos),
        lambda layer, x: sts.st_attention(layer, x[None], pos[None])[0],
        [100 * x],
        module=layer,
        tolerance=1e-7,
    )


@pytest.mark.parametrize(
    ("shape", "out", "bias"), [((3, 171, 67), 45, True), ((700, 33), 70, False)]
)
def test_large_linear(shape, out, bias):
    layer, x = nn.Linear(shape[-1], out, bias), torch.randn(shape[::-1]).transpose(0, -1)
    agree(lambda layer, x: layer(x), common.linear, [x], torch.float32, layer)


@BACKENDS
@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize(("rows", "offset"), [(2, 0), (3001, 0), (500, 300)])
def test_batch_norm_keeps_torchs_statistics(backend, momentum, rows, offset):
    norm, expected = nn.PointMLP([1, 19])[1], torch.nn.BatchNorm1d(19, momentum=momentum).double()
    norm.momentum = momentum
    for x in torch.randn(2, rows, 19) + offset:
        with backend():
            close(norm_relu(norm, x), expected(x.double()).relu())
    for key, value in norm.state_dict().items():
        close(value.float(), expected.state_dict()[key], name=key)
