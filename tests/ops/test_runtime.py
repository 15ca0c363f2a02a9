"""Threads, forks, the cache of compiled kernels, and registration with torch."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from clouds import agree, batch_of, close, threads
from models.small import build
from oracles import common
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import pyg_spectral
from pyg_spectral import nn, ops
from pyg_spectral.ops.cpu.runtime import Kernel
from pyg_spectral.ops.dispatch import has_kernel


def sample(pos):
    return ops.fps(pos, batch_of([len(pos) // 4] * 4), random_start=False)


def gradients(out, *leaves):
    return [out, *torch.autograd.grad(out, leaves, torch.randn_like(out))]


def through(layer, x, *rest):
    return gradients(layer(x.requires_grad_(), *rest), x, *layer.parameters())


def on_clouds(layer):
    return through(layer, torch.randn(1200, 96), None, torch.rand(1200, 3), batch_of([60] * 20))


def scan(dtype):
    u, delta, B, C = torch.rand(4, 3, 150, 40, dtype=dtype)
    given = [x.requires_grad_() for x in (u, delta, -u[0, :, :9], B[:, :9], C[:, :9])]
    return gradients(ops.selective_scan(*given), *given)


WORK = {
    "fps": lambda: [sample(torch.rand(4000, 3))],
    "large fps": lambda: [sample(torch.rand(24_400, 3))],
    "knn": lambda: [ops.knn_graph(torch.rand(9000, 3), 5, batch_of([4000, 5000]))],
    "radius": lambda: [ops.radius_graph(torch.rand(900, 3), 0.2)],
    "order": lambda: [ops.canonical_order(torch.rand(60_000, 3), batch_of([20_000] * 3))],
    "scan": lambda: scan(torch.float32),
    "scan in float64": lambda: scan(torch.float64),
    "GSC": lambda: on_clouds(nn.GSCConv(96)),
    "SCR-C": lambda: on_clouds(nn.SCRChebConv(96)),
    "SCR-L": lambda: on_clouds(nn.SCREigenConv(96, spatial="sequence")),
    "attention": lambda: on_clouds(nn.STAttentionConv(96)),
    "batch norm": lambda: through(nn.PointMLP([40, 70]), torch.randn(5000, 40)),
    "P4D": lambda: on_clouds(nn.P4DConv(96, 40)),
}


@pytest.mark.parametrize("name", WORK)
def test_threads_give_the_serial_result(name):
    results = []
    for count in 1, 2:
        torch.manual_seed(0)
        with threads(count):
            results.append(WORK[name]())
            assert torch.get_num_threads() == count
    for serial, threaded in zip(*results, strict=True):
        close(threaded, serial, 2e-5 if serial.is_floating_point() else 1e-12)


def test_python_threads_may_call_at_once():
    pos = torch.rand(4000, 3)
    expected = sample(pos)
    with threads(2), ThreadPoolExecutor(3) as pool:
        assert all(got.equal(expected) for got in pool.map(sample, [pos] * 9))


def claim_two_threads(worker):
    # Really starting them would hang in torch's own operators.
    torch.get_num_threads = lambda: 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start", [None, claim_two_threads])
def test_forked_workers_after_the_parent_used_threads(start):
    pos = torch.rand(4000, 3)
    sample(pos)
    with threads(2):
        expected = sample(pos)
        settings = {"multiprocessing_context": "fork", "worker_init_fn": start, "timeout": 120}
        loader = DataLoader([pos] * 2, None, num_workers=1, collate_fn=sample, **settings)
        assert [got.equal(expected) for got in loader] == [True, True]


def test_no_two_builds_share_a_cache_entry():
    kernels = [found for found in gc.get_objects() if type(found) is Kernel]
    builds = [build for kernel in kernels for build in (kernel.serial, kernel.parallel)]
    assert len({build._cache._cache_file._index_path for build in builds}) == len(builds) > 20


def test_no_writable_cache_and_the_first_start_of_threads(tmp_path):
    source, ignore = Path(pyg_spectral.__file__).parent, shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(source, tmp_path / "pyg_spectral", ignore=ignore)
    # A file in a folder's place stops even the superuser.
    blocked = package / "ops" / "cpu" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    script = (
        "import torch; from pyg_spectral import ops; torch.set_num_threads(2);"
        "pos, batch = torch.arange(2000.0), torch.arange(2000) // 1000;"
        "print(ops.fps(pos, batch, random_start=False)[:3].tolist(), torch.get_num_threads());"
        "print(ops.__file__)"
    )
    env = {**os.environ, **homes, "NUMBA_NUM_THREADS": "3", "PYTHONPATH": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    expected = ["[0, 999, 499] 2", str(package / "ops" / "__init__.py")]
    assert run.stdout.splitlines() == expected, run.stderr
    assert not list(tmp_path.rglob("*.nbi"))


class Calls(TorchDispatchMode):
    """Notes one call of each of the package's operators."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pyg_spectral":
            self.seen[op] = [x.detach() if isinstance(x, torch.Tensor) else x for x in args]
        return op(*args, **(kwargs or {}))


def test_registered_operators_declare_their_results():
    with Calls() as calls:
        for variant in "LC":
            model = build(f"classifier-{variant}")
            model(None, torch.rand(70, 3), batch_of([30, 40])).sum().backward()
        video = torch.rand(70, 3), batch_of([30, 40])
        build("sts-classifier")(None, *video).sum().backward()
        build("scan-segmenter")(None, *video[:1]).sum().backward()
    assert len(calls.seen) >= 12
    for op, args in calls.seen.items():
        torch.library.opcheck(op, tuple(args), test_utils=("test_schema", "test_faketensor"))


def test_use_reference_runs_no_kernel_and_ends_with_its_block():
    model, pos = build("classifier-L").eval(), torch.rand(30, 3)
    with Calls() as calls, pytest.raises(KeyError), ops.use_reference():
        model(None, pos).sum().backward()
        raise KeyError
    assert not calls.seen
    with Calls() as calls:
        ops.knn_graph(pos, 3)
    assert calls.seen


def test_the_reference_is_chosen_thread_by_thread():
    x = torch.ones(1)
    with ops.use_reference(), ThreadPoolExecutor(1) as other:
        assert not has_kernel(x) and other.submit(has_kernel, x).result()


def test_products_work_without_torchs_private_operator(monkeypatch):
    def absent(*arguments):
        raise AttributeError("'mkldnn' object has no attribute '_linear_pointwise'")

    monkeypatch.setattr(
        "pyg_spectral.ops.linear._ONEDNN_IS_FASTER", torch.backends.mkldnn.is_available()
    )
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", absent, raising=False)
    layer, x = nn.Linear(64, 80), torch.randn(3, 100, 64)
    agree(lambda layer, x: layer(x), common.linear, [x], torch.float32, layer)


@pytest.mark.parametrize("given", [torch.float32, torch.bfloat16])
def test_autocast_without_native_bfloat16_keeps_its_types(monkeypatch, given):
    monkeypatch.setattr("pyg_spectral.ops.linear._BFLOAT16_IS_SLOW", True)
    layer, x = nn.Linear(9, 5), torch.randn(7, 9).to(given).requires_grad_()
    with torch.autocast("cpu"):
        outs = layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias)
    ours, theirs = (
        [out, *torch.autograd.grad(out.sum(), [x, *layer.parameters()])] for out in outs
    )
    torch.testing.assert_close(ours, theirs, atol=0.03, rtol=0.03)
