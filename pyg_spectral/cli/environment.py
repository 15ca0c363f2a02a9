"""What a command sets up around itself."""

import ctypes
import gc
import io
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pyg_spectral.notices import PygSpectralWarning


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back at once, and each step then faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


@contextmanager
def prepared() -> Iterator[None]:
    """Shows our log and our warnings, and no other package's, also in a loader's workers."""
    _keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be any bytes.
    logger, handler = logging.getLogger("pyg_spectral"), logging.StreamHandler()

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, PygSpectralWarning):
            logger.warning(f"warning: {message}")

    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(50_000)  # Importing torch makes a million objects, and no garbage.
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        stack.enter_context(warnings.catch_warnings())
        if not sys.warnoptions:
            warnings.showwarning = show  # type: ignore[assignment]
            warnings.simplefilter("default", PygSpectralWarning)
            os.environ["PYTHONWARNINGS"] = "ignore"
            stack.callback(os.environ.pop, "PYTHONWARNINGS", None)
        yield
