import shutil
from functools import cache

import pytest
from training import runs


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of each task's finished run. Tests that change one take a `copy`."""

    @cache
    def folder(task):
        root = tmp_path_factory.mktemp(task)
        runs.run(task, root / "run", data=runs.scans(root / "data") if task == "scenes" else None)
        return root / "run"

    return folder


@pytest.fixture
def copy(trained, tmp_path):
    return lambda task: shutil.copytree(trained(task), tmp_path / "copy")


@pytest.fixture
def command(capsys):
    return runs.Command(capsys)
