"""Optimisers and learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from pyg_spectral.training.settings import Training

_MOMENTUM = 0.9
_SMALLEST_MUON_SIDE = 8


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Pushes a stack's singular values towards one, by Newton-Schulz steps in float32."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the groups marked ``muon``, and AdamW for the others.

    Updates are scaled to AdamW's size, so one rate serves both. torch's own Muon takes matrices
    only, one at a time and in bfloat16, which most CPUs emulate slowly.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"] if group.get("muon") else ():
                if weight.grad is not None:
                    state = self.state[weight]
                    state.setdefault("step", torch.zeros(()))
                    momentum = state.setdefault("momentum", torch.zeros_like(weight))
                    update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                    weight.grad = None  # AdamW then skips it.
                    wide = (
                        (weight, update) if len(weight) <= weight.size(1) else (weight.T, update.T)
                    )
                    by_shape[wide[0].shape].append(wide)
            for shape, pairs in by_shape.items():
                updates = _orthogonalize(torch.stack([update for _, update in pairs]))
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-0.2 * math.sqrt(shape[1]) * group["lr"])
        super().step()


def _linear_weights(modules: Iterable[nn.Module]) -> list[Tensor]:
    return [module.weight for module in modules if isinstance(module, nn.Linear | Linear)]


def make_optimizer(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    """AdamW and Muon decay weight matrices only; SGD decays all, as STS-Mixer's recipe does."""
    if settings.optimizer == "sgd":
        return torch.optim.SGD(
            model.parameters(), settings.lr, _MOMENTUM, weight_decay=settings.weight_decay
        )
    linear = _linear_weights(model.modules())
    head = getattr(model, "head", None)
    output = _linear_weights((head if isinstance(head, nn.Module) else model).modules())[-1:]
    hidden = {w for w in linear if min(w.shape) >= _SMALLEST_MUON_SIDE} - set(output)
    spared = model.no_weight_decay() if hasattr(model, "no_weight_decay") else ()  # type: ignore[operator]
    groups: list[dict[str, Any]] = [
        {"params": [], "muon": True},
        {"params": []},
        {"params": [], "weight_decay": 0.0},
    ]
    for name, parameter in model.named_parameters():
        decays = parameter.dim() > 1 and name.endswith("weight")
        kind = 2 if name in spared else 0 if parameter in hidden else 1 if decays else 2
        groups[kind]["params"].append(parameter)
    optimizer = Muon if settings.optimizer == "muon" else torch.optim.AdamW
    return optimizer(groups, settings.lr, weight_decay=settings.weight_decay, fused=True)


def learning_rate(settings: Training, step: int, steps_per_epoch: int) -> float:
    """A linear warm-up, then a cosine or, given milestones, a tenth at each."""
    total = settings.epochs * steps_per_epoch
    warmup = round(settings.warmup * total)
    if step < warmup:
        share = step / warmup
    elif settings.milestones is None:
        share = (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2
    else:
        return settings.lr * 0.1 ** sum(step >= m * steps_per_epoch for m in settings.milestones)
    return settings.min_lr + (settings.lr - settings.min_lr) * share
