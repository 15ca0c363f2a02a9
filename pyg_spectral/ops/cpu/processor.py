"""What the processor that Numba compiles for can do."""

from llvmlite import binding
from numba import config

_GIVEN = config.CPU_FEATURES  # type: ignore[attr-defined]  # Set where Numba is restricted.
_FEATURES = (binding.get_host_cpu_features().flatten() if _GIVEN is None else _GIVEN).split(",")

IS_ZEN = binding.get_host_cpu_name().startswith("znver")
WIDE_REGISTERS = "+avx512f" in _FEATURES
# The kernels' bfloat16 products are measured to pay on Zen only.
FAST_BFLOAT16 = IS_ZEN and "+avx512bf16" in _FEATURES
