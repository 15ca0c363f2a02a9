"""The `predict` command on users' files."""

import shutil
from pathlib import Path

import laspy
import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from training import runs

import pyg_spectral


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(*names, points=40):
    for seed, name in enumerate(names):
        save = np.save if name.endswith(".npy") else np.savetxt
        save(layouts.made(Path(name)), layouts.cloud(seed, points))


def column(records, key):
    return [Path(record[key]).as_posix() for record in records]


def test_files_folders_and_meshes(trained, command):
    write("a.xyz", "more/10.npy", "more/2.npy", "more/deep/1.xyz", "more/.hidden/1.xyz")
    layouts.write_cube(Path("cube.off"))
    Path("more/README.txt").write_text("Notes")
    model = trained("shapes")
    records = command.json("predict", model, "a.xyz", "more", "--top", 2, "cube.off", "--up", "-y")
    paths = column(records, "path")
    assert paths == ["a.xyz", "more/2.npy", "more/10.npy", "more/deep/1.xyz", "cube.off"]
    predictor = pyg_spectral.load(model)
    for path, record in zip(paths, records, strict=True):
        shares, best = predictor(path, up="-y").topk(2)
        assert list(record["top"]) == [predictor.classes[i] for i in best]
        assert list(record["top"].values()) == shares.tolist()
        assert record["label"] == predictor.classes[best[0]]
    line = command("predict", model, "a.xyz", "--up", "-y", "--top", 1, "--out", "out")
    assert line == f"a.xyz: {records[0]['label']} {max(records[0]['top'].values()):.1%}\n"
    assert "Nothing is written to out" in command.err


def test_folders_of_frames_and_of_videos(trained, command):
    write(*(f"takes/{take}/{frame}.npy" for take in "ab" for frame in (1, 2, 10)))
    frames = np.stack([layouts.cloud(seed, 40) for seed in range(3)])
    for name in "cd":
        np.save(layouts.made(Path(f"files/{name}.npy")), frames)
    records = command.json("predict", trained("actions"), "takes", "files")
    assert column(records, "path") == ["takes/a", "takes/b", "files/c.npy", "files/d.npy"]
    assert records[0]["top"] == records[2]["top"] != records[1]["top"]
    assert "single cloud" in command.error("predict", trained("actions"), "takes/a/1.npy")


def test_depth_frames(trained, command):
    for t, frame in enumerate(layouts.msr_depth(1, frames=4, points=30)):
        Image.fromarray(frame[78:90, 98:112]).save(layouts.made(Path(f"take.1/{t}.png")))
    words = "predict", trained("limbs"), "take.1", "--out", "out"
    assert "intrinsics" in command.error(*words)
    (record,) = command.json(*words, "--intrinsics", 280, 280, 7, 6, "--depth-scale", 0.001)
    assert record["points"] == 120 and column([record], "out") == ["out/take.1"]
    source = pyg_spectral.read("take.1", intrinsics=(280, 280, 7, 6), depth_scale=0.001)
    torch.testing.assert_close(pyg_spectral.read("out/take.1").pos, source.pos)


def test_labels_are_the_users_integers_and_holes_stay(trained, command):
    np.save("scan.npy", np.insert(runs.tile(5)[0], 3, np.nan, axis=0))
    assert "--out DIR writes" in command("predict", trained("scenes"), "scan.npy")
    command("predict", trained("scenes"), "scan.npy", "--out", "out")
    source, written = pyg_spectral.read("scan.npy"), pyg_spectral.read("out/scan.ply")
    assert torch.equal(written.valid, source.valid) and torch.equal(written.pos, source.pos)
    classes = pyg_spectral.load(trained("scenes"))(source).argmax(dim=1)
    assert written.y.tolist() == [runs.LABELS[i] for i in classes]


def test_laz_output_lies_exactly_over_its_input(trained, command):
    path = runs.write_laz(Path("survey.laz"), 0)
    command("predict", trained("scenes"), path, "--out", "out")
    source, written = laspy.read(path), laspy.read("out/survey.laz")
    for name in {"x", "y", "z", *source.point_format.dimension_names} - {"classification"}:
        np.testing.assert_array_equal(written[name], source[name])
    classes = pyg_spectral.load(trained("scenes"))(path).argmax(dim=1)
    assert list(written.classification) == [runs.LABELS[i] for i in classes]


def test_only_clashing_names_change(trained, command):
    names = ["x/a.xyz", "x/A.npy", "y/a.xyz", "a_2.xyz", "b.v1.xyz"]
    write(*names)
    records = command.json("predict", trained("parts"), *names, "--out", "out")
    assert column(records, "out") == [f"out/{n}.ply" for n in ("a", "A_3", "a_4", "a_2", "b.v1")]
    for record in records:
        assert torch.equal(*(pyg_spectral.read(record[key]).pos for key in ("path", "out")))


def test_inputs_are_never_overwritten(trained, command):
    shutil.copy(runs.write_laz(Path("one/a.laz"), 0, 20), layouts.made(Path("two/a.laz")))
    write("frames/0.npy", "frames/1.npy", "0.xyz")
    before = runs.contents(Path())
    for words in [("one", "--out", "one"), ("frames", "--out", "."), ("frames", "--out", "frames")]:
        task = "limbs" if "frames" in words else "scenes"
        assert "overwrite" in command.error("predict", trained(task), *words)
    assert runs.contents(Path()) == before
    command("predict", trained("scenes"), "one/a.laz", "two/a.laz", "--out", "two", status=1)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_earlier_outputs_are_not_taken_for_inputs(trained, command):
    write("scans/a.xyz")
    for _ in range(2):
        records = command.json("predict", trained("parts"), "scans", "--out", "scans/labelled")
        assert column(records, "out") == ["scans/labelled/a.ply"]


def test_bad_files_are_named_and_the_rest_are_processed(trained, command):
    write("first.xyz", "last.xyz")
    whole = runs.write_laz(Path("cut.laz"), 0).read_bytes()
    bad = {"empty.ply": b"", "cut.laz": whole[:-500], "wrong.pcd": whole, "report.pdf": b"%PDF"}
    for name, content in bad.items():
        Path(name).write_bytes(content)
    Path("hollow").mkdir()
    names = ["hollow", *bad, "missing.ply"]
    records = command.json("predict", trained("shapes"), "first.xyz", *names, "last.xyz", status=1)
    assert column(records, "path") == ["first.xyz", "last.xyz"]
    for name, line in zip(names, command.err.splitlines(), strict=True):
        assert line.startswith("error: ") and line.count(name) == 1


def test_a_category_limits_the_parts(command, tmp_path):
    runs.run("parts", "run", data=layouts.shapenet_part(tmp_path / "data"))
    write("a.xyz")
    assert "one of Airplane, Cap" in command.error("predict", "run", "a.xyz")
    command("predict", "run", "a.xyz", "--category", "cap", "--votes", 2, "--out", "out")
    assert set(pyg_spectral.read("out/a.ply").y.tolist()) <= {6, 7}
