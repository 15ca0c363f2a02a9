"""Whatever stops a run, the same command ends as if nothing had."""

import errno
import itertools
import multiprocessing
import os
import random
import signal
import sys
from multiprocessing.connection import wait

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter
from training import runs

import pyg_spectral
from pyg_spectral.training import loop, run_folder

EVERY_STEP = "runtime.checkpoint_minutes=0"
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def saved_step(folder):
    path = folder / run_folder.STATE
    return run_folder.read_tensors(path)[1]["step"] if path.exists() else 0


def logged(folder, tag="loss"):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(tag)
    return {"epochs": [e.step for e in events], "values": [e.value for e in events]}


def stop_at(patch, step, error=KeyboardInterrupt):
    take_step = loop._Run.take_step

    def stopping(run, parts):
        if run.state.step + 1 == step:
            raise error
        return take_step(run, parts)

    patch.setattr(loop._Run, "take_step", stopping)


def in_child(function):
    """The exit code of a forked process, once all its own children have ended too."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    assert wait([child.sentinel], timeout=120), "a process outlived the run"
    child.join()
    return child.exitcode


def train_until_line(out, overrides, last=None):
    """Trains in a child that is killed at a line of the loop or of saving. Counts those lines."""
    lines = multiprocessing.RawValue("q")

    def trace(frame, event, _):
        code = frame.f_code
        if (
            not code.co_filename.endswith(("training/loop.py", "io/paths.py"))
            or "<" in code.co_name
        ):
            return None
        lines.value += 1
        if lines.value == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

    def train():
        torch.set_num_threads(1)
        sys.settrace(trace)
        runs.run("shapes", out, *overrides)

    return in_child(train), lines.value


@forks
@pytest.mark.parametrize("workers", [0, 2])
def test_a_killed_run_ends_with_the_same_weights(workers, trained, tmp_path):
    trained("shapes")  # The children then find everything imported.
    settings = ["train.epochs=4", "data.validation=0.3", "train.keep=best", EVERY_STEP]
    status, lines = train_until_line(tmp_path / "whole", settings)
    assert status == 0
    out, rng, steps = tmp_path / "killed", random.Random(workers), []
    settings.append(f"runtime.workers={workers}")
    for _ in range(6):
        assert train_until_line(out, settings, rng.randrange(lines // 3))[0] == -signal.SIGKILL
        steps.append(saved_step(out))
        if (out / "model.safetensors").exists():
            pyg_spectral.load(out)
    assert len(set(steps)) >= 3 and steps == sorted(steps)
    assert train_until_line(out, settings)[0] == 0
    runs.assert_same_run(out, tmp_path / "whole")
    assert logged(out) == logged(tmp_path / "whole")
    assert not list(out.glob(".*partial*"))


@pytest.mark.parametrize(
    ("task", "optimizer"),
    [("parts", "adamw"), ("pretraining", "muon"), ("actions", "sgd"), ("limbs", "muon")],
)
def test_every_task_resumes_in_the_middle_of_an_epoch(task, optimizer, command, tmp_path):
    words = ["train", *runs.arguments(task, f"train.optimizer={optimizer}", "data.test=false")]
    command(*words, "--out", tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch:
        stop_at(patch, 4)
        command(*words, EVERY_STEP, "--out", tmp_path / "run", status=130)
    assert "The same command resumes" in command.err
    command(*words, "--out", tmp_path / "run")
    assert "resuming after step 3" in command.err
    runs.assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_long_epochs_are_saved_on_a_timer(monkeypatch, tmp_path):
    steps, saves = [], []
    monkeypatch.setattr(loop._Run, "take_step", lambda run, _: tick(run))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: 240.0 * len(steps)}))
    monkeypatch.setattr(run_folder, "save", lambda _, card, state, new: saves.append(state.step))

    def tick(run):
        run.state.step += 1
        steps.append(run.state.step)
        return 0.0

    assert runs.run("shapes", tmp_path, "train.steps_per_epoch=7")["seconds"] == 14 * 240
    assert saves == [3, 6, 7, 10, 13, 14]


def test_a_full_disk_at_any_write_loses_no_checkpoint(trained, command, tmp_path):
    whole = trained("shapes")
    # Five writes for the first epoch, four for the second, and the results.
    for failing in range(10):
        out, writes = tmp_path / str(failing), itertools.count()
        words = "train", *runs.arguments("shapes"), "--out", out

        def filling(write, cut, failing=failing, writes=writes):
            def wrapped(*arguments):
                if next(writes) == failing:
                    cut(*arguments)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return write(*arguments)

            return wrapped

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", filling(os.fsync, lambda file: os.ftruncate(file, 5)))
            record = filling(RecordWriter.write, lambda self, data: self._writer.write(data[:5]))
            patch.setattr(RecordWriter, "write", record)
            message = command.error(*words)
        assert f"Cannot write to {out}: {os.strerror(errno.ENOSPC)}" in message
        assert saved_step(out) == 2 * (failing > 1) + 2 * (failing > 5)
        if failing > 2:
            pyg_spectral.load(out)
        command(*words)
        runs.assert_same_run(out, whole)
        assert logged(out) == logged(whole)


@pytest.mark.parametrize("spoil", [lambda x: x * torch.nan, lambda x: (0 * x).sqrt()])
def test_a_non_finite_loss_or_gradient_loses_no_checkpoint(spoil, trained, command, tmp_path):
    whole, steps, loss = trained("shapes"), itertools.count(1), loop.task_loss
    words = "train", *runs.arguments("shapes"), "--out", tmp_path
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "task_loss", lambda *a: (spoil if next(steps) == 4 else abs)(loss(*a)))
        assert "not finite at step 4" in command.error(*words)
    assert saved_step(tmp_path) == 2 and pyg_spectral.load(tmp_path)
    command(*words)
    runs.assert_same_run(tmp_path, whole)


def test_a_finished_run_is_not_trained_again(copy, monkeypatch):
    out = copy("shapes")
    before = runs.contents(out)
    stop_at(monkeypatch, 5, AssertionError)
    results = runs.run("shapes", out, "runtime.workers=1")
    assert runs.contents(out) == before
    (out / "results.json").write_text("{")
    assert runs.run("shapes", out) == results


@pytest.mark.parametrize(
    ("override", "named"),
    [("train.lr=0.5", "train.lr was 0.005 and is 0.5"), ("few_shot.way=2", "another recipe")],
)
def test_another_recipe_is_refused(override, named, copy, command):
    out = copy("shapes")
    before = runs.contents(out)
    assert named in command.error("train", *runs.arguments("shapes", override), "--out", out)
    assert runs.contents(out) == before


def test_another_programs_files_are_not_overwritten(command, tmp_path):
    (path := tmp_path / "results.json").write_text("mine")
    words = "train", *runs.arguments("shapes"), "--out"
    assert "results.json of another run" in command.error(*words, tmp_path)
    assert f"{path} is a file" in command.error(*words, path)
    assert path.read_text() == "mine"


def test_data_may_move_but_not_change(tmp_path):
    data, out = runs.class_folders(tmp_path / "data"), tmp_path / "run"
    results = runs.run("shapes", out, data=data)
    moved = data.rename(tmp_path / "moved")
    assert runs.run("shapes", out, data=moved) == results
    (moved / "rod" / "0.npy").unlink()
    with pytest.raises(ValueError, match="other data"):
        runs.run("shapes", out, data=moved)


@forks
def test_a_second_process_is_refused(tmp_path):
    def second():
        with pytest.raises(ValueError, match="Another process is training"):
            runs.run("shapes", tmp_path)

    with run_folder.exclusive(tmp_path):
        assert in_child(second) == 0
        second()  # The child's end has not freed the folder.


def test_tensorboard_reads_the_log(tmp_path):
    runs.run("shapes", tmp_path, "data.validation=0.3")
    rows = runs.history(tmp_path)
    assert logged(tmp_path) == {
        "epochs": [1, 2],
        "values": pytest.approx([r["loss"] for r in rows]),
    }
    accuracies = [row["validation"]["accuracy"] for row in rows]
    assert logged(tmp_path, "validation.accuracy")["values"] == pytest.approx(accuracies)
