"""What torch does to a module has the effect that it has on ``torch.nn.Linear``."""

import copy
import pickle

import pytest
import torch
from clouds import close
from contract.subjects import EVERYTHING, LAYERS, MODELS, SUBJECTS, WIDTH, each, first, kind
from torch.nn.utils import parametrize, prune

from pyg_spectral import models, nn, ops


def test_every_public_layer_and_model_is_listed():
    public = [getattr(package, name) for package in (nn, models) for name in package.__all__]
    assert {x for x in public if isinstance(x, type)} == {kind(name) for name in SUBJECTS}


def weighted(module):
    return {name: m for name, m in module.named_modules() if list(m.parameters(recurse=False))}


@EVERYTHING
def test_each_hook_fires_and_changes_nothing(subject):
    module, inputs = subject.build(), subject.inputs(40)
    expected, fired = first(module(*inputs)), []
    for name, child in weighted(module).items():
        if ".1." not in name.replace("mlp.1", ""):  # A second block is like the first.
            with torch.no_grad(), child.register_forward_hook(lambda m, *_: fired.append(m)):
                close(first(module(*inputs)), expected, name=name)
            assert child in fired, name


@EVERYTHING
def test_global_and_backward_hooks_fire(subject):
    module, inputs, forward, backward = subject.build(), subject.inputs(40), set(), set()
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda m, _: forward.add(m)):
        module(*inputs)
    assert set(weighted(module).values()) <= forward
    linear = {child for child in module.modules() if isinstance(child, torch.nn.Linear)}
    for child in linear:
        child.register_full_backward_hook(lambda m, *_: backward.add(m))
    inputs = [x.requires_grad_() if x is not None and x.dim() > 1 else x for x in inputs]
    first(module(*inputs)).sum().backward()
    assert backward == linear


@EVERYTHING
def test_pruned_weights_are_current(subject):
    module, inputs = subject.build(), subject.inputs(40)
    plain = copy.deepcopy(module)
    places = [name.rpartition(".")[::2] for name, _ in module.named_parameters()]
    for path, name in places:
        prune.random_unstructured(module.get_submodule(path), name, 0.2)
    with torch.no_grad():  # As an optimiser's step would.
        for path, name in places:
            child = module.get_submodule(path)
            moved = getattr(child, f"{name}_orig").mul_(0.9) * getattr(child, f"{name}_mask")
            getattr(plain.get_submodule(path), name).copy_(moved)
    close(first(module(*inputs)), first(plain(*inputs)))


@EVERYTHING
def test_parametrisations_apply(subject):
    module, inputs = subject.build(), subject.inputs(40)
    plain = copy.deepcopy(module)
    for name, value in plain.named_parameters():
        path, _, own = name.rpartition(".")
        parametrize.register_parametrization(module.get_submodule(path), own, torch.nn.Tanh())
        value.detach().tanh_()
    close(first(module(*inputs)), first(plain(*inputs)))


class LowRank(torch.nn.Module):
    """An adapter that shows nothing of the layer inside it."""

    def __init__(self, base):
        super().__init__()
        self.base, self.update = base, 0.1 * torch.randn(base.weight.shape)

    def forward(self, x):
        return self.base(x) + x @ self.update.T


@each(lambda name: name != "Linear")
def test_wrapped_linear_layers_equal_merged_ones(subject):
    module, inputs = subject.build(), subject.inputs(40)
    merged = copy.deepcopy(module)
    for name, child in weighted(merged).items():
        if type(child).__name__ == "Linear":
            module.set_submodule(name, adapter := LowRank(module.get_submodule(name)))
            child.weight.detach().add_(adapter.update)
    close(first(module(*inputs)), first(merged(*inputs)))


@EVERYTHING
def test_sync_batch_norm_changes_nothing(subject):
    module, inputs = subject.build(), subject.inputs(40)
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(module))
    assert list(converted.state_dict()) == list(module.state_dict())
    assert not any(isinstance(m, torch.nn.BatchNorm1d) for m in converted.modules())
    for training in False, True:
        results = []
        for each_one in converted, module:
            torch.manual_seed(1)
            results.append(first(each_one.train(training)(*inputs)))
        close(*results, 2e-3)


@EVERYTHING
def test_norms_can_be_replaced(subject):
    module, inputs = subject.build(), subject.inputs(40)
    bypassed = copy.deepcopy(module)
    for name, child in weighted(bypassed).items():
        if "Norm" in type(child).__name__:
            module.set_submodule(name, torch.nn.Identity())
            child.register_forward_hook(lambda _, given, out: given[0])
    close(first(module(*inputs)), first(bypassed(*inputs)))


@LAYERS
def test_layers_state_their_widths(subject):
    layer, inputs = subject.build(), subject.inputs(40)
    assert layer.in_channels == inputs[0].size(-1)
    assert layer.out_channels == first(layer(*inputs)).size(-1)


