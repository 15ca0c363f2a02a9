"""The Triton kernels against plain PyTorch on the same GPU, and training steps by precision."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.inputs import flat, sequences, surfaces
from benchmarks.measure import (
    check_close,
    ms,
    peak_megabytes,
    race,
    race_table,
    row,
    seconds,
    table,
)
from benchmarks.models import step
from pyg_spectral import ops
from pyg_spectral.models import SM3DClassifier, STSMixerClassifier

# The precision of float32 matrix products, and whether autocast is on.
PRECISIONS = {"float32": ("highest", False), "TF32": ("high", False), "bfloat16": ("highest", True)}


def _against_reference(work: str, ours: Callable[[], Tensor], **peers: Callable[[], Any]) -> None:
    reference = ops.use_reference()(ours)
    found = ours()
    check_close(found, reference(), 1e-3 if found.is_floating_point() else 0)
    race(work, ours, {"reference": reference, **peers}, budget=0.3)


def _scan(batch: int, channels: int, length: int, device: str) -> None:
    inputs = sequences(batch, channels, length, device)
    upstream = torch.randn_like(inputs[0])
    _against_reference(
        f"Scan with backward, {batch} x {channels} x {length:,}",
        lambda: torch.autograd.grad(ops.selective_scan(*inputs), inputs, upstream)[0],
    )


def _geometry(clouds: int, points: int, samples: int, device: str) -> None:
    dense = surfaces(clouds, points).to(device)
    (pos, batch), size = flat(dense), f"{clouds} x {points:,}"
    sample = partial(ops.fps, pos, batch, num_samples=samples, random_start=False)
    _against_reference(f"FPS, {size} to {samples:,}", sample)
    centres = pos[sample()].view(clouds, samples, 3)
    queries, owners = flat(centres)
    _against_reference(
        f"kNN, k = 32, {samples:,} queries in each of {size}",
        partial(ops.knn, pos, queries, 32, batch, owners),
        topk=lambda: torch.cdist(centres, dense).topk(32, largest=False),
    )
    _against_reference(
        "Radius, up to 32, the same queries", partial(ops.radius, pos, queries, 0.1, batch, owners)
    )


def kernels(device: str) -> None:
    race_table()
    _scan(32, 768, 129, device)
    _scan(1, 768, 1024, device)
    _geometry(32, 1024, 128, device)
    _geometry(288, 2048, 64, device)
    _geometry(8, 16_384, 2048, device)
    _geometry(1, 100_000, 2048, device)


def paper_batches(device: str) -> dict[str, tuple[nn.Module, tuple]]:
    """Each classifier with its inputs, at its paper's training size."""
    clouds = None, *flat(surfaces(32, 1024).to(device))
    pos, frame = flat(surfaces(24 * 24, 2048).to(device))
    videos = None, pos, frame % 24, frame // 24
    return {
        "SM3D-L, 32 x 1,024": (SM3DClassifier(40, "L").to(device), clouds),
        "SM3D-C, 32 x 1,024": (SM3DClassifier(40, "C").to(device), clouds),
        "STS-Mixer, 24 x 24 x 2,048": (STSMixerClassifier(20).to(device), videos),
    }


def step_in(precision: str, model: nn.Module, inputs: tuple) -> None:
    products, autocast = PRECISIONS[precision]
    torch.set_float32_matmul_precision(products)
    step(model, partial(torch.autocast("cuda", torch.bfloat16, autocast)(model.__call__), *inputs))
    torch.set_float32_matmul_precision("highest")


def precisions(device: str) -> None:
    table("Forward and backward", *PRECISIONS)
    for name, (model, inputs) in paper_batches(device).items():
        steps = [partial(step_in, precision, model, inputs) for precision in PRECISIONS]
        costs = zip(seconds(*steps), (peak_megabytes(s, device) for s in steps), strict=True)
        row(name, *(f"{ms(time)}, {memory / 1000:.1f} GB" for time, memory in costs))
