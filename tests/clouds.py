"""Inputs and comparisons that the tests of operators, spectra, layers and models share."""

import copy
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.testing import assert_close

from pyg_spectral import ops

BACKENDS = pytest.mark.parametrize(
    "backend", [nullcontext, ops.use_reference], ids=["kernel", "reference"]
)
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


def batch_of(sizes):
    return torch.repeat_interleave(torch.tensor(sizes))


def lattice(*sides):
    axes = torch.meshgrid(*(torch.arange(float(side)) for side in sides), indexing="ij")
    return torch.stack(axes, dim=-1).flatten(0, -2)


def ring(size):
    angle = torch.arange(size, dtype=torch.float64) * 2 * torch.pi / size
    return torch.stack([angle.cos(), angle.sin(), 0 * angle], dim=1)


def dyadic(*shape):
    """Coordinates of so few bits that their distances are exact, and often tie."""
    return torch.randint(64, shape) / 64


DEGENERATE = {
    "duplicates": lambda: torch.rand(12, 3).repeat(4, 1),
    "one place": lambda: torch.ones(20, 3),
    "lattice": lambda: lattice(4, 4, 4) / 4,
    "plane": lambda: lattice(7, 7, 1) / 8,
    "line": lambda: lattice(33, 1, 1) / 32,
    "ring": lambda: ring(32).float(),
    "islands": lambda: (torch.rand(4, 12, 3) / 8 + 50 * torch.rand(4, 1, 3)).flatten(0, 1),
    "three points": lambda: torch.rand(3, 3),
    "two points": lambda: torch.rand(2, 3),
    "one point": lambda: torch.rand(1, 3),
}


def shuffle_within(batch):
    """A permutation that keeps each cloud's rows in their place."""
    return (batch + torch.rand(len(batch), dtype=torch.float64)).argsort()


def untidy_graph():
    """Unsorted edges among 25 nodes: a hub, a directed component, loops, two isolated nodes."""
    links = torch.block_diag(torch.rand(15, 15) < 0.2, torch.rand(8, 8) < 0.4, torch.zeros(2, 2))
    links[1:15, 0] = links[15, 16:23] = links[3, 3] = links[23, 23] = 1
    links[:, 15] = 0
    edges = links.nonzero().T
    return edges[:, torch.randperm(edges.size(1))]


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def one_thread():
    """Keeps to the serial builds, so that only the tests of threads compile the others."""
    with threads(1):
        yield


@torch.no_grad()
def perturbed(module, scale=0.2):
    """Moves all weights and statistics off their start, where ones and zeros hide mistakes."""
    for parameter in module.parameters():
        parameter += scale * torch.randn_like(parameter)
    for name, buffer in module.named_buffers():
        if "running_" in name:
            buffer += scale * torch.rand_like(buffer)
    return module


def close(got, expected, tolerance=None, name="value"):
    """Compares on the scale of the largest value, as tightly as ``got``'s type allows."""
    tolerance = tolerance or (1e-9 if got.dtype == torch.float64 else 2e-4)
    scale = max(1.0, float(expected.detach().abs().max())) if expected.numel() else 1.0
    got, expected = got.detach().double(), expected.detach().double()
    assert_close(got, expected, rtol=0, atol=tolerance * scale, msg=lambda text: f"{name}: {text}")


def agree(function, oracle, inputs, dtype=torch.float64, module=None, tolerance=None):
    """Compares values and all gradients in ``dtype`` with the oracle's in float64.

    Both are called on the inputs, after a copy of the module if there is one.
    """
    results = []
    for call, precision in (function, dtype), (oracle, torch.float64):
        tensors = [x.detach().to(precision).requires_grad_() for x in inputs]
        leaves = {f"input {i}": x for i, x in enumerate(tensors)}
        if module is not None:
            tensors.insert(0, copy.deepcopy(module).to(precision))
            leaves |= dict(tensors[0].named_parameters())
        out = call(*tensors)
        assert out.dtype == precision
        probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
        grads = torch.autograd.grad((out * probe).sum(), [*leaves.values()], materialize_grads=True)
        results.append({"output": out, **dict(zip(leaves, grads, strict=True))})
    for name, got in results[0].items():
        close(got, results[1][name], tolerance, name)
