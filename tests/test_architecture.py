import ast
import re
from pathlib import Path

import fresh
import pytest

import pyg_spectral

PACKAGE = Path(pyg_spectral.__file__).parent
SHARED = {"arguments", "meshes", "notices", "origin", "progress"}
BELOW_INFERENCE = {"axes", "ops", "spectral", "nn", "models", "transforms", "tasks", "io"}
BELOW_TRAINING = BELOW_INFERENCE | {"datasets", "inference"}
MAY_IMPORT = {
    "arguments": set(),
    "axes": set(),
    "meshes": set(),
    "notices": set(),
    "origin": set(),
    "progress": set(),
    "ops": set(),
    "spectral": {"ops"},
    "nn": {"ops", "spectral"},
    "models": {"ops", "spectral", "nn"},
    "transforms": {"axes", "ops", "spectral"},
    "tasks": {"ops", "spectral", "transforms"},
    "inference": BELOW_INFERENCE,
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
    loaded, _ = fresh.run(code)
    extras = {"accelerate", "laspy", "matplotlib", "pydantic", "safetensors", "sklearn", "trimesh"}
    extras |= {f"pyg_spectral.{part}" for part in ("io", "datasets", "training", "analysis")}
    assert not extras & set(loaded.split())


def test_predicting_loads_nothing_for_training(tmp_path):
    (tmp_path / "a.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    code = "import sys; from pyg_spectral.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    words = "predict", "sm3d-modelnet40", tmp_path / "a.off"
    out, err = fresh.run(code, *words)
    extras = {"accelerate", "h5py", "laspy", "matplotlib", "sklearn", "tensorboard"}
    extras |= {f"pyg_spectral.{part}" for part in ("datasets", "training", "analysis")}
    assert "a.off: " in out and not extras & set(out.split())
    assert "arning" not in err


def test_only_tasks_know_their_names():
    """Elsewhere a name may choose a task, but nothing compares with one."""
    for part in "inference", "training", "analysis", "cli":
        for path in (PACKAGE / part).rglob("*.py"):
            assert not re.search(r'task(\.name)? (==|!=|in|not in) [("]', path.read_text()), path


def test_our_warnings_have_our_category():
    found = [path.name for path in PACKAGE.rglob("*.py") if "warnings.warn(" in path.read_text()]
    assert found == ["notices.py"]
