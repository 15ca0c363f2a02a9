import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from gpu.comparisons import assert_all_close, scan_inputs, scan_with_gradients
from torch._library.custom_ops import OPDEFS

from pyg_spectral import ops
from pyg_spectral.notices import PygSpectralWarning
from pyg_spectral.ops import backends
from pyg_spectral.ops.backends import choose_geometry, choose_scan, describe_backends

CPU = torch.device("cpu")
# Enforces the real kernel's demands, and leaves the arithmetic to the reference.
WORKING = """
import torch
from pyg_spectral import ops

calls = []

def selective_scan_fn(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    assert all(x is None or (x.dtype == u.dtype and x.is_contiguous()) for x in (delta, B, C, z))
    assert all(x is None or x.dtype == torch.float32 for x in (A, D, delta_bias))
    assert B.dim() == 4 and B.shape == C.shape
    calls.append(u.dtype)
    with ops.use_reference():
        return ops.selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)
"""
BROKEN = {
    "import": "raise ImportError('undefined symbol: _ZN3c10')",
    "extension": "import selective_scan_cuda_that_is_absent",
    "call": "def selective_scan_fn(*args): raise RuntimeError('no kernel image is available')",
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Treats the CPU as a CUDA device with a stand-in for Triton and no mamba-ssm."""

    def install_mamba(source):
        folder = tmp_path / "mamba_ssm" / "ops"
        folder.mkdir(parents=True)
        (folder.parent / "__init__.py").touch()
        (folder / "selective_scan_interface.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        finder.find_spec = lambda *args: None

    def hide_mamba(name, *args):
        if name == "mamba_ssm":
            raise ModuleNotFoundError(name=name)

    def forget():
        backends._try_out.cache_clear()
        for name in [name for name in sys.modules if name.startswith(own)]:
            del sys.modules[name]

    own, runtime = ("mamba_ssm", "pyg_spectral.ops.gpu.mamba"), mock.Mock()
    finder = SimpleNamespace(find_spec=hide_mamba)
    before = {name: module for name, module in sys.modules.items() if name.startswith(own)}
    forget()
    monkeypatch.setattr(sys, "meta_path", [finder, *sys.meta_path])
    monkeypatch.setitem(sys.modules, "pyg_spectral.ops.gpu.runtime", runtime)
    monkeypatch.setattr(backends, "_is_cuda", lambda device: device.type == "cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("error", PygSpectralWarning)
        yield SimpleNamespace(install_mamba=install_mamba, triton=runtime)
    forget()
    sys.modules.update(before)


def test_without_mamba_the_scan_uses_triton_in_silence(machine):
    assert choose_scan(CPU) == ("triton", "mamba_ssm is not installed")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_working_mamba_runs_the_scan(machine, dtype):
    machine.install_mamba(WORKING)
    inputs = scan_inputs(2, 6, 5, 3, groups=2, dtype=dtype)
    found = scan_with_gradients(*inputs)
    calls = sys.modules["mamba_ssm.ops.selective_scan_interface"].calls
    assert calls[1:] == [torch.float32 if dtype == torch.float16 else dtype]
    with ops.use_reference():
        assert_all_close(found, scan_with_gradients(*inputs), 1e-5)


def test_mamba_is_passed_over_where_it_does_not_suit(machine, monkeypatch):
    machine.install_mamba(WORKING)
    assert choose_scan(CPU, state=256).backend == "mamba-ssm"
    assert choose_scan(CPU, state=257).backend == "reference"
    assert choose_scan(CPU, torch.float64).backend == "reference"
    assert choose_scan(CPU, values=2**31).backend == "triton"
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert choose_scan(CPU).backend == "triton"


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_mamba_warns_once(machine, fault):
    machine.install_mamba(BROKEN[fault])
    with pytest.warns(PygSpectralWarning, match="mamba_ssm does not work") as caught:
        first, second = choose_scan(CPU), choose_scan(CPU)
    assert len(caught) == 1
    assert first == second
    assert first.backend == "triton"
    assert "does not work" in first.reason


def test_broken_triton_warns_once_and_the_reference_runs(machine):
    machine.triton.probe.side_effect = RuntimeError("Failed to find C compiler")
    with pytest.warns(PygSpectralWarning, match="C compiler") as caught:
        assert ops.fps(torch.rand(8, 3)).shape == (4,)
        assert ops.knn_graph(torch.rand(8, 3), 2).shape == (2, 16)
        assert ops.selective_scan(*scan_inputs(1, 2, 3, 4)).shape == (1, 2, 3)
    assert len(caught) == 1
    assert choose_scan(CPU).backend == choose_geometry(CPU).backend == "reference"


def test_unsuited_calls_go_to_the_reference_with_a_reason(machine):
    assert choose_geometry(CPU, nearest=256).backend == "triton"
    assert choose_geometry(CPU, nearest=257) == ("reference", "k is above 256")
    assert choose_scan(CPU, state=129) == ("reference", "the state size is above 128")
    assert "float64" in choose_geometry(CPU, torch.float64).reason
    with ops.use_reference():
        assert choose_scan(CPU).backend == choose_geometry(CPU).backend == "reference"


@pytest.mark.parametrize(("device", "backend"), [("cpu", "numba"), ("mps", "reference")])
def test_every_operator_is_described(device, backend):
    import pyg_spectral.nn  # noqa: F401  Registers the layers' operators.

    described = {name: used for name, used, reason in describe_backends(device) if reason}
    own = {name.split("::")[1] for name in OPDEFS if name.startswith("pyg_spectral::")}
    assert {name.removesuffix("_backward") for name in own} - set(described) == {"neighbor_search"}
    assert {described[name] for name in ("selective_scan", "fps", "knn", "token_conv")} == {backend}


def test_cpu_work_loads_no_gpu_code():
    # PyG itself imports Triton where it is installed, so it is hidden here.
    script = (
        "import sys; sys.modules['triton'] = None; import torch, pyg_spectral.nn;"
        "pyg_spectral.ops.backends.describe_backends('cpu');"
        "assert not [m for m in sys.modules if m.startswith(('pyg_spectral.ops.gpu', 'mamba_ssm'))]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
