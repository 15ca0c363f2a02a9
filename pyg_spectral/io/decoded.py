"""Keeps a file's decompressed points on disk between two passes over it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

Fill = Callable[[bytearray], object]
_kept: ContextVar[tuple[Path, IO[bytes]] | None] = ContextVar("kept", default=None)


@contextmanager
def decoding_once(path: Path, folder: Path | None) -> Iterator[None]:
    """Within it, the passes over this file, one after another, share a copy in ``folder``."""
    with TemporaryFile(dir=folder, buffering=0) as copy:
        token = _kept.set((path, copy))
        try:
            yield
        finally:
            _kept.reset(token)


def through_copy(path: Path, size: int, decode: Fill) -> Fill:
    """Stands in for ``decode``, which gives ``size`` bytes in all."""
    if (kept := _kept.get()) is None or kept[0] != path:
        return decode
    copy = kept[1]
    is_whole = copy.seek(0, 2) == size
    copy.seek(0)
    if is_whole:
        return copy.readinto  # type: ignore[attr-defined]
    is_intact = True

    def fill(buffer: bytearray) -> None:
        nonlocal is_intact
        decode(buffer)
        if is_intact:
            is_intact = False
            with suppress(OSError):  # With no room, the next pass decodes again.
                is_intact = copy.write(buffer) == len(buffer)

    return fill
