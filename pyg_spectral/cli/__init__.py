"""The command line. Heavy packages are imported by the commands that need them."""

import atexit
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from pyg_spectral.cli.environment import prepared


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its status. A user's mistake ends in one plain message."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with prepared():
            from pyg_spectral.cli.app import run

            status = run(words)
    except ModuleNotFoundError as error:
        message = f"this command needs {error.name}. Run: pip install 'pyg-spectral[all]'"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        message = str(error)
    else:
        if status == 130:
            resumes = " The same command resumes." * (words[:1] == ["train"])
            print(f"Interrupted.{resumes}", file=sys.stderr)
        return status
    print(f"error: {message}", file=sys.stderr)
    return 1


def as_program() -> int:
    """:func:`main`, for a process that ends with it.

    Taking torch apart costs Python over half a second, so the process leaves before that, after
    all other exit handlers. Not so after training or the user's own code, which may hold files.
    """
    finished: list[int] = []
    if not any(word == "train" or word.startswith("--import") for word in sys.argv):
        atexit.register(_leave, finished)
    finished.append(main())
    return finished[0]


def _leave(finished: list[int]) -> None:
    if finished:
        with suppress(OSError):  # Python's own exit then reports it.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(finished[0])
