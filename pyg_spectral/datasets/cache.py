"""Where stores are kept, what identifies them, and when they are rebuilt."""

import hashlib
import json
import os
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from pyg_spectral.datasets.store import Store

_FORMAT = 1  # Raise it when the same files would give a different store.
_OPAQUE = "<opaque>"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def describe(value: object) -> str:
    """Identifies a setting. Attributes count too, since many reprs leave some of them out."""
    if value is None or isinstance(value, str | int | float | np.generic | torch.dtype):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return digest(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, dict):
        return describe(list(value.items()))
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if "<" in repr(value) or not hasattr(value, "__dict__"):
        return f"{_OPAQUE}{getattr(value, '__qualname__', kind)}"
    return f"{kind} {value!r} {describe(vars(value))}"


def cached_store(
    identity: object, state: object, write: Callable[[Path], None], force: bool = False
) -> Store:
    """The store of `identity` in this `state`, which `write` makes if need be.

    A new state replaces the older ones. An identity that holds an indescribable value, such as a
    lambda, gets a store of its own that is deleted after use.
    """
    if _OPAQUE in str(identity):
        return _private_store(write)
    folder = _cache_folder(digest(_FORMAT, identity))
    path = folder / f"{digest(state)}.store"
    if not force and (store := _intact(path)) is not None:
        return store
    with FileLock(folder.with_suffix(".lock")):
        if not force and (store := _intact(path)) is not None:  # Built while we waited.
            return store
        for superseded in set(folder.iterdir()) - {path}:
            _remove(superseded)
        write(path)
        return Store(path)


def _cache_folder(name: str) -> Path:
    base = os.environ.get("PYG_SPECTRAL_CACHE") or platformdirs.user_cache_dir("pyg-spectral")
    folder = Path(base).expanduser().absolute() / "datasets" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"Cannot keep a cache in {base} ({error.strerror}): "
            "set PYG_SPECTRAL_CACHE to a writable folder"
        ) from error
    return folder


def _intact(path: Path) -> Store | None:
    with suppress(OSError, ValueError):
        return Store(path)
    return None


def _private_store(write: Callable[[Path], None]) -> Store:
    path, owner = _cache_folder("private") / f"{uuid.uuid4().hex}.store", os.getpid()
    write(path)
    store = Store(path)
    # Forked workers inherit the finalizer, and must leave the file to its owner.
    weakref.finalize(store, lambda: _remove(path) if os.getpid() == owner else None)
    return store


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows refuses while another process maps the file.
        path.unlink()
