"""Every command that reads points, on the survey's awkward inputs as files."""

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import laspy
import numpy as np
from torch_geometric.data import Batch

from benchmarks.measure import row, table
from benchmarks.survey import awkward_batches
from pyg_spectral.cli import main


def _write(batch: Batch, folder: Path) -> None:
    """A folder of two classes and, for the commands that take one file, all its points in one."""
    for number, cloud in enumerate(batch.to_data_list()):
        path = folder / "data" / f"class{number % 2}" / f"{number}.xyz"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, cloud.pos)
    np.savetxt(folder / "whole.xyz", whole := batch.pos + batch.batch[:, None] / 2)
    survey = laspy.create(point_format=0)
    survey.x, survey.y, survey.z = 10 * whole.double().numpy().T
    survey.write(folder / "survey.las")


def commands(folder: Path, model: Path) -> dict[str, list[object]]:
    data, whole = ("--data", folder / "data"), folder / "whole.xyz"
    brief = "train.epochs=1", "train.steps_per_epoch=2"
    return {
        "train, 2 steps": ["train", "sm3d-modelnet40-small", *data, "--out", model, *brief],
        "eval": ["eval", model, *data],
        "predict, each cloud": ["predict", "sm3d-modelnet40", folder / "data"],
        "predict, all as one shape": ["predict", "sm3d-modelnet40", whole],
        "predict, all as one survey": ["predict", "spectral-unet-airborne", folder / "survey.las"],
        "spectrum": ["spectrum", whole, "--out", folder / "bands.png"],
        "spectrum --graph surface": [
            *("spectrum", whole, "--graph", "surface", "--out", folder / "surface.png")
        ],
        "analyze": ["analyze", model, *data, "--out", folder / "analysis"],
    }


def _seconds(words: list[object]) -> str:
    said, start = io.StringIO(), time.process_time()
    with redirect_stdout(said), redirect_stderr(said):
        status = main(list(map(str, words)))
    return f"{time.process_time() - start:.2f}" + " (refused)" * bool(status)


def run(folder: Path) -> None:
    batches, columns = awkward_batches("cpu"), {}
    del batches["1 cloud"]
    # The first pass imports and loads what the others need.
    for name, batch in [("warm-up", batches["32 equal"]), *batches.items()]:
        _write(batch, own := folder / name)
        columns[name] = {key: _seconds(words) for key, words in commands(own, own / "run").items()}
    table("Processor seconds, after start-up", *batches)
    for command in columns["warm-up"]:
        row(command, *(columns[name][command] for name in batches))
