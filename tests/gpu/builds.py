"""Compiles, for a GPU that need not exist, what the public operators launch."""

import re
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

import torch
import triton
from gpu.comparisons import scan_inputs, scan_with_gradients
from triton.backends.compiler import GPUTarget

from pyg_spectral import ops


class Build(NamedTuple):
    name: str
    registers: int
    spilled: int
    shared: int
    ptx: str


def _scan(dtype):
    scan_with_gradients(*scan_inputs(2, 768, 129, 16, dtype=dtype))


def _points(clouds, size):
    return torch.randn(clouds * size, 3), torch.arange(clouds).repeat_interleave(size)


def _search(function, size, *args):
    pos, batch = _points(2, size)
    function(pos, pos[::16], *args, batch, batch[::16])


WORK = {
    "scan": lambda: [_scan(dtype) for dtype in (torch.float32, torch.bfloat16)],
    "fps": lambda: [ops.fps(*_points(2, size)) for size in (1024, 2048, 16384)],
    "knn": lambda: [_search(ops.knn, 1024, k) for k in (32, 256)],
    "radius": lambda: _search(ops.radius, 2048, 0.3),
}


def _measure(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = (int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK"))
    return Build(kernel.name, registers, stack, kernel.metadata.shared, kernel.asm["ptx"])


def build(work, capability):
    driver, kernels, run = mock.Mock(), [], triton.JITFunction.run
    driver.get_current_device.return_value = capability  # Keeps the targets' caches apart.
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)

    def compile_only(self, *args, **kwargs):
        kernels.append(run(self, *args, **{**kwargs, "warmup": True}))

    triton.runtime.driver.set_active(driver)
    with mock.patch.object(triton.JITFunction, "run", compile_only):
        WORK[work]()
    return [_measure(kernel) for kernel in kernels if kernel.name != "_touch"]
