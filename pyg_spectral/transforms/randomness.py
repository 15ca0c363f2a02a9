"""Where the random transforms get their numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from numpy.random import Generator

_stream: ContextVar[Generator | None] = ContextVar("stream", default=None)


def generator() -> Generator:
    """By default it follows ``torch.manual_seed``, as the workers of a ``DataLoader`` do."""
    return _stream.get() or np.random.default_rng(int(torch.randint(1 << 62, ())))


@contextmanager
def drawing_from(stream: Generator) -> Iterator[None]:
    """Seeds this thread's transforms, and leaves the global generators alone."""
    token = _stream.set(stream)
    try:
        yield
    finally:
        _stream.reset(token)
