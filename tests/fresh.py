"""Runs code in a process that has imported PyG and nothing of ours, without importing PyG anew."""

import io
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path


def _execute(code, arguments, folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv[1:] = arguments
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        exec(code, {"__name__": "__main__"})
    return out.getvalue(), err.getvalue()


def run(code, *arguments, cwd="."):
    """What the code prints, and what it prints as errors. Its exceptions are raised here."""
    job = code, list(map(str, arguments)), Path(cwd).absolute(), dict(os.environ)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_execute, *job).result()
