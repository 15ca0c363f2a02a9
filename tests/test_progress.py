import sys
import threading

import pytest

from pyg_spectral.progress import progress


@pytest.fixture
def run(monkeypatch, capsys):
    """Gives what is printed for steps that each take `seconds` on a clock of our own."""
    now = [0.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])

    def run(items, seconds, **options):
        bar = progress(items, "Reading", unit="file", **options)
        for _ in bar:
            now[0] += seconds
            bar.set_postfix(loss=1)
        return capsys.readouterr().err

    return run


def test_a_log_gets_occasional_whole_lines(run):
    threads = threading.active_count()
    lines = run(range(40), 1).split("\n")
    assert len(lines) == 4 and lines[-1] == "" and "\r" not in "".join(lines)
    assert lines[0] == "Reading: 2/40, 00:38 left,  1.00file/s, loss=1"
    assert lines[1].startswith("Reading: 17/40, 00:23 left")
    assert threading.active_count() == threads


def test_resumed_and_endless_steps(run):
    assert run(range(90, 100), 1, initial=90).startswith("Reading: 92/100, 00:08 left")
    assert run(iter(range(5)), 1).startswith("Reading: 2 in 00:02")


@pytest.mark.parametrize("terminal", [False, True])
def test_only_long_steps_print(run, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert run(range(10), 0.1) == run(range(10), 1, enabled=False) == ""
    assert ("\r" in run(range(10), 1)) == terminal
