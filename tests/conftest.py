import multiprocessing
import os
from pathlib import Path

import pytest
import torch

# Workers and `fresh.run` then start in a moment, not in several seconds.
multiprocessing.set_forkserver_preload(["torch_geometric", "torch._dynamo"])


def pytest_addoption(parser):
    parser.addoption("--install", action="store_true", help="install into new environments")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYG_SPECTRAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of third-party data, which the repository does not hold."""
    folder = os.environ.get("PYG_SPECTRAL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PYG_SPECTRAL_TEST_DATA names no folder")
    return Path(folder)
