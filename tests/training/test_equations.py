"""Losses, schedules and optimisers against their equations."""

import math
from collections import OrderedDict

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch_geometric.data import Data

from pyg_spectral.tasks import Classification, Pretraining
from pyg_spectral.tasks.classes import class_weights
from pyg_spectral.tasks.pretraining import chamfer_distance
from pyg_spectral.training.optimization import learning_rate, make_optimizer
from pyg_spectral.training.settings import Training


def test_chamfer_distance():
    a, b = torch.tensor([[0.0, 0, 0], [2, 0, 0]]), torch.tensor([[0.0, 1, 0], [2, 0, 0], [5, 0, 0]])
    assert chamfer_distance(a, b) == approx((1 + 0) / 2 + (1 + 0 + 9) / 3)
    pair = torch.stack([a, a]), torch.stack([b, b[[1, 1, 1]]])
    assert Pretraining().loss(pair, None) == approx((23 / 6 + 2) / 2)


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weights", [None, torch.tensor([1.0, 2, 5])])
def test_cross_entropy_is_the_mean_over_labelled_points(weights, smoothing):
    logits, labels = torch.randn(5, 3), torch.tensor([2, -1, 0, 1, 2])
    target = (1 - smoothing) * torch.eye(3)[labels] + smoothing / 3
    terms = -target * (logits.exp() / logits.exp().sum(1, keepdim=True)).log()
    expected = (terms * (1 if weights is None else weights))[labels >= 0].sum() / 4
    task = Classification().replace(weights=weights, smoothing=smoothing)
    torch.testing.assert_close(task.loss(logits, Data(y=labels)), expected)
    assert task.loss(logits, Data(y=torch.full((5,), -1))) == 0


def test_class_weights():
    counts = np.array([80, 10, 0])
    assert class_weights(counts, None) is None
    assert class_weights(counts, "cube_root").tolist() == approx([1, 2, 1])
    ratio = math.log(1.2 + 8 / 9) / math.log(1.2 + 1 / 9)
    assert class_weights(counts, "inverse_log").tolist() == approx([1, ratio, 1])


def test_schedules():
    cosine = Training(epochs=5, lr=1.1, min_lr=0.1, warmup=0.2)
    rates = [learning_rate(cosine, step, 2) for step in (0, 1, 2, 4, 6, 10)]
    assert rates == approx([0.1, 0.6, 1.1, 0.6 + 0.5**1.5, 0.6, 0.1])
    steps = Training(epochs=5, lr=1, min_lr=0, warmup=0.2, milestones=[2, 4])
    rates = [learning_rate(steps, step, 2) for step in range(10)]
    assert rates == approx([0, 0.5, 1, 1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01])


def sgd(weight, gradients, lr, decay):
    momentum = 0
    for g in gradients:
        momentum = 0.9 * momentum + g + decay * weight
        weight = weight - lr * momentum
    return weight


def adamw(weight, gradients, lr, decay):
    m = v = 0
    for t, g in enumerate(gradients, start=1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        update = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
        weight = (1 - lr * decay * (weight.dim() > 1)) * weight - lr * update
    return weight


def muon(weight, gradients, lr, decay):
    momentum = 0
    for g in gradients:
        momentum = 0.9 * momentum + 0.1 * g
        u, s, vh = torch.linalg.svd(0.9 * momentum + 0.1 * g, full_matrices=False)
        s = s / s.norm()
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        weight = (1 - lr * decay) * weight - lr * 0.2 * max(weight.shape) ** 0.5 * (u * s) @ vh
    return weight


@pytest.mark.parametrize("rule", [sgd, adamw, muon])
def test_optimisers(rule):
    sizes = {"thin": (3, 8), "tall": (8, 12), "wide": (12, 8), "head": (8, 9)}
    model = nn.Sequential(OrderedDict((name, nn.Linear(*size)) for name, size in sizes.items()))
    settings = Training(epochs=1, optimizer=rule.__name__, lr=0.1, weight_decay=0.3)
    optimizer, named = make_optimizer(model, settings), dict(model.named_parameters())
    start = {name: x.detach().double() for name, x in named.items()}
    gradients = {name: torch.randn(3, *x.shape) for name, x in named.items()}
    for step in range(3):
        for name, x in named.items():
            x.grad = gradients[name][step].clone()
        optimizer.step()
    for name, x in named.items():
        own = adamw if rule is muon and name not in ("tall.weight", "wide.weight") else rule
        expected = own(start[name], gradients[name].double(), 0.1, 0.3)
        torch.testing.assert_close(x.double(), expected, atol=2e-5, rtol=0)
