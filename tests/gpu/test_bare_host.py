"""The GPU check runs from a checkout that has the base dependencies and pytest alone."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys
from pkgutil import iter_modules, resolve_name

from benchmarks.__main__ import DEFAULTS, ON_DEVICE

for name in DEFAULTS["cuda"]:
    resolve_name(f"benchmarks.{ON_DEVICE[name]}")
for module in iter_modules(["tests/gpu"]):
    if module.name != "builds":  # It alone needs Triton.
        resolve_name(f"gpu.{module.name}")
print(*sys.modules)
"""


def test_the_gpu_check_imports_no_optional_library():
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    optional = {"accelerate", "laspy", "platformdirs", "pooch", "pydantic", "pypcd4", "trimesh"}
    assert not optional & set(run.stdout.split())
