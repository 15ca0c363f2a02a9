"""Where stores are kept, what identifies them, and when they are rebuilt."""

import errno
import hashlib
import inspect
import json
import marshal
import os
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from pyg_spectral.datasets.store import Store
from pyg_spectral.io import cache_root
from pyg_spectral.progress import progress

_FORMAT = 3  # Raise it when the same files would give a different store.
_OPAQUE = "<opaque>"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def describe(value: object, code: bool = False) -> str:
    """Identifies a setting. Attributes count too, since many reprs leave some of them out, and
    with `code` so do the methods of its class."""
    if value is None or isinstance(value, str | int | float | np.generic | torch.dtype):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return digest(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(describe(item, code) for item in value)}]"
    if isinstance(value, dict):
        return describe(list(value.items()), code)
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    if "<" in repr(value) or not hasattr(value, "__dict__"):
        return f"{_OPAQUE}{getattr(value, '__qualname__', kind)}"
    methods = _methods(type(value)) if code else ""
    return f"{kind}{methods} {value!r} {describe(vars(value), code)}"


def _methods(kind: type) -> str:
    functions = inspect.getmembers(kind, inspect.isfunction)
    # Later versions of the format vary with reference counts.
    return digest([marshal.dumps(function.__code__, 2).hex() for _, function in functions])


def cached_store(
    identity: object, state: object, write: Callable[[Path], None], force: bool = False
) -> Store:
    """The store of `identity` in this `state`, which `write` makes if need be.

    A new state replaces the older ones. An identity that holds an indescribable value, such as a
    lambda, gets a store of its own that is deleted after use.
    """
    with _naming_the_cache():
        if _OPAQUE in str(identity):
            return _private_store(write)
        folder = _cache_folder(digest(1, identity))  # The same in all formats, to replace them.
        path = folder / f"{digest(_FORMAT, state)}.store"
        if not force and (store := _intact(path)) is not None:
            return store
        with _locked(folder.with_suffix(".lock")):
            if not force and (store := _intact(path)) is not None:  # Built while we waited.
                return store
            for superseded in set(folder.iterdir()) - {path}:
                _remove(superseded)
            write(path)
            return Store(path)


@contextmanager
def _naming_the_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise
        raise OSError(
            error.errno,
            f"Cannot write the cache in {cache_root()} ({os.strerror(error.errno)}): free some "
            "space there, or set PYG_SPECTRAL_CACHE to another folder",
        ) from error


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    with progress(None, "Waiting for another process to read the data", unit="second") as waited:
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=1)
            waited.update()
    try:
        yield
    finally:
        lock.release()


def _cache_folder(name: str) -> Path:
    folder = cache_root() / "datasets" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"Cannot keep a cache in {cache_root()} ({error.strerror}): "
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
