"""Runs the manual's code: Python blocks as they stand, and each ``pyg-spectral`` shell line."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import laspy
import layouts
import numpy as np
import pytest
import trimesh
from PIL import Image

from pyg_spectral import cli
from pyg_spectral.datasets import ProceduralActions, ProceduralShapes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BRIEFLY = ["train.epochs=1", "train.steps_per_epoch=2", "train.batch_size=2"]


def write_tile(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    tile = laspy.create(point_format=0)
    tile.header.offsets = [5e5, 4e6, 0]
    tile.x, tile.y, tile.z = (np.random.default_rng(seed).random((600, 3)) * 20 + [5e5, 4e6, 0]).T
    tile.classification = 1 + (np.asarray(tile.z) < 10)
    tile.write(path)


def write_user_files():
    for i in range(10):
        Path(f"shapes/{'ab'[i % 2]}").mkdir(parents=True, exist_ok=True)
        trimesh.creation.box([1, 1 + i, 2]).export(f"shapes/{'ab'[i % 2]}/{i}.off")
    for suffix in "off", "stl":
        trimesh.creation.box().export(f"chair.{suffix}")
    for seed, name in enumerate(["scans/train/a", "scans/train/b", "scans/test/c", "survey"]):
        write_tile(Path(f"{name}.laz"), seed)
    for i, video in enumerate(ProceduralActions(size=10)):
        Path(f"videos/{'ab'[i % 2]}").mkdir(parents=True, exist_ok=True)
        np.savez(f"videos/{'ab'[i % 2]}/{i}.npz", pos=video.pos, time=video.time)
    layouts.radar(Path("radar"))
    Path("frames").mkdir()
    for i in range(3):
        Image.fromarray(np.full((12, 16), 1000 + i, np.uint16)).save(f"frames/{i}.png")
    np.savetxt("scan.xyz", ProceduralShapes(size=1)[0].pos)
    layouts.modelnet_hdf5(Path("datasets/modelnet40"), train=40)
    layouts.modelnet_hdf5(Path("datasets/modelnet40_ply_hdf5_2048"))
    layouts.s3dis(Path("datasets/stanford_indoor3d"), "npy")
    layouts.msr_action3d(Path("datasets/msr_action3d"), subjects=(1, 2, 3, 6))
    rows = [
        f"{path},{path.parent.name},p{int(path.stem) // 2}" for path in Path("shapes").glob("*/*")
    ]
    Path("shapes.csv").write_text("\n".join(["path,label,group", *rows]))


def run_shell_line(words):
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "pyg-spectral":
        few = ["few_shot.folds=2", "few_shot.way=2", "few_shot.shot=2"] * (
            "fewshot" in "".join(words)
        )
        shorter = {"train": BRIEFLY + few, "analyze": ["--samples", "16"]}.get(words[1], [])
        assert cli.main([*words[1:], *shorter]) == 0, words


@pytest.mark.filterwarnings("ignore:.* of 68 rooms")  # The stand-in for S3DIS has two.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_page_runs(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```(python|toml|console|bash)\n(.*?)^```", page.read_text(), re.S | re.M)
    if not blocks:
        pytest.skip("no code")
    monkeypatch.chdir(tmp_path)
    write_user_files()
    monkeypatch.setattr(sys, "path", sys.path.copy())
    names = {"__name__": "__main__"}
    for language, code in blocks:
        if named := re.match(r"# (\S+\.(py|toml))\n", code):  # A file that later commands use.
            Path(named[1]).write_text(code)
        if named or language == "toml":
            continue
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line.removeprefix("$ "), comments=True):
                run_shell_line(words)
