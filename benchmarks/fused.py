"""The layers' CPU kernels against torch's own operators, at the shapes of a model's step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.inputs import flat, surfaces, terrain
from benchmarks.measure import check_close, race, race_table
from pyg_spectral import nn, ops
from pyg_spectral.nn.point_mlp import BatchNorm, norm_relu
from pyg_spectral.nn.sequence_conv import convolve
from pyg_spectral.ops.attention import displacement_attention
from pyg_spectral.ops.clouds import Clouds
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.ops.graph import Neighborhoods, components, neighbor_sum
from pyg_spectral.ops.segment import linear_max, segment_max


def _compare(work: str, function: Callable[[Any], Tensor], x: Any) -> None:
    """Includes the backward pass where there is one."""
    upstream = torch.ones_like(function(x))

    def ours() -> Tensor:
        out = function(x)
        if out.requires_grad:
            out.backward(upstream)
            x.grad = None
        return out.detach()

    plain = ops.use_reference()(ours)
    check_close(ours(), plain())
    race(work, ours, {"torch": plain}, budget=0.3)


def neighbor_sums(pos: Tensor, edges: Tensor, width: int) -> None:
    graph, weight = Neighborhoods.of_edges(edges, len(pos)), torch.rand(edges.size(1))
    x = torch.randn(len(pos), width, requires_grad=True)
    _compare(f"Neighbour sum, {len(pos):,} x {width}", lambda x: neighbor_sum(x, graph, weight), x)


def run(device: str) -> None:
    race_table()
    values = partial(torch.randn, requires_grad=True)
    for rows, width in (32768, 128), (32768, 512), (16384, 96):
        norm = partial(norm_relu, BatchNorm(width))
        _compare(f"Batch norm with ReLU, {rows:,} x {width}", norm, values(rows, width))

    tokens, conv = values(8, 128, 768), torch.nn.Conv1d(768, 768, 4, groups=768)
    _compare(
        "Convolution along tokens", lambda x: convolve(conv, x, (1, 2), True).flatten(2), tokens
    )
    _compare("Spectral gate", nn.SpectralGate(), tokens)

    (pos, batch), gsc = flat(surfaces(8, 128)), nn.GSCConv(384)
    geometry = gsc.geometry(pos, None, batch)
    _compare("GSCConv", lambda x: gsc(x, None, pos, batch, geometry), values(1024, 384))
    edges = ops.knn_graph(pos, 32, batch)
    neighbor_sums(pos, edges, 768)
    neighbor_sums(ground := terrain(300_000), ops.knn_graph(ground, 8), 32)
    _compare("Sorting edges", lambda e: Neighborhoods.of_edges(e, 1024, "first").source, edges)
    _compare("Connected components", components, Neighborhoods.of_edges(edges, 1024))

    weights, ptr = values(384, 512), torch.arange(129) * 32
    _compare("Linear layer with maximum", lambda x: linear_max(x, weights, ptr), values(4096, 512))
    _compare("Maximum of each ball", lambda x: segment_max(x, ptr), values(4096, 512))

    shift, clouds = values(3072, 16), Clouds.equal(4, 768, pos.device).padding()
    attend = partial(displacement_attention, shift=shift, clouds=clouds)
    _compare("Attention, 4 x 768 tokens", attend, values(3072, 3, 8, 16))
    pos, batch = flat(surfaces(96, 2048))
    _compare("Canonical order", partial(ops.canonical_order, batch=batch), pos)
    table = torch.randint(2048, (9216, 32))
    _compare("Edges of a table", lambda table: Neighborhoods.of_table(table).source, table)
    for count, size in (48, 64), (96, 32):
        half = torch.randn(count, size, size, dtype=torch.float64)
        _compare(f"Eigenpairs, {count} of {size} x {size}", lambda m: eigh(m)[0], half + half.mT)
