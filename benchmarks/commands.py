"""Start-up, and labelling a large scene."""

import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import ConvexHull

from benchmarks.inputs import surfaces, terrain
from benchmarks.measure import ms, row, seconds, table
from pyg_spectral.training import load_recipe, train


def _python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def _write_mesh(path: Path) -> None:
    hull = ConvexHull(surfaces(1, 2000)[0])
    with path.open("w") as file:
        print(f"OFF\n{len(hull.points)} {len(hull.simplices)} 0", file=file)
        np.savetxt(file, hull.points)
        np.savetxt(file, hull.simplices, "3 %d %d %d")


def start_up(folder: Path) -> None:
    _write_mesh(folder / "mesh.off")
    predict = partial(
        _python, "-m", "pyg_spectral", "predict", "sm3d-modelnet40", folder / "mesh.off"
    )
    commands = {
        "pyg-spectral --help": partial(_python, "-m", "pyg_spectral", "--help"),
        "Importing torch and PyG": partial(_python, "-c", "import torch_geometric"),
        "pyg-spectral predict, one mesh": predict,
    }
    table("Command", "Time")
    for name, best in zip(commands, seconds(*commands.values()), strict=True):
        row(name, ms(best))


def _write_survey(path: Path, points: int) -> None:
    path.parent.mkdir(exist_ok=True)
    tile = laspy.create(point_format=0)
    tile.x, tile.y, tile.z = terrain(points).double().numpy().T
    tile.classification = np.asarray(tile.z) > 0
    tile.write(path)


def large_scenes(folder: Path) -> None:
    _write_survey(folder / "train" / "tile.laz", 50_000)
    brief = ["train.epochs=1", "train.steps_per_epoch=2", "data.test=false"]
    train(load_recipe("sm3d-scenes-small", brief), folder / "run", folder)
    table("predict --out, points", "Time", "Peak memory of the process")
    for points in 1_000_000, 10_000_000:
        _write_survey(folder / "scene.laz", points)
        start = time.perf_counter()
        _python(
            "-m",
            "pyg_spectral",
            "predict",
            folder / "run",
            folder / "scene.laz",
            "--out",
            folder / "out",
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        row(f"{points:,}", f"{time.perf_counter() - start:.0f} s", f"{peak:.1f} GB")
