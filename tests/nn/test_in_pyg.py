"""The layers inside PyG's and torch's own machinery."""

import copy
import pickle

import pytest
import torch
from clouds import batch_of, close, perturbed, untidy_graph
from nn.layers import EACH_GRAPH, EACH_LAYER, WIDTH, build, inputs
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GPSConv, MessagePassing, Sequential

from pyg_spectral import nn
from pyg_spectral.ops import knn_graph

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")


@EACH_LAYER
def test_forms_of_a_graph(name):
    layer, (x, pos), edges = build(name), inputs(), untidy_graph()
    expected, adj_t = layer(x, edges, pos), torch.zeros(25, 25)
    adj_t[edges[1], edges[0]] = 1
    index = EdgeIndex(edges, sparse_size=(25, 25))
    lists = edges.int(), index, index.sort_by("col")[0], index.sort_by("row")[0]
    for form in *lists, adj_t.to_sparse(), adj_t.to_sparse_csr(), adj_t.to_sparse_csc():
        close(layer(x, form, pos), expected)
    reverse = build(name, flow="target_to_source")
    reverse.load_state_dict(layer.state_dict())
    close(reverse(x, edges.flip(0), pos), expected)


@EACH_LAYER
@EACH_GRAPH
def test_hooks_see_messages_and_change_nothing(name, given):
    layer, (x, pos), seen = build(name), inputs(), []
    edges = untidy_graph() if given else None
    expected = layer(x, edges, pos)
    assert isinstance(layer, MessagePassing)
    layer.register_message_forward_hook(lambda *args: seen.append(args))
    close(layer(x, edges, pos), expected)
    assert seen


@EACH_LAYER
def test_sequential(name):
    first, second, (x, pos), batch = build(name), build(name), inputs(), batch_of([15, 10])
    call, edges = "x, edge_index, pos, batch", untidy_graph()
    model = Sequential(call, [(first, f"{call} -> x"), torch.nn.Tanh(), (second, f"{call} -> x")])
    expected = second(first(x, edges, pos, batch).tanh(), edges, pos, batch)
    close(model(x, edges, pos, batch), expected)


@EACH_LAYER
def test_gps_keeps_graphs_apart_without_passing_batch(name):
    model, (x, pos) = GPSConv(WIDTH, build(name), norm=None).double().eval(), inputs()
    batch = batch_of([15, 10])
    together = model(x, knn_graph(pos, 3, batch), batch, pos=pos)
    close(together[15:], model(x[15:], knn_graph(pos[15:], 3), pos=pos[15:]))


@EACH_LAYER
def test_an_edge_mask_acts_on_the_callers_edge(name):
    layer, (x, pos), edges = build(name), inputs(), untidy_graph()
    expected, mask = layer(x, edges, pos), torch.ones(edges.size(1)).double().requires_grad_()
    set_masks(layer, mask, edges, apply_sigmoid=False)
    out = layer(x, edges, pos)
    close(out, expected)
    (influence,) = torch.autograd.grad(out[17] @ torch.randn(WIDTH).double(), mask)
    reached = edges[1] >= 15 if name == "SCR-C" else edges[1] == 17
    assert influence[edges[1] == 17].any() and not influence[~reached].any()
    clear_masks(layer)
    close(layer(x, edges, pos), expected)


@EACH_LAYER
def test_explainer(name):
    layer, (x, pos), edges = build(name, torch.float32), inputs(25, torch.float32), untidy_graph()
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(layer, GNNExplainer(epochs=3), "model", task, "attributes", "object")
    explanation = explainer(x, edges, pos=pos, index=0)
    assert explanation.validate()
    assert explanation.edge_mask[edges[1] == 0].any()
    assert not explanation.edge_mask[edges[1] >= 15].any()


def with_gradients(layer, x, *args, **kwargs):
    out = layer(x.requires_grad_(), *args, **kwargs)
    return out, *torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])


@EACH_LAYER
@pytest.mark.parametrize("fullgraph", [False, True], ids=["given graph", "whole with geometry"])
def test_compile(name, fullgraph):
    torch.compiler.reset()
    layer, (x, pos), batch = build(name), inputs(), batch_of([15, 10])
    args = x, None if fullgraph else untidy_graph(), pos, batch
    shared = {"geometry": layer.geometry(pos, None, batch)} if fullgraph else {}
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=fullgraph)
    results = with_gradients(compiled, *args, **shared), with_gradients(layer, *args)
    for got, expected in zip(*results, strict=True):
        close(got, expected)


