"""The models against their equations in plain PyTorch."""

from collections.abc import Callable
from functools import partial
from operator import call

import torch
from oracles import sm3d_classifier, sts_classifier
from torch import Tensor, nn

from benchmarks.flops import gigaflop
from benchmarks.inputs import flat, surfaces
from benchmarks.measure import (
    check_close,
    peak_megabytes,
    plainly,
    race,
    race_table,
    row,
    seconds,
    table,
)
from pyg_spectral import ops
from pyg_spectral.models import SM3DClassifier, STSMixerClassifier
from pyg_spectral.nn import Linear

Forward = Callable[[], Tensor]


def both_forms(model: nn.Module, shape: tuple[int, ...], device: str) -> tuple[Forward, Forward]:
    """Our call and the plain one, on clouds ``[B, N]`` or videos ``[B, T, N]``."""
    pos, frame = flat(surfaces(torch.Size(shape[:-1]).numel(), shape[-1]).to(device))
    pos = pos[ops.canonical_order(pos, frame)]
    model.to(device)
    if len(shape) == 2:
        forms = (
            partial(model, None, pos, frame),
            plainly(sm3d_classifier, model, pos.view(*shape, 3)),
        )
    else:
        ours = partial(model, None, pos, frame % shape[1], frame // shape[1])
        forms = ours, plainly(sts_classifier, model, pos.view(*shape, 3))
    with torch.no_grad():
        model.eval()
        check_close(forms[0](), forms[1](), 0.02)
    return forms


def step(model: nn.Module, forward: Forward) -> None:
    model.train()
    forward().float().logsumexp(dim=1).mean().backward()
    model.zero_grad()


def race_bfloat16(work: str, run: Callable[[Forward], object], ours: Forward, device: str) -> None:
    halved = torch.autocast(device, torch.bfloat16)(ours)
    race(f"{work}, bfloat16", partial(run, halved), {"float32": partial(run, ours)})


def paper_size(
    name: str, model: nn.Module, shape: tuple[int, ...], batch: int, device: str
) -> float:
    for size in 1, batch:
        ours, plain = both_forms(model, (size, *shape), device)
        with torch.no_grad():
            time = race(f"{name}, inference, batch {size}", ours, {"plain PyTorch": plain})
    rate = gigaflop(ours) / time
    race_bfloat16(f"{name}, inference, batch {batch}", torch.no_grad()(call), ours, device)
    race_bfloat16(f"{name}, training step, batch {batch}", partial(step, model), ours, device)
    steps = partial(step, model, ours), partial(step, model, plain)
    race(f"{name}, training step, batch {batch}", steps[0], {"plain PyTorch": steps[1]})
    own, other = (peak_megabytes(function, device) for function in steps)
    cells = f"{own:,.0f} MB", f"{other:,.0f} MB", f"{other / own:.1f}x"
    row(f"{name}, training memory, batch {batch}", "plain PyTorch", *cells)
    return rate


def run(device: str) -> None:
    race_table()
    rates = {"STS-Mixer": paper_size("STS-Mixer", STSMixerClassifier(20), (24, 2048), 4, device)}
    for variant in "LC":
        name = f"SM3D-{variant}"
        rates[name] = paper_size(name, SM3DClassifier(40, variant), (1024,), 8, device)

    x, layer = torch.randn(2048, 2048, device=device), Linear(2048, 2048, device=device)
    with torch.no_grad():
        limits = [2 * 2048**3 / 1e9 / time for time in seconds(lambda: x @ x, lambda: layer(x))]
    table(
        "Inference", "GFLOP/s", f"Of torch.mm's {limits[0]:.0f}", f"Of the best, {max(limits):.0f}"
    )
    for name, rate in rates.items():
        row(name, f"{rate:.0f}", f"{rate / limits[0]:.0%}", f"{rate / max(limits):.0%}")
