"""Spectral learning on point clouds and point videos for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_spectral.inference import load
    from pyg_spectral.io import read
    from pyg_spectral.models import register_model

__version__ = "0.2.0"
__all__ = ["load", "read", "register_model"]

_HOMES = {"read": "io", "load": "inference", "register_model": "models"}
_PACKAGES = {
    "analysis",
    "datasets",
    "inference",
    "io",
    "models",
    "nn",
    "ops",
    "spectral",
    "tasks",
    "training",
    "transforms",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` needs no torch and the layers need no file libraries.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
