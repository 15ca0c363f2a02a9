"""Decides what runs each operator on a device, and says why."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, NamedTuple

import torch

from pyg_spectral.notices import warn
from pyg_spectral.ops.capture import transforming
from pyg_spectral.ops.dispatch import reference_only, registered

# Beyond these, a program's working set outgrows its registers.
MAX_STATE, MAX_NEAREST = 128, 256
# mamba-ssm checks the first and puts channels on a grid's second axis. The last is a precaution
# against builds with 32-bit strides.
_MAMBA_STATE, _MAMBA_CHANNELS, _MAMBA_VALUES = 256, 65535, 2**31 - 1

_PROBES = {"triton": "runtime", "mamba_ssm": "mamba"}


class Choice(NamedTuple):
    """``backend`` is "numba", "triton", "mamba-ssm" or "reference"."""

    backend: str
    reason: str


def gpu_module(name: str) -> ModuleType:
    return import_module(f"pyg_spectral.ops.gpu.{name}")


def register_triton(name: str, module: str, launcher: str) -> None:
    """Gives a registered operator its CUDA kernel, which is imported at its first call."""

    def kernel(*inputs: Any) -> Any:
        return getattr(gpu_module(module), launcher)(*inputs)

    torch.library.register_kernel(f"pyg_spectral::{name}", "cuda", kernel)


@cache
def _try_out(package: str, device: torch.device) -> str:
    try:
        gpu_module(_PROBES[package]).probe(device)
    except Exception as error:  # A broken extension can raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            return f"{package} is not installed"
        fault = f"{package} does not work ({type(error).__name__}: {error})"
        warn(f"{fault}; carrying on without it")
        return fault
    return ""


@torch.compiler.assume_constant_result
def _fault(package: str, device: torch.device) -> str:
    """Why the package cannot run on the device, or nothing if it can."""
    return _try_out(package, device)


def _is_cuda(device: torch.device) -> bool:
    return device.type == "cuda"


def _rule_out(device: torch.device, dtype: torch.dtype = torch.float32) -> Choice | None:
    """The choice where no GPU kernel comes into question."""
    if reference_only():
        return Choice("reference", "use_reference() is open")
    if _is_cuda(device):
        too_wide = Choice("reference", "the GPU kernels do not compute in float64")
        return too_wide if dtype == torch.float64 else None
    if device.type == "cpu":
        return Choice("numba", "the CPU kernel")
    return Choice("reference", f"there is no kernel for {device.type} devices")


def _choose_triton(device: torch.device, misfit: str, reason: str) -> Choice:
    refusal = misfit or _fault("triton", device)
    return Choice("reference", refusal) if refusal else Choice("triton", reason)


def choose_geometry(
    device: torch.device, dtype: torch.dtype = torch.float32, nearest: int = 0
) -> Choice:
    """For sampling and searches. ``nearest`` is the k of a nearest-neighbour search."""
    misfit = f"k is above {MAX_NEAREST}" if nearest > MAX_NEAREST else ""
    return _rule_out(device, dtype) or _choose_triton(device, misfit, "the GPU kernel")


def _mamba_refusal(device: torch.device, state: int, channels: int, values: int) -> str:
    if torch.compiler.is_compiling():
        return "torch.compile cannot trace mamba_ssm"
    if torch.are_deterministic_algorithms_enabled():
        return "mamba_ssm's gradients are not deterministic"
    if state > _MAMBA_STATE or channels > _MAMBA_CHANNELS or values > _MAMBA_VALUES:
        return "the call is too large for mamba_ssm"
    return _fault("mamba_ssm", device)


def choose_scan(
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    state: int = 16,
    channels: int = 1,
    values: int = 1,
) -> Choice:
    """For the selective scan. ``values`` is the size of its largest input."""
    if transforming():
        return Choice("reference", "the kernels do not serve torch.func")
    if (choice := _rule_out(device, dtype)) is not None:
        return choice
    refusal = _mamba_refusal(device, state, channels, values)
    if not refusal:
        return Choice("mamba-ssm", "it is installed, and preferred until ours is measured faster")
    misfit = f"the state size is above {MAX_STATE}" if state > MAX_STATE else ""
    return _choose_triton(device, misfit, refusal)


def _cpu_only_operators() -> list[str]:
    for module in iter_modules([str(Path(__file__).parent)]):  # Each registers its own.
        if not module.ispkg:
            import_module(f"{__package__}.{module.name}")
    names = {name.removesuffix("_backward") for name in registered}
    return sorted(names - {"selective_scan", "fps", "neighbor_search", "eigh"})


def describe_backends(device: torch.device | str) -> list[tuple[str, str, str]]:
    """Each operator with its backend and the reason, for float32 inputs of the usual sizes."""
    device = torch.device(device)
    if _is_cuda(device) and not torch.cuda.is_available():
        raise ValueError("No CUDA device is available")
    fused = _rule_out(device) or Choice("reference", "torch's own kernels; ours is for CPUs only")
    solver = "lapack" if reference_only() else "numba, lapack"
    return [
        ("selective_scan", *choose_scan(device)),
        *((name, *choose_geometry(device)) for name in ("fps", "knn", "radius")),
        *((name, *fused) for name in _cpu_only_operators()),
        ("eigh", solver, "always on the CPU in float64: batched GPU solvers are slow and fragile"),
    ]
