"""Limits on what a file may claim, and errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pyg_spectral import notices

MAX_BYTES = 32 * 2**30
MAX_POINTS = 1_000_000_000

_current_file: ContextVar[Path] = ContextVar("current_file")


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{size:,} bytes exceed the limit of {MAX_BYTES:,}; split the file")


def check_count(count: int, what: str = "points") -> None:
    if not 0 <= count <= MAX_POINTS:
        raise ValueError(f"{count:,} {what} are outside the limit of 0 to {MAX_POINTS:,}")


def check_complete(found: int, stated: int, what: str) -> None:
    if found < stated:
        raise ValueError(f"truncated: it states {stated:,} {what} but holds {max(found, 0):,}")


def warn(message: str) -> None:
    """Warns about the file that :func:`blaming` names."""
    notices.warn(f"{_current_file.get()}: {message}")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns whatever a parser raises into one :class:`ValueError` that names the file."""
    token = _current_file.set(path)
    try:
        yield
    except (ImportError, Warning):
        raise
    except MemoryError as error:
        raise ValueError(f"{path}: the size that it states does not fit in memory") from error
    except PermissionError as error:
        raise ValueError(f"{path}: permission denied") from error
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        if type(error) is not ValueError:
            cause = f"truncated, damaged or not a {path.suffix[1:].upper()} file ({cause})"
        raise ValueError(f"{path}: {cause}") from error
    finally:
        _current_file.reset(token)


def blamed[T](path: Path, parts: Iterator[T]) -> Iterator[T]:
    """:func:`blaming` for the making of each part, and not for what the caller does with it."""
    while True:
        with blaming(path):
            part = next(parts, None)
        if part is None:
            return
        yield part
