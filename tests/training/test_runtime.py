"""Accumulation, mixed precision, activation checkpointing and compilation."""

from functools import partial

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import Linear
from training import runs

import pyg_spectral
from pyg_spectral.tasks import Task
from pyg_spectral.training import fit, wrapping

KINDS = ["shapes", "parts", "pretraining", "actions", "limbs"]


@pytest.mark.parametrize(("chosen", "inside"), [("none", "tf32"), ("ieee", "ieee")])
def test_tf32_yields_to_the_callers_choice_and_leaves_no_trace(chosen, inside, request):
    products = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, products, "fp32_precision", products.fp32_precision))
    products.fp32_precision = chosen
    with wrapping.tf32_products():
        assert products.fp32_precision == inside
    assert (products.fp32_precision, torch.get_float32_matmul_precision()) == (chosen, "highest")


def test_accumulation_weighs_unequal_parts_by_their_size(tmp_path):
    """Each sample's loss is its label times the bias, so the step is known."""
    seen, model = [], Linear(1, 1)

    class Known(Task):
        def loss(self, output, batch):
            seen.append(batch.y)
            return batch.y.mean() * model.bias.sum()

        def measure(self, result, data):
            raise AssertionError

    samples = [Data(x=torch.ones(1, 1), y=torch.tensor([2.0**i])) for i in range(7)]
    expected = model.bias.detach() - 0.5 * 127 / 7
    settings = {"optimizer": "sgd", "lr": 0.5, "warmup": 0, "weight_decay": 0, "clip_norm": None}
    fit(model, samples, task=Known(), out=tmp_path, epochs=1, accumulate=3, **settings)
    assert [len(labels) for labels in seen] == [3, 2, 2]
    torch.testing.assert_close(model.bias, expected)


@pytest.mark.parametrize("task", KINDS)
def test_bfloat16_stays_near_float32(task, trained, tmp_path):
    runs.run(task, tmp_path, "train.precision=bfloat16", "data.test=false")
    half, full = (runs.history(folder)[0]["loss"] for folder in (tmp_path, trained(task)))
    assert half != full and half == pytest.approx(full, rel=0.1)
    assert all(x.dtype == torch.float32 for x in runs.parameters(tmp_path).values())


@pytest.mark.parametrize("task", KINDS)
def test_activation_checkpointing_changes_no_weight(task, trained, monkeypatch, tmp_path):
    whole, calls, checkpoint = trained(task), [], wrapping.checkpoint
    monkeypatch.setattr(
        wrapping, "checkpoint", lambda *a, **k: calls.append(1) or checkpoint(*a, **k)
    )
    runs.run(task, tmp_path, "runtime.activation_checkpointing=true", "data.test=false")
    assert len(calls) >= 4
    runs.assert_same_run(tmp_path, whole)


@pytest.mark.parametrize("task", ["shapes", "actions"])
def test_compiling_changes_no_weight(task, trained, monkeypatch, tmp_path):
    whole, graphs = trained(task), []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    runs.run(task, tmp_path, "runtime.compile=true", "data.test=false")
    assert graphs
    torch.testing.assert_close(runs.weights(tmp_path), runs.weights(whole), atol=1e-4, rtol=0)


def test_a_short_run_forgets_batch_norms_start(trained):
    """Patches are small, so their first features vary far less than the initial 1."""
    norm = pyg_spectral.load(trained("shapes")).model.encoder.patches.point_mlp[1]
    assert norm.num_batches_tracked < 10 and norm.running_var.max() < 0.2
