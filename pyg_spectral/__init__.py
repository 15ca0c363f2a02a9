"""Spectral learning on point clouds and point videos for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_spectral.io import read
    from pyg_spectral.training import load

__version__ = "0.1.0"
__all__ = ["load", "read"]

_HOMES = {"read": "io", "load": "training"}
_PACKAGES = {
    "analysis",
    "datasets",
    "io",
    "models",
    "nn",
    "ops",
    "spectral",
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
