import errno
import os
import resource
import signal
import subprocess
import sys

import laspy
import numpy as np
import pytest
import torch

from pyg_spectral.io import atomic, check_output, output_path, read, write_labels


def write(target, text="result", **options):
    with output_path(target, **options) as temporary:
        temporary.write_text(text)


@pytest.fixture
def scan(tmp_path):
    (tmp_path / "scan.xyz").write_text("1 2 3")
    return tmp_path / "scan.xyz"


def test_repeating_works_and_leaves_nothing_else(tmp_path, scan):
    target = tmp_path / "out" / "a.json"
    write(target, "first", source=scan)
    write(target, "second", source=scan.rename(tmp_path / "moved.xyz"))
    assert list(target.parent.iterdir()) == [target] and target.read_text() == "second"


@pytest.mark.parametrize(
    "cause", ["changed after it was written", "another input", "not an earlier result"]
)
def test_what_cannot_be_made_again_needs_asking(tmp_path, scan, cause):
    target = tmp_path / "a.json"
    if cause != "not an earlier result":
        write(target, source=scan)
    stamp = scan.stat().st_mtime_ns
    (edited := scan if cause == "another input" else target).write_text("Result")
    os.utime(edited, ns=(stamp, stamp))
    before = target.read_text()
    for attempt in (check_output, write):
        with pytest.raises(ValueError, match=rf"a\.json.*{cause}.*--overwrite \(overwrite=True\)"):
            attempt(target, source=scan)
    assert target.read_text() == before
    write(target, "asked", source=scan, overwrite=True)
    write(target, "again", source=scan)
    assert target.read_text() == "again"


def test_a_correction_made_while_writing_survives(tmp_path):
    write(target := tmp_path / "a.csv")
    with pytest.raises(ValueError, match="changed after"), output_path(target) as temporary:
        temporary.write_text("new")
        target.write_text("corrected")
    assert list(tmp_path.iterdir()) == [target] and target.read_text() == "corrected"


def test_inputs_are_never_replaced(tmp_path, scan):
    (link := tmp_path / "link.png").symlink_to(scan)
    for target, source in [(scan, scan), (link, [tmp_path / "x", scan]), (scan, tmp_path)]:
        with pytest.raises(ValueError, match="overwrite an input"):
            write(target, source=source, overwrite=True)
    assert scan.read_text() == "1 2 3"
    for _ in range(2):  # A result may lie in the folder that it describes.
        write(tmp_path / "figure.png", source=tmp_path)


def test_without_a_cache_results_are_written_and_kept(tmp_path, scan, monkeypatch):
    monkeypatch.setenv("PYG_SPECTRAL_CACHE", str(scan))
    write(tmp_path / "a.json")
    with pytest.raises(ValueError, match="--overwrite"):
        write(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["a.npy", "a.las", "a.laz"])
def test_a_full_disk_names_the_path_and_keeps_the_old_result(tmp_path, name):
    pos, labels = np.random.default_rng(0).random((20_000, 3)) * 99, torch.ones(20_000).long()
    if name == "a.npy":
        np.save(tmp_path / name, pos)
    else:
        las = laspy.create()
        las.x, las.y, las.z = pos.T
        las.write(tmp_path / name)
    out = write_labels(tmp_path / name, labels, tmp_path / "out" / "a")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            write_labels(tmp_path / name, labels + 1, tmp_path / "out" / "a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(out))
    assert list(out.parent.iterdir()) == [out] and read(out).y.equal(labels)


def test_only_dead_processes_partial_files_are_cleared(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        with atomic.atomic_path(tmp_path / "a.ply") as own:
            own.touch()
            partial = own.with_name(own.name.replace(f"-{os.getpid()}-", f"-{child.pid}-"))
            partial.touch()
            write(tmp_path / "b.json")
        assert partial.exists()
        child.send_signal(signal.SIGKILL)
    elsewhere = [tmp_path / f".{'0' * 8}-{child.pid}-{c * 32}.partial.ply" for c in "ab"]
    for path in [*elsewhere, tmp_path / ".notes.partial.txt"]:
        path.touch()
    os.utime(elsewhere[1], (0, 0))
    os.utime(tmp_path, (0, 0))
    write(tmp_path / "b.json")
    kept = {"a.ply", "b.json", ".notes.partial.txt", elsewhere[0].name}
    assert {path.name for path in tmp_path.iterdir()} == kept


def test_a_videos_result_holds_only_its_frames(tmp_path):
    (video := tmp_path / "video").mkdir()
    for i in range(4):
        np.save(video / f"{i}.npy", np.eye(3) + i)

    def label(value, **options):
        labels = torch.full((len(read(video).pos),), value)
        return read(write_labels(video, labels, tmp_path / "out", **options)).y.tolist()

    label(0)
    (video / "3.npy").unlink()
    assert label(1) == [1] * 9
    (video / "2.npy").unlink()
    with (tmp_path / "out" / "2.ply").open("ab") as corrected:
        corrected.write(b"\0")
    with pytest.raises(ValueError, match=r"2\.ply was changed"):
        label(2)
    assert read(tmp_path / "out").y.tolist() == [1] * 9
    assert label(2, overwrite=True) == [2] * 6
    (foreign := tmp_path / "out" / "mine.xyz").write_text("1 2 3")
    with pytest.raises(ValueError, match=r"mine\.xyz would be read as a frame"):
        label(3, overwrite=True)
    assert foreign.exists()
