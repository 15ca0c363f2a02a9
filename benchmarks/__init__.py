"""Speed and memory, as ratios within one run. Run ``python -m benchmarks`` in the checkout."""

import sys
from pathlib import Path

# The tests' oracles, the equations in plain PyTorch, are the models' baselines.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
