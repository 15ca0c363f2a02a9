"""How time and memory grow with the input."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import ChebConv

from benchmarks.inputs import scan, terrain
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
from pyg_spectral import ops, spectral
from pyg_spectral.models import SM3DClassifier
from pyg_spectral.nn import GSCConv, SCRChebConv


def _cost(work: Callable[[], Any], device: str) -> tuple[float, float, float]:
    """Peak memory, time, and the system's share of the processor time, which is mostly paging."""
    memory, before = peak_megabytes(work, device), os.times()
    (time,), after = seconds(work, budget=0.5, least=1), os.times()
    user, system = after.user - before.user, after.system - before.system
    return memory, time, system / (user + system)


def tokens(device: str) -> None:
    table("SM3D-C inference, tokens", "Time", "A token", "In the system", "Memory", "A token")
    for count in 128, 512, 2048, 8192, 16384:
        model = SM3DClassifier(40, "C", num_patches=count).eval().to(device)
        forward = torch.no_grad()(partial(model, None, terrain(8 * count).to(device)))
        memory, time, system = _cost(forward, device)
        sizes = f"{memory:,.0f} MB", f"{1000 * memory / count:.0f} kB"
        row(f"{count:,}", ms(time), ms(time / count), f"{system:.0%}", *sizes)


def _step(layer: nn.Module, *inputs: Tensor) -> None:
    layer(*inputs).sum().backward()


def growth(layer: nn.Module, k: int | None, device: str) -> None:
    steps = []
    for points in 100_000, 1_000_000:
        pos = terrain(points).to(device)
        x = torch.randn(points, 32, device=device, requires_grad=True)
        steps.append(partial(_step, layer.to(device), x, k and ops.knn_graph(pos, k), pos))
    memory, (small, large) = peak_megabytes(steps[1], device), seconds(*steps, least=4)
    cells = ms(small), ms(large), f"{large / small:.1f}x", f"{memory:,.0f} MB"
    row(type(layer).__name__, f"given, k = {k}" if k else "its own", *cells)


def layers(device: str) -> None:
    table("Forward and backward, width 32", "Graph", "100,000", "1,000,000", "Ratio", "Memory")
    for kind in GSCConv, SCRChebConv:
        for k in 8, None:
            growth(kind(32), k, device)


@torch.no_grad()
def chebyshev(device: str) -> None:
    """ChebConv with identity weights gives the sum of the same three terms."""
    pos, x = terrain(200_000).to(device), torch.randn(200_000, 32, device=device)
    edge_index, ours = ops.knn_graph(pos, 16), SCRChebConv(32).to(device)
    geometry, theirs = (
        ours.geometry(pos, edge_index),
        ChebConv(32, 32, 3, "rw", bias=False).to(device),
    )
    for linear in theirs.lins:
        linear.weight.copy_(torch.eye(32))
    graph, weight = geometry.diffusion
    # ChebConv sums degrees over the first row.
    theirs.flow, reverse = "target_to_source", graph.edge_index().flip(0)
    other = partial(theirs, x - x.mean(dim=0), reverse, weight, lambda_max=2.0)
    low, mid, high = ours.bands(x, geometry)
    check_close(low + mid + high, other())
    race_table()
    race(
        "SCR-C's spectral path with its geometry, 200,000 points",
        lambda: ours.spectral_path(x, ours.geometry(pos, edge_index)),
        {"PyG ChebConv": other},
    )


def run(device: str) -> None:
    tokens(device)
    layers(device)
    chebyshev(device)
    name, pos = scan()
    table("Work", "Time")
    row(
        f"Three exact bands, {name}",
        ms(*seconds(partial(spectral.band_split, pos.to(device)), least=2)),
    )