def test_the_scan_compiles_whole():
    layer, x = nn.BiMamba(6, 3).double(), torch.randn(2, 5, 6).double()
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for got, expected in zip(with_gradients(compiled, x), with_gradients(layer, x), strict=True):
        close(got, expected)


@EACH_LAYER
@EACH_GRAPH
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_keeps_the_geometry_precise(name, given, dtype):
    layer, (x, pos) = build(name, torch.float32), inputs(25, torch.float32)
    args = untidy_graph() if given else None, pos + 300
    expected = layer(x, *args)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x.to(dtype), *args)
    close(out, expected, 0.04)
    out.sin().sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@EACH_LAYER
def test_copies(name):
    layer, (x, pos), edges = build(name), inputs(), untidy_graph()
    expected, fresh = layer(x, edges, pos), build(name)
    fresh.load_state_dict(layer.state_dict())
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), fresh
    perturbed(layer)
    assert all(twin(x, edges, pos).equal(expected) for twin in copies)


MAKERS = [
    lambda: nn.GSCConv(6),
    lambda: nn.SCRChebConv(6),
    lambda: nn.SCREigenConv(6, spatial="sequence"),
    lambda: nn.STAttentionConv(6),
    lambda: nn.P4DConv(2, 6),
    lambda: nn.P4DConv(2, [4, 6]),
    lambda: nn.PatchEmbedding(6, hidden_channels=2),
    lambda: nn.SM3DBlock(6),
    lambda: nn.STSMixerBlock(6),
    lambda: nn.FeaturePropagation(2, 3, [4, 5]),
    lambda: nn.EdgeRefinement(2, 4),
]


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: type(make()).__name__)
def test_reset_parameters_forgets_everything(make):
    first, second, fresh = perturbed(make()), perturbed(make()), make().state_dict()
    for layer in first, second:
        torch.manual_seed(1)
        layer.reset_parameters()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    for key, value in make().state_dict().items():
        assert not value.equal(fresh[key]) or value.equal(first.state_dict()[key]), key


def test_attention_takes_its_dimensions_from_the_first_call():
    layer, (x, pos) = nn.STAttentionConv(WIDTH, 2, pos_channels=-1), inputs(9, torch.float32, 5)
    assert layer(x, None, pos).shape == x.shape
    assert layer.lin_pos.weight.shape == (6, 5)
    for narrow in nn.STAttentionConv(WIDTH), nn.P4DConv(WIDTH, 4):
        with pytest.raises(ValueError, match="pos_channels=5"):
            narrow(x, None, pos)


@pytest.mark.parametrize(
    ("layer", "widths", "settings"),
    [
        (nn.GSCConv, (8,), {"k": 6, "operator": "lowpass", "gate": "product", "normalize": False}),
        (nn.SCRChebConv, (8,), {"k": 7, "spatial": None, "shuffle": False, "group_size": 2}),
        (nn.SCREigenConv, (8,), {"basis": "low", "sgnet": False, "spatial": "sequence"}),
        (nn.STAttentionConv, (8,), {"heads": 4, "pos_channels": 2}),
        (nn.P4DConv, (2, 8), {"radius": 0.7, "kernel_size": 5, "temporal_aggr": "sum"}),
    ],
)
def test_reprs_show_the_settings(layer, widths, settings):
    text = repr(layer(*widths, **settings))
    assert text.startswith(f"{layer.__name__}({', '.join(map(str, widths))}, ")
    assert all(f"{key}={value!r}" in text for key, value in settings.items())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nn.GSCConv(8, operator="highpass"), "operator"),
        (lambda: nn.GSCConv(8, k=0), "'k'"),
        (lambda: nn.SCRChebConv(8, k=0), "'k'"),
        (lambda: nn.SCRChebConv(8, group_size=3), "group_size"),
        (lambda: nn.SCREigenConv(8, basis="high"), "basis"),
        (lambda: nn.STAttentionConv(8, heads=3), "heads"),
        (lambda: nn.P4DConv(0, 8, kernel_size=2), "odd"),
    ],
)
def test_wrong_settings_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
