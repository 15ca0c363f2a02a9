import ast
import subprocess
import sys
from pathlib import Path

import pytest

import pyg_spectral

PACKAGE = Path(pyg_spectral.__file__).parent
BELOW_TRAINING = {"axes", "ops", "spectral", "nn", "models", "transforms", "io", "datasets"}
SHARED = {"arguments", "notices", "origin", "progress"}
MAY_IMPORT = {
    "arguments": set(),
    "axes": set(),
    "notices": set(),
    "origin": set(),
    "progress": set(),
    "ops": set(),
    "spectral": {"ops"},
    "nn": {"ops", "spectral"},
    "models": {"ops", "spectral", "nn"},
    "transforms": {"ops", "spectral"},
    "io": {"ops"},
    "datasets": {"io"},
    "training": BELOW_TRAINING,
    "analysis": BELOW_TRAINING | {"training"},
    "cli": BELOW_TRAINING | {"training", "analysis", "__version__"},
    "__main__": {"cli"},
}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("pyg_spectral."))


@pytest.mark.parametrize(
    "path",
    sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}),
    ids=lambda path: str(path.relative_to(PACKAGE)),
)
def test_imports_point_one_way(path):
    part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    assert set(imported_parts(path)) <= MAY_IMPORT[part] | {part, *SHARED}


def test_layers_and_transforms_load_nothing_for_files_training_or_plots():
    code = "import sys, pyg_spectral.models, pyg_spectral.transforms; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    extras = {"accelerate", "laspy", "matplotlib", "pydantic", "safetensors", "sklearn", "trimesh"}
    extras |= {f"pyg_spectral.{part}" for part in ("io", "datasets", "training", "analysis")}
    assert not extras & set(loaded.stdout.split())
