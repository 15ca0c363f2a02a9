"""The kernels that read and write bfloat16, against float64 on the same rounded inputs."""

import pytest
import torch
import torch.nn.functional as F
from clouds import BACKENDS, agree, batch_of, perturbed
from oracles import stepwise_scan

from pyg_spectral.ops import selective_scan
from pyg_spectral.ops.attention import displacement_attention
from pyg_spectral.ops.clouds import checked_clouds
from pyg_spectral.ops.conv import token_conv
from pyg_spectral.ops.norm import batch_norm_relu
from pyg_spectral.ops.segment import linear_max

ROUNDING = torch.finfo(torch.bfloat16).eps


def check(function, oracle, *shapes):
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    agree(function, oracle, inputs, torch.bfloat16, tolerance=2 * ROUNDING)


@pytest.mark.parametrize("width", [5, 16, 34])
def test_attention(width):
    sizes = [1, 97, 2, 33, 200]  # Odd and even ends of the blocks of queries and keys.
    clouds = checked_clouds(torch.zeros(333, 3), batch_of(sizes))[1].padding()

    def one_cloud(qkv, shift):
        query, key, value = qkv.unbind(1)
        weights = (torch.einsum("ihd,jhd->ijh", query, key) / width**0.5).softmax(dim=1)
        moved = torch.einsum("ijh,ijd->ihd", weights, shift[None] - shift[:, None])
        return torch.einsum("ijh,jhd->ihd", weights, value) + moved

    check(
        lambda qkv, shift: displacement_attention(qkv, shift, clouds),
        lambda qkv, shift: torch.cat([*map(one_cloud, qkv.split(sizes), shift.split(sizes))]),
        (333, 3, 2, width),
        (333, width),
    )


@pytest.mark.parametrize("width", [2, 7, 50])
def test_linear_max(width):
    sizes = [1, 35, 4]
    check(
        lambda x, weight: linear_max(x, weight, torch.tensor([0, 1, 36, 40])),
        lambda x, weight: torch.stack([rows.amax(0) for rows in (x @ weight.T).split(sizes)]),
        (40, width),
        (300, width),
    )


@BACKENDS
def test_linear_max_follows_autocast(backend):
    with backend(), torch.autocast("cpu", torch.bfloat16):
        out = linear_max(torch.randn(9, 4), torch.randn(3, 4), torch.tensor([0, 9]))
    assert out.dtype == torch.bfloat16


@pytest.mark.parametrize(("size", "taps"), [(1, 4), (3, 3)])
def test_token_conv(size, taps):
    def theirs(x, weight, bias):
        return F.silu(F.conv1d(F.pad(x.mT, (1, taps // 2)), weight, bias, groups=19)).mT

    shapes = (2, 9, 19 * size), (19 * size, size, taps), (19 * size,)
    check(lambda *given: token_conv(*given, True).flatten(2), theirs, *shapes)


def test_batch_norm():
    norm = perturbed(torch.nn.BatchNorm1d(19))
    weights = norm.weight.double(), norm.bias.double()
    check(
        lambda x: batch_norm_relu(x, norm, True),
        lambda x: F.batch_norm(x, None, None, *weights, training=True).relu(),
        (700, 19),
    )


def test_scan():
    def with_slow_decay(scan):
        return lambda u, delta, A, *rest: scan(u, delta, -A.abs() / 64, *rest, None, True)

    sequence, selection = (2, 19, 70), (2, 4, 70)
    shapes = sequence, sequence, (19, 4), selection, selection, (19,), sequence
    check(with_slow_decay(selective_scan), with_slow_decay(stepwise_scan), *shapes)
