"""Runs the public operators through Triton and through the reference, in a worker process."""

import sys
from unittest import mock

import torch
from torch._library.custom_ops import OPDEFS

from pyg_spectral import ops
from pyg_spectral.ops import backends

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def route_to_triton():
    """Sends CPU tensors down the CUDA route, and fills unwritten memory with NaN."""
    sys.modules["mamba_ssm"] = None
    torch.use_deterministic_algorithms(True, warn_only=True)
    backends._is_cuda = lambda device: True
    for name, op in OPDEFS.items():
        if name.startswith("pyg_spectral::") and "cuda" in op._backend_fns:
            op.register_kernel("cpu", op._backend_fns["cuda"])


def _both(function, *args, **kwargs):
    """The kernel's result, then the reference's on the CPU."""

    def moved(x):
        return x.to(DEVICE) if isinstance(x, torch.Tensor) else x

    with mock.patch.object(backends, "gpu_module", wraps=backends.gpu_module) as loaded:
        found = function(*map(moved, args), **{name: moved(x) for name, x in kwargs.items()})
    assert {call.args[0] for call in loaded.call_args_list} & {"scan", "sampling", "neighbors"}
    with ops.use_reference():
        return found, function(*args, **kwargs)


def scan_inputs(batch, channels, length, state, groups=1, dtype=torch.float32, full=True):
    torch.manual_seed(0)
    u, delta, z = torch.randn(3, batch, length, channels).mT.to(dtype)
    B, C = torch.randn(2, batch, groups, state, length).to(dtype)
    A, (D, bias) = -4 * torch.rand(channels, state), torch.randn(2, channels)
    # The biases reach both tails of softplus.
    bias[:2] = torch.tensor([-15.0, 25.0])[:channels]
    return [u, delta, A, B, C, D, z, bias] if full else [u, delta.abs(), A, B, C]


def scan_with_gradients(*inputs, scan=ops.selective_scan):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = scan(*inputs, delta_softplus=len(inputs) > 5)
    weights = torch.arange(y.numel()).sin().view(y.shape).to(y)
    return [y.detach(), *torch.autograd.grad(y, inputs, weights)]


def assert_all_close(found, expected, tolerance):
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        scale = float(b.abs().max())
        torch.testing.assert_close(
            a.cpu(), b, rtol=0, atol=tolerance * scale, msg=lambda text, i=i: f"Result {i}: {text}"
        )


def scan(*shape, **settings):
    inputs = scan_inputs(*shape, **settings)
    tolerance = max(2e-5, 2 * torch.finfo(inputs[0].dtype).eps)
    assert_all_close(*_both(scan_with_gradients, *inputs), tolerance)


def scan_compiled():
    inputs = scan_inputs(1, 3, 4, 2)
    backends._try_out.cache_clear()
    compiled = torch.compile(ops.selective_scan, fullgraph=True, backend="aot_eager")
    found = scan_with_gradients(*(x.to(DEVICE) for x in inputs), scan=compiled)
    with ops.use_reference():
        assert_all_close(found, scan_with_gradients(*inputs), 2e-5)


def scan_beyond_half_precision():
    """The state passes float16's largest value, though the output does not."""
    u, one = torch.full((1, 1, 4), 300.0).half(), torch.ones(1, 1, 4).half()
    found, expected = _both(ops.selective_scan, u, u, -torch.ones(1, 1) / 1e4, one, one / 1024)
    assert expected.isfinite().all()
    torch.testing.assert_close(found.cpu(), expected)


def _clouds(kind, sizes, dims):
    shape = sum(sizes), dims
    pos = {
        "random": torch.randn(shape),
        # Tenths are inexact, so these near-ties also depend on how each product is rounded.
        "lattice": torch.randint(5, shape) * 0.1,
        "duplicates": torch.randn(3, dims)[torch.randint(3, shape[:1])],
        "distant": torch.randint(9, shape) * 1e5 + 4.5e6,
    }[kind]
    return pos, torch.repeat_interleave(torch.tensor(sizes))


def _assert_same(function, *args, **kwargs):
    found, expected = _both(function, *args, **kwargs)
    assert expected.numel() > 0
    torch.testing.assert_close(found.cpu(), expected)


def fps(kind, sizes, dims, samples):
    torch.manual_seed(0)
    pos, batch = _clouds(kind, sizes, dims)
    _assert_same(ops.fps, pos, batch, 1, False, len(sizes), samples)


def search(kind, sizes, dims, k, radius=None, queries=2):
    torch.manual_seed(0)
    x, batch_x = _clouds(kind, sizes, dims)
    batch_y = torch.arange(len(sizes)).repeat_interleave(queries)
    y = x[torch.randint(len(x), batch_y.shape)]
    if radius is None:
        _assert_same(ops.knn, x, y, k, batch_x, batch_y)
    else:
        _assert_same(ops.radius, x, y, radius, batch_x, batch_y, k)


def large_clouds(largest, queries):
    """Compares FPS and both searches, under lowered limits, and counts those left to the host."""
    from pyg_spectral.ops.gpu import neighbors, runtime, sampling

    on_host, sizes = mock.Mock(wraps=runtime.on_host), [3, 0, largest, 40]
    with (
        mock.patch.multiple(sampling, _LARGEST_CLOUD=100, on_host=on_host),
        mock.patch.multiple(neighbors, _PAIRS_PER_POINT=2, on_host=on_host),
    ):
        fps("lattice", sizes, 3, 5)
        search("lattice", sizes, 3, 4, queries=queries)
        search("lattice", sizes, 3, 4, 0.1, queries=queries)
    return on_host.call_count


def graphs():
    torch.manual_seed(0)
    pos, batch = _clouds("lattice", [7, 0, 1, 4], 2)
    _assert_same(ops.knn_graph, pos, 2, batch)
    _assert_same(ops.radius_graph, pos, 0.2, batch, max_num_neighbors=3)
