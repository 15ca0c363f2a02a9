"""A model for surveys against a random forest: its scores, its robustness, and large files.

``python -m benchmarks.lidar PART MODEL DIR``, where DIR has LAZ files in ``train`` and ``test``.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import laspy
import numpy as np
from sklearn.metrics import jaccard_score

import pyg_spectral
from benchmarks import forest
from benchmarks.measure import row, table
from pyg_spectral.inference import Predictor
from pyg_spectral.inference.labelling import Labeller

CLASSES, UNSCORED = [1, 2, 3, 4, 5, 6], [0, 7, 9, 18, 65, 66, 67]
SIDE = 50  # Of a tile, in metres.
Labels = Callable[[laspy.LasData], np.ndarray]


def _tiles(folder: Path) -> list[laspy.LasData]:
    return [laspy.read(path) for path in sorted(folder.glob("*.laz"))]


def _forest(data: Path) -> forest.RandomForestClassifier:
    tiles = _tiles(data / "train")
    return forest.train(tiles, [np.array(las.classification, int) for las in tiles])


def predicted(predictor: Predictor, las: laspy.LasData) -> np.ndarray:
    """The classes in the file that ``predict`` writes."""
    with TemporaryDirectory() as folder:
        las.write(source := Path(folder, "tile.las"))
        options = {"up": None, "category": None, "votes": 0}
        labeller = Labeller(predictor, Path(folder, "out"), False, 1, options, {}, keep=())
        record = labeller.label(source, Path(folder, "out", "tile"), set())
        return np.asarray(laspy.read(record["out"])[record["field"]])


def _sides(model: str, trees: forest.RandomForestClassifier) -> dict[str, Labels]:
    ours = partial(predicted, pyg_spectral.load(model))
    return {"Ours": ours, "Forest": partial(forest.label, trees)}


def _copy(las: laspy.LasData, rows: slice | np.ndarray = slice(None)) -> laspy.LasData:
    return laspy.LasData(deepcopy(las.header), las.points[rows].copy())


def _changes(tile: laspy.LasData) -> Iterator[tuple[str, laspy.LasData]]:
    """Points that no longer belong to their class get class 0."""
    yield "As it is", tile
    for name, factor in ("times", 16), ("divided by", 1 / 16):
        las = _copy(tile)
        las.intensity = (tile.intensity * float(factor)).round().clip(max=65535)
        yield f"Intensity {name} 16", las
    draws = np.random.default_rng(0).random(len(tile))
    las = _copy(tile)
    las.z = np.asarray(las.z) - 60 * (draws < 0.001)
    las.classification[draws < 0.001] = 0
    yield "One point in 1,000 sunk 60 m", las
    yield "A fifth of the points", _copy(tile, draws < 0.2)


def scores(model: str, data: Path, _: Sequence[int]) -> None:
    sides = _sides(model, _forest(data))
    table("Test tiles", "Labeller", "mIoU", *(f"Class {value}" for value in CLASSES))
    for versions in zip(*map(_changes, _tiles(data / "test")), strict=True):
        truth = np.concatenate([las.classification for _, las in versions])
        counts = truth > 0
        for side, label in sides.items():
            found = np.concatenate([label(las) for _, las in versions])
            ious = 100 * jaccard_score(truth[counts], found[counts], labels=CLASSES, average=None)
            row(versions[0][0], side, *(f"{iou:.1f}" for iou in (ious.mean(), *ious)))


def _merged(values: np.ndarray, known: Sequence[int] = (2, 5, 6)) -> np.ndarray:
    """Vegetation becomes 5, and any class that is not ``known`` 1. Noise and water become -1."""
    merged = np.where(np.isin(values, (3, 4)), 5, values.astype(int))
    merged[~np.isin(merged, known)] = 1
    return np.where(np.isin(values, UNSCORED), -1, merged)


def transfer(model: str, data: Path, _: Sequence[int]) -> None:
    """Each folder in ``test`` is another survey. What it does not tell apart is merged."""
    tiles = _tiles(data / "train")
    trees = forest.train(tiles, [_merged(np.array(las.classification)) for las in tiles])
    table("Survey", "Labeller", "mIoU", "Accuracy", "IoU of each class")
    for survey in sorted((data / "test").iterdir()):
        tiles = _tiles(survey)
        truth = _merged(np.concatenate([las.classification for las in tiles]))
        truth, counts, known = truth[truth >= 0], truth >= 0, np.unique(truth[truth >= 0]).tolist()
        for side, label in _sides(model, trees).items():
            found = _merged(np.concatenate([label(las) for las in tiles]), known)[counts]
            ious = 100 * jaccard_score(truth, found, labels=known, average=None)
            each = ", ".join(f"{value}: {iou:.1f}" for value, iou in zip(known, ious, strict=True))
            row(
                survey.name,
                side,
                f"{ious.mean():.1f}",
                f"{100 * np.mean(found == truth):.1f}",
                each,
            )


def write_mosaic(path: Path, tiles: list[laspy.LasData], points: int) -> None:
    """A square survey of the tiles, repeated."""
    columns, left = max(1, round((points / np.mean(list(map(len, tiles)))) ** 0.5)), points
    with laspy.open(path, "w", header=deepcopy(tiles[0].header)) as writer:
        for place, tile in zip(count(), cycle(tiles)):
            part = tile.points[:left].copy()
            for axis, steps in zip("XY", divmod(place, columns), strict=True):
                corner = tiles[0][axis].min() + steps * round(SIDE / tile.header.x_scale)
                part[axis] = part[axis] - tile[axis].min() + corner
            writer.write_points(part)
            if not (left := left - len(part)):
                return


def _cost(*arguments: object) -> tuple[float, float]:
    """A Python process's seconds of CPU time, in all its threads, and its peak memory in GB."""
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def speed(model: str, data: Path, sizes: Sequence[int]) -> None:
    """From start-up to the written LAZ. The model ``forest`` is the forest."""
    table("Points", "CPU time", "Points a second", "Peak memory")
    with TemporaryDirectory() as name:
        folder, tiles = Path(name), _tiles(data / "train")
        survey, stored = folder / "survey.laz", folder / "forest.joblib"
        command = ["pyg_spectral", "predict", model, survey, "--out", folder / "out", "--overwrite"]
        if model == "forest":
            joblib.dump(_forest(data), stored)
            command = ["benchmarks.forest", stored, survey, folder / "out.laz"]
        for points in sizes:
            write_mosaic(survey, tiles, points)
            time, memory = _cost(*command)
            row(f"{points:,}", f"{time:.1f} s", f"{points / time:,.0f}", f"{memory:.2f} GB")


def main() -> None:
    parts = {"scores": scores, "transfer": transfer, "speed": speed}
    parser = argparse.ArgumentParser("python -m benchmarks.lidar")
    parser.add_argument("part", choices=parts)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--millions", type=float, nargs="+", default=[3, 10, 30])
    args = parser.parse_args()
    parts[args.part](args.model, args.data, [round(1e6 * size) for size in args.millions])


if __name__ == "__main__":
    main()
