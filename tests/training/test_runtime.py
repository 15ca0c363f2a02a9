"""Accumulation, mixed precision, activation checkpointing and compilation."""

from functools import partial

import pytest
import torch
from training import runs

import pyg_spectral
from pyg_spectral.training import loop

KINDS = ["shapes", "parts", "pretraining", "actions", "limbs"]


def test_accumulation_weighs_unequal_parts_by_their_size(monkeypatch, tmp_path):
    """Each sample's loss is its label times the output biases, so the step is known."""
    seen, build, models = [], loop.build_model, []

    def loss(output, labels, *_):
        seen.append(labels)
        return labels.float().mean() * models[0].head[-1].bias.sum()

    monkeypatch.setattr(loop, "build_model", lambda kind: models.append(build(kind)) or models[0])
    monkeypatch.setattr(loop, "task_loss", loss)
    settings = "epochs=1 steps_per_epoch=1 batch_size=7 accumulate=3 optimizer=sgd lr=0.5 warmup=0"
    settings += " weight_decay=0 clip_norm=none"
    runs.run("actions", tmp_path, *(f"train.{s}" for s in settings.split()), "data.test=false")
    assert [len(labels) for labels in seen] == [3, 2, 2]
    torch.manual_seed(0)
    start = build(loop.run_folder.read_card(tmp_path).model).head[-1].bias
    expected = start - 0.5 * torch.cat(seen).float().mean()
    torch.testing.assert_close(models[0].head[-1].bias, expected)


@pytest.mark.parametrize("task", KINDS)
def test_bfloat16_stays_near_float32(task, trained, tmp_path):
    runs.run(task, tmp_path, "train.precision=bfloat16", "data.test=false")
    half, full = (runs.history(folder)[0]["loss"] for folder in (tmp_path, trained(task)))
    assert half != full and half == pytest.approx(full, rel=0.1)
    assert all(x.dtype == torch.float32 for x in runs.parameters(tmp_path).values())


@pytest.mark.parametrize("task", KINDS)
def test_activation_checkpointing_changes_no_weight(task, trained, monkeypatch, tmp_path):
    whole, calls, checkpoint = trained(task), [], loop.checkpoint
    monkeypatch.setattr(loop, "checkpoint", lambda *a, **k: calls.append(1) or checkpoint(*a, **k))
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
