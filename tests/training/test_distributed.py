"""Two CPU processes on loopback, against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from training import own, runs, two_processes

from pyg_spectral.training import evaluate

pytestmark = pytest.mark.distributed
every_task = pytest.mark.parametrize("task", two_processes.TASKS)


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    root = tmp_path_factory.mktemp("distributed")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3])),
    }
    subprocess.run([*torchrun, two_processes.__file__, root], env=environment, check=True)
    return root


@pytest.fixture(autouse=True)
def _one_thread():
    """As in the two processes, so that sums run in the same order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@every_task
def test_they_train_as_one_process_that_accumulates(task, launched, tmp_path):
    runs.run(task, tmp_path, "data.validation=0.2", "train.accumulate=2", "data.test=false")
    together = runs.parameters(launched / task / "whole")
    torch.testing.assert_close(together, runs.parameters(tmp_path), rtol=0, atol=0)


@every_task
def test_they_resume_exactly(task, launched):
    runs.assert_same_run(launched / task / "resumed", launched / task / "whole")


@every_task
def test_they_score_an_odd_set_as_one_process_does(task, launched):
    alone = evaluate(launched / task / "whole")
    assert alone["samples"] == 9
    for rank in range(2):
        together = json.loads((launched / f"scores{rank}.json").read_text())[task]
        assert together == (pytest.approx(alone) if task == "pretraining" else alone)


def test_they_fit_a_model_of_the_users(launched, tmp_path):
    own.train(tmp_path, accumulate=2)
    torch.testing.assert_close(runs.parameters(launched / "own"), runs.parameters(tmp_path))
