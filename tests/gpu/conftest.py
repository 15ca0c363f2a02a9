import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest
import torch


@contextmanager
def _worker(setup, **environment):
    """Calls functions in a process of its own, as Triton fixes its mode when first imported."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            pool.submit(setup).result()
        yield lambda function, *args, **kwargs: pool.submit(function, *args, **kwargs).result()


@pytest.fixture(scope="module")
def on_triton():
    """Runs a comparison on the GPU, or without one in Triton's interpreter."""
    pytest.importorskip("triton")
    from gpu.comparisons import route_to_triton

    with _worker(route_to_triton, TRITON_INTERPRET=str(int(not torch.cuda.is_available()))) as call:
        yield call


@pytest.fixture(scope="module")
def on_compiler(tmp_path_factory):
    pytest.importorskip("triton")
    from gpu.comparisons import route_to_triton

    cache = str(tmp_path_factory.mktemp("triton"))
    with _worker(route_to_triton, TRITON_INTERPRET="0", TRITON_CACHE_DIR=cache) as call:
        yield call
