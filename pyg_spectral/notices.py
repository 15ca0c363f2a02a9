"""Our own warnings, as a category that users and the command line can filter by."""

import warnings
from pathlib import Path


class PygSpectralWarning(UserWarning):
    """The category of every warning that this package gives."""


def warn(message: str) -> None:
    """Blames the first caller outside the package."""
    package = str(Path(__file__).parent)
    warnings.warn(message, PygSpectralWarning, skip_file_prefixes=(package,))
