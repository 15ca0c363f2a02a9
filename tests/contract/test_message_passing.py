"""What PyG does to a layer has the effect that it has on ``GCNConv``."""

import copy
from functools import wraps

import pytest
import torch
from clouds import close, untidy_graph
from contract.subjects import GRAPH_LAYERS, SUBJECTS, WIDTH, features
from torch_geometric.explain import Explainer, GNNExplainer, GraphMaskExplainer, PGExplainer
from torch_geometric.nn import aggr

from pyg_spectral import nn

EACH_GRAPH = pytest.mark.parametrize("given", [False, True], ids=["own graph", "given graph"])


def call(given=True):
    return features(25), untidy_graph() if given else None, torch.rand(25, 3)


def as_subclass(subject, **members):
    """The subject with these methods overridden, or with other arguments for its constructor."""
    base = type(subject.make(WIDTH))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nn, base.__name__, type("Own", (base,), members))
        make = getattr(nn, base.__name__) if subject.make is base else subject.make
        return make(WIDTH).eval()


@GRAPH_LAYERS
@EACH_GRAPH
@pytest.mark.parametrize("step", ["message", "aggregate", "update"])
def test_an_override_takes_effect(subject, given, step):
    stock, inputs = subject.build(), call(given)
    inherited = getattr(type(stock), step)

    @wraps(inherited)
    def bent(self, *args, **kwargs):
        return inherited(self, *args, **kwargs).sin()

    own, before = as_subclass(subject, **{step: bent}), stock(*inputs)
    own.load_state_dict(stock.state_dict())
    hook = "propagate" if step == "update" else step
    getattr(stock, f"register_{hook}_forward_hook")(lambda layer, given, out: out.sin())
    close(own(*inputs), stock(*inputs))
    assert not torch.allclose(own(*inputs), before, atol=1e-3)


@GRAPH_LAYERS
@EACH_GRAPH
@pytest.mark.parametrize("how", ["mean", aggr.MinAggregation()], ids=["name", "module"])
def test_another_aggregation(subject, given, how):
    stock, inputs = subject.build(), call(given)

    def construct(self, *args, **kwargs):
        type(stock).__init__(self, *args, aggr=how, **kwargs)

    own = as_subclass(subject, __init__=construct)
    own.load_state_dict(stock.state_dict())

    def reduce(layer, given, out):
        messages, index = seen.pop(), given[0]["index"][:, None].expand(-1, out.size(1))
        name = "mean" if how == "mean" else "amin"
        return torch.zeros_like(out).scatter_reduce(0, index, messages, name, include_self=False)

    seen = []
    stock.register_message_forward_hook(lambda layer, given, out: seen.append(out))
    stock.register_aggregate_forward_hook(reduce)
    close(own(*inputs), stock(*inputs))


@GRAPH_LAYERS
def test_hooks_get_the_callers_edges_in_the_callers_order(subject):
    layer, (x, edges, pos), seen = subject.build(), call(), []
    expected = layer(x, edges, pos)
    layer.register_propagate_forward_pre_hook(lambda layer, given: seen.append(given[0]))
    close(layer(x, edges, pos), expected)
    assert seen[0][0, : edges.size(1)].equal(edges[0])
    assert seen[0][:, edges.size(1) :].diff(dim=0).eq(0).all()


class Network(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, torch.nn.Linear(layer.out_channels, 3)

    def forward(self, x, edge_index, pos):
        return self.head(self.layer(x, edge_index, pos))


@GRAPH_LAYERS
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")  # PGExplainer does.
@pytest.mark.parametrize("algorithm", ["GNNExplainer", "GraphMask", "PGExplainer"])
def test_explainers_give_a_weight_for_each_edge(subject, algorithm):
    model, (x, edges, pos) = Network(subject.build()), call()
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    if algorithm == "PGExplainer":
        explainer = Explainer(model, PGExplainer(1), "phenomenon", task, None, "object")
        asked = {"target": torch.zeros(25).long(), "index": 0, "pos": pos}
        explainer.algorithm.train(0, model, x, edges, **asked)
    else:
        masks = GraphMaskExplainer(1, 2, log=False) if algorithm == "GraphMask" else GNNExplainer(2)
        explainer = Explainer(model, masks, "model", task, "attributes", "object")
        asked = {"index": 0, "pos": pos}
    mask = explainer(x, edges, **asked).edge_mask
    assert mask.shape == (edges.size(1),) and mask.isfinite().all()


@GRAPH_LAYERS
@EACH_GRAPH
@pytest.mark.filterwarnings("ignore:There is a performance drop")  # In torch's own attention.
def test_per_sample_gradients(subject, given):
    layer, (x, edges, pos) = subject.build(), call(given)
    weights, samples = dict(layer.named_parameters()), torch.stack([x, x.flip(0)])

    def loss(weights, x):
        return torch.func.functional_call(layer, weights, (x, edges, pos)).sin().sum()

    found = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, samples)
    expected = torch.autograd.grad(loss(weights, samples[1]), [*weights.values()])
    for got, wanted in zip(found.values(), expected, strict=True):
        close(got[1], wanted)


@GRAPH_LAYERS
@EACH_GRAPH
def test_a_geometry_serves_only_what_it_was_made_for(subject, given):
    layer, (x, edges, pos) = subject.build(), call(given)
    batch = (torch.arange(25) >= 15).long()
    geometry, expected = layer.geometry(pos, edges, batch), layer(x, edges, pos, batch)
    twins = copy.deepcopy((edges, pos, batch))
    assert layer(x, *twins, geometry=geometry).equal(expected)
    assert layer(x, edges, pos, geometry=copy.deepcopy(geometry)).equal(expected)

    foreign = [SUBJECTS[name].make(WIDTH) for name in ("GSCConv", "SCRChebConv", "SCREigenConv")]
    foreign = [other for other in foreign if type(other) is not type(layer)]
    others = [other.geometry(pos, edges, batch) for other in foreign]
    others += [
        layer.geometry(pos.flip(0), edges, batch),
        layer.geometry(pos, None if given else untidy_graph(), batch),
        layer.geometry(pos, untidy_graph()[:, 1:], batch),
        layer.geometry(pos, edges),
        tuple(geometry),
    ]
    for other in others:
        with pytest.raises(ValueError, match="'geometry'"):
            layer(x, edges, pos, batch, geometry=other)
    for setting in layer.geometry_settings:
        changed = copy.deepcopy(layer)
        setattr(changed, setting, "another")
        with pytest.raises(ValueError, match=setting):
            changed(x, edges, pos, batch, geometry=geometry)
    with pytest.raises(ValueError, match="another 'pos'"):
        layer(x, edges, pos.mul_(2), batch, geometry=geometry)


def test_a_block_with_other_settings_builds_its_own_geometry():
    model, inputs = SUBJECTS["SM3DClassifier-C"].build(), SUBJECTS["SM3DClassifier-C"].inputs(40)
    block = model.encoder.blocks[1]
    block.gsc = nn.GSCConv(18, k=7, operator="lowpass")
    shared = model(*inputs)
    block.register_forward_pre_hook(lambda block, given: given[:2])
    assert model(*inputs).equal(shared)
    tokens, centres = torch.randn(2, 9, 18), torch.rand(2, 8, 3)
    with pytest.raises(ValueError, match="another 'centres'"):
        model.encoder.blocks[0](tokens, centres, block.geometry(centres + 1))