@each(lambda name: SUBJECTS[name].lazy)
@pytest.mark.parametrize("width", [WIDTH, 2 * WIDTH])
def test_a_lazy_width(subject, width):
    inputs = [
        x.repeat_interleave(width // WIDTH, -1) if x is not None and x.size(-1) % WIDTH == 0 else x
        for x in subject.inputs(40)
    ]
    known, lazy = subject.make(width).eval(), subject.make(-1).eval()
    lazy.reset_parameters() if hasattr(lazy, "reset_parameters") else None
    loaded, held = pickle.loads(pickle.dumps(copy.deepcopy(lazy))), list(lazy.parameters())
    loaded.load_state_dict(lazy.state_dict())
    with torch.inference_mode():
        lazy(*inputs)
    first(lazy(*inputs)).sum().backward()
    assert all(a is b for a, b in zip(held, lazy.parameters(), strict=True))
    assert repr(lazy) == repr(known)
    assert getattr(lazy, "out_channels", 0) == getattr(known, "out_channels", 0)
    for other in known, loaded:
        other.load_state_dict(lazy.state_dict())
        assert first(other(*inputs)).equal(first(lazy(*inputs)))


@pytest.mark.parametrize("name", ["P4DConv-MLP", "PatchEmbedding", "STSMixerSegmenter"])
def test_a_lazy_width_may_turn_out_to_be_zero(name):
    lazy, loaded, known = (SUBJECTS[name].make(width).eval() for width in (-1, -1, 0))
    inputs = None, *SUBJECTS[name].inputs(40)[1:]
    expected = first(lazy(*inputs))
    for other in known, loaded:
        other.load_state_dict(lazy.state_dict())
        assert first(other(*inputs)).equal(expected)


@EVERYTHING
def test_functional_gradients(subject):
    module, (x, *rest) = subject.build(), subject.inputs(40)
    weights = dict(module.named_parameters())

    def loss(weights, x):
        return first(torch.func.functional_call(module, weights, (x, *rest))).sin().sum()

    leaves = [*weights.values(), x.requires_grad_()]
    expected = torch.autograd.grad(loss(weights, x), leaves, materialize_grads=True)
    detached = {name: value.detach() for name, value in weights.items()}
    by_weight, by_x = torch.func.grad(loss, (0, 1))(detached, x.detach())
    for name, got, wanted in zip(
        [*weights, "x"], [*by_weight.values(), by_x], expected, strict=True
    ):
        close(got, wanted, 1e-3, name)


@pytest.mark.parametrize("name", ["GSCConv", "SCREigenConv", "STSMixerClassifier"])
def test_functional_gradients_reach_the_coordinates(name):
    module, inputs = SUBJECTS[name].build(), SUBJECTS[name].inputs(40)
    at = 2 if inputs[1] is None else 1

    def loss(pos):
        return module(*inputs[:at], pos, *inputs[at + 1 :]).sin().sum()

    pos = inputs[at].clone().requires_grad_()
    close(torch.func.grad(loss)(inputs[at]), *torch.autograd.grad(loss(pos), pos), 1e-3)


@EVERYTHING
def test_export_is_right_or_refused(subject):
    module, example, other = subject.build(), subject.inputs(40), subject.inputs(40)
    if not subject.exports:
        with pytest.raises(RuntimeError, match="export cannot capture"):
            torch.export.export(module, example)
        return
    program = torch.export.export(module, example).module()
    # The program must not have kept the example's clouds either.
    other = [batch_of_three(x) if x is not None and x.dim() == 1 else x for x in other]
    close(first(program(*other)), first(module(*other)))


def batch_of_three(batch):
    return torch.arange(len(batch)) ** 2 * 3 // len(batch) ** 2


@EVERYTHING
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
def test_a_trace_is_right_or_refused(subject):
    module, example, other = subject.build(), subject.inputs(40), subject.inputs(60)
    module.requires_grad_(False)

    def call(*tensors):
        given = iter(tensors)
        return first(module(*(x if x is None else next(given) for x in example)))

    try:
        traced = torch.jit.trace(call, [x for x in example if x is not None], check_trace=False)
    except RuntimeError as error:
        assert "would freeze the sizes" in str(error)
    else:
        close(traced(*(x for x in other if x is not None)), first(module(*other)))


@MODELS
def test_timms_contract(subject):
    model, inputs = subject.build(), subject.inputs(40)
    features = model.forward_features(*inputs)
    assert first(features).size(-1) == model.num_features
    assert first(model.forward_head(features)).equal(first(model(*inputs)))
    hidden = first(model.forward_head(features, pre_logits=True))
    model.reset_classifier(0)
    assert model.num_classes == 0 and first(model(*inputs)).equal(hidden)
    model.double().reset_classifier(11)
    assert model.num_classes == model.get_classifier().out_features == 11
    assert model.get_classifier().weight.dtype == torch.float64
    assert first(model.float()(*inputs)).shape == (*hidden.shape[:-1], 11)
    matrices = {
        f"{name}.weight"
        for name, child in weighted(model).items()
        if type(child).__name__ in ("Linear", "Conv1d")
    }
    assert model.no_weight_decay() == dict(model.named_parameters()).keys() - matrices


def test_second_derivatives_say_where_to_get_them():
    layer, (x, *rest) = SUBJECTS["GSCConv"].build(), SUBJECTS["GSCConv"].inputs(40)

    def curvature():
        (slope,) = torch.autograd.grad(layer(x, *rest).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    x.requires_grad_()
    with pytest.raises(RuntimeError, match="use_reference"):
        curvature()
    slope = torch.func.grad(lambda x: layer(x, *rest).sin().sum())
    with ops.use_reference():
        expected = curvature()
    close(torch.func.grad(lambda x: slope(x).square().sum())(x.detach()), expected)
