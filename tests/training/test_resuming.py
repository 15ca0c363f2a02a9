"""Whatever stops a run, the same command ends as if nothing had."""

import errno
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter
from training import own, runs

import pyg_spectral
from pyg_spectral.tasks import Classification
from pyg_spectral.training import loop, run_folder

EVERY_STEP = "runtime.checkpoint_minutes=0"
posix = pytest.mark.skipif(os.name != "posix", reason="kills processes")


def saved_step(folder):
    path = folder / run_folder.STATE
    return run_folder.read_tensors(path)[1]["step"] if path.exists() else 0


def logged(folder, tag="loss"):
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(tag)
    return {"epochs": [e.step for e in events], "values": [e.value for e in events]}


def stop_at(patch, step, error=KeyboardInterrupt):
    take_step = loop.Run.take_step

    def stopping(run, *step_arguments):
        if run.state.step + 1 == step:
            raise error
        return take_step(run, *step_arguments)

    patch.setattr(loop.Run, "take_step", stopping)


def in_child(function, *arguments):
    """The exit code of a new process."""
    context = multiprocessing.get_context("forkserver")
    child = context.Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


@posix
def test_a_killed_run_ends_with_the_same_weights(tmp_path):
    lines = multiprocessing.get_context("forkserver").RawValue("q")
    assert in_child(own.until_line, tmp_path / "whole", lines, None) == 0
    out, total, steps = tmp_path / "killed", lines.value, []
    for last in random.Random(0).sample(range(total // 4, total // 3), 4):
        assert in_child(own.until_line, out, lines, last) == -signal.SIGKILL
        steps.append(saved_step(out))
        if (out / "model.safetensors").exists():
            assert runs.weights(out)
    assert len(set(steps)) >= 3 and steps == sorted(steps)
    assert in_child(own.until_line, out, lines, None) == 0
    runs.assert_same_run(out, tmp_path / "whole")
    assert logged(out) == logged(tmp_path / "whole")
    assert not list(out.glob(".*partial*"))


@posix
def test_workers_change_no_weight_and_end_with_a_killed_run(trained, tmp_path):
    """Every descendant holds the pipes, so they close only once the workers have ended too."""
    words = ["train", *runs.arguments("shapes", "runtime.workers=2", EVERY_STEP), "--out", tmp_path]
    killed = subprocess.run(
        [sys.executable, own.__file__, *words], capture_output=True, text=True, env=own.ENVIRONMENT
    )
    assert killed.returncode == -signal.SIGKILL and saved_step(tmp_path) == 3, killed.stderr
    assert killed.stderr.count("FutureWarning") <= 1  # From the script, before the command.
    runs.run("shapes", tmp_path)
    runs.assert_same_run(tmp_path, trained("shapes"))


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


@pytest.mark.parametrize(("fast", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_a_run_keeps_the_precision_that_it_began_with(fast, precision, monkeypatch, tmp_path):
    runs.run("shapes", tmp_path / "whole", f"train.precision={precision}", "data.test=false")
    auto = "shapes", tmp_path / "run", "train.precision=auto", "data.test=false", EVERY_STEP
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pyg_spectral.training.precision.FAST_BFLOAT16", fast)
        stop_at(patch, 3)
        runs.run(*auto)
    monkeypatch.setattr("pyg_spectral.training.precision.FAST_BFLOAT16", not fast)
    runs.run(*auto)
    runs.assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_long_epochs_are_saved_on_a_timer(monkeypatch, tmp_path):
    steps, saves = [], []
    monkeypatch.setattr(loop.Run, "take_step", lambda run, *_: tick(run))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: 240.0 * len(steps)}))
    monkeypatch.setattr(run_folder, "save", lambda _, card, state, new: saves.append(state.step))

    def tick(run):
        run.state.step += 1
        steps.append(run.state.step)
        return torch.zeros(())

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
    whole, steps, loss = trained("shapes"), itertools.count(1), Classification.loss
    words = "train", *runs.arguments("shapes"), "--out", tmp_path
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Classification, "loss", lambda *a: (spoil if next(steps) == 4 else abs)(loss(*a))
        )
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


@posix
def test_a_second_process_is_refused(tmp_path):
    with run_folder.exclusive(tmp_path):
        assert in_child(own.expect_refusal, tmp_path) == 0
        own.expect_refusal(tmp_path)  # The child's end has not freed the folder.


def test_tensorboard_reads_the_log(tmp_path):
    runs.run("shapes", tmp_path, "data.validation=0.3")
    rows = runs.history(tmp_path)
    assert logged(tmp_path) == {
        "epochs": [1, 2],
        "values": pytest.approx([r["loss"] for r in rows]),
    }
    accuracies = [row["validation"]["accuracy"] for row in rows]
    assert logged(tmp_path, "validation.accuracy")["values"] == pytest.approx(accuracies)
