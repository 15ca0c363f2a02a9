"""Files that appear whole or not at all."""

import errno
import os
import platform
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from pyg_spectral.io.paths import PathLike

_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_PARTIAL = re.compile(r"\.(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d+)-)?[0-9a-f]{32}\.partial(\..*)?")
_ABANDONED_AFTER = 24 * 3600  # Seconds. Whether another machine's process lives cannot be asked.
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}

# Each folder's time stamp after our last write, so that many writes list it only once.
_swept: dict[Path, int] = {}


@contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    r"""Yields a hidden sibling to write, which replaces :obj:`target` only once it is whole.

    It replaces whatever is there, so it suits a program's own state; results for users go through
    :func:`output_path`. Partial files that killed processes left in the folder are removed.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import atomic_path
        >>> with atomic_path("state.txt") as temporary:
        ...     _ = temporary.write_text("epoch 3")
        ...     Path("state.txt").exists()
        False
        >>> Path("state.txt").read_text()
        'epoch 3'
    """
    target = Path(target)
    folder = target.parent.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if _swept.get(folder) != folder.stat().st_mtime_ns:
        _remove_abandoned(folder)
    # The suffix stays, because writers choose their format by it.
    temporary = target.with_name(f".{_HOST}-{os.getpid()}-{uuid4().hex}.partial{target.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
        _swept[folder] = folder.stat().st_mtime_ns
    except OSError as error:
        if temporary.name in str(error) or (error.errno in _NO_ROOM and not error.filename):
            raise OSError(error.errno, error.strerror or str(error), str(target)) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".*.partial*"):
        if not (match := _PARTIAL.fullmatch(path.name)):
            continue
        import psutil

        with suppress(OSError):
            is_dead = match["host"] == _HOST and not psutil.pid_exists(int(match["pid"]))
            if is_dead or time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                path.unlink()
