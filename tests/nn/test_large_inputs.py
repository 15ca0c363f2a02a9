"""The routes that large inputs take, at a small size."""

import sys

import pytest
import torch
from clouds import batch_of, close, perturbed, untidy_graph
from nn.layers import EACH_GRAPH, build, inputs
from torch.nn.utils import prune

from pyg_spectral import nn
from pyg_spectral.ops import memory

EACH = pytest.mark.parametrize("name", ["GSC", "SCR-C"])


@pytest.fixture
def in_blocks(monkeypatch):
    def start():
        monkeypatch.setattr(memory, "_LARGE_BYTES", 64)
        monkeypatch.setattr(memory, "_VALUES_IN_A_BLOCK", 80)

    return start


@EACH
@EACH_GRAPH
@pytest.mark.parametrize("learned", ["weights", "x", "pos"])
def test_blocks_change_nothing(name, given, learned, in_blocks):
    layer, (x, pos), edges = build(name), inputs(), untidy_graph() if given else None
    # Weights that are swapped in for the call alone must also serve its backward pass.
    weights = dict(perturbed(build(name)).requires_grad_(learned == "weights").named_parameters())
    leaves = {"weights": [*weights.values()], "x": [x], "pos": [pos]}[learned]

    def run():
        wanted = [leaf.requires_grad_() for leaf in leaves]
        out = torch.func.functional_call(layer, weights, (x, edges, pos, batch_of([15, 10])))
        return out, *torch.autograd.grad(out.sin().sum(), wanted)

    expected = run()
    in_blocks()
    found = run()
    assert "Blockwise" in found[0].grad_fn.name()
    for got, wanted in zip(found, expected, strict=True):
        close(got, wanted)


@EACH
def test_a_hook_still_sees_all_rows_at_once(name, in_blocks):
    layer, (x, pos), seen = build(name), inputs(), []
    layer.norm.register_forward_hook(lambda norm, given, out: seen.append(len(out)))
    in_blocks()
    layer(x, None, pos).sum().backward()
    assert seen == [25]


@EACH
def test_pruned_weights_still_learn(name, in_blocks):
    layer, (x, pos) = build(name), inputs()
    for own in [own for own, _ in layer.named_parameters(recurse=False)]:
        prune.identity(layer, own)

    def gradients():
        return torch.autograd.grad(layer(x, None, pos).sin().sum(), [*layer.parameters()])

    expected = gradients()
    in_blocks()
    for got, wanted in zip(gradients(), expected, strict=True):
        close(got, wanted)


def test_adding_to_runs_in_place(in_blocks):
    layer, pos = perturbed(nn.PatchEmbedding(6, 0, 5, 4, 3)).double(), torch.rand(30, 3).double()

    def run():
        tokens = layer(None, pos)[0]
        return tokens, *torch.autograd.grad(tokens.sin().sum(), [*layer.parameters()])

    expected = run()
    in_blocks()
    for got, wanted in zip(run(), expected, strict=True):
        close(got, wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="The pool is for Linux")
def test_the_pool_reuses_only_what_is_free_and_stays_bounded(in_blocks, monkeypatch):
    in_blocks()
    monkeypatch.setattr(memory, "pool", pool := memory.Pool())
    like = torch.ones(1)
    view = memory.zeros(like, 5000)[1:]
    address, other = view.data_ptr() - 4, memory.empty(like, 5000).fill_(1)
    assert other.data_ptr() != address and not view.any()
    del view
    assert memory.empty(like, 4500).data_ptr() == address
    for size in range(10_000, 100, -500):
        memory.empty(like, size)
        assert sum(pool.idle.values()) + sum(pool.busy.values()) <= 1.5 * pool.peak
    assert other.eq(1).all()


@pytest.mark.parametrize("copies", [[40], [2] * 20, [1, 1, 1, 2, 3, 3, 9, 20], [1] * 38 + [2]])
def test_merging_coincident_points_keeps_the_basis(copies, monkeypatch):
    layer = build("SCR-L").double()
    pos = torch.rand(len(copies), 3).double().repeat_interleave(torch.tensor(copies), dim=0)
    x = torch.randn(len(pos), layer.channels).double()
    expected = layer(x, None, pos)
    monkeypatch.setattr("pyg_spectral.nn.scr_eigen_conv._BATCHED_NODES", 0)
    close(layer(x, None, pos), expected, 1e-6)
