"""The bundled video model in furnished rooms, on long recordings and on a stream."""

import argparse
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
import torch
from numpy import ndarray
from numpy.random import Generator
from scipy.io import loadmat
from torch_geometric.data import Data

import pyg_spectral
from benchmarks.measure import row
from pyg_spectral.inference import Action, Predictor
from pyg_spectral.transforms import DepthToPoints, RemoveBackground

FOCAL = 280.0
to_points = DepthToPoints((FOCAL, FOCAL, 160, 120))
IDLE = "held", "noisy", "empty"


def room_for(depth: ndarray, rng: Generator) -> ndarray:
    """The depth map of a floor under the person's feet, a wall behind them and three boxes."""
    pos = to_points(Data(depth=torch.from_numpy(depth[::4]))).pos.numpy()
    low, high = np.quantile(pos, [0.002, 0.998], axis=0)
    height, floor, middle = high[1] - low[1], high[1], np.median(pos, axis=0)
    wall = high[2] + rng.uniform(0.15, 0.8) * height
    boxes = [([-1e4, floor, 1], [1e4, 1e4, 1e4]), ([-1e4, -1e4, wall], [1e4, 1e4, 1e4])]
    for side in -1, 1, rng.choice([-1, 1]):
        size = rng.uniform([0.2, 0.25, 0.15], [0.5, 1.0, 0.3]) * height
        x = middle[0] + side * (rng.uniform(0.35, 0.7) * height + size[0] / 2)
        z = rng.uniform(middle[2], wall - size[2] / 2)
        boxes.append(([x - size[0] / 2, floor - size[1], z], [x + size[0] / 2, floor, z + size[2]]))
    rows, columns = np.mgrid[:240, :320] + 1e-3
    rays = np.stack([(columns - 160) / FOCAL, (rows - 120) / FOCAL, np.ones((240, 320))])
    room = np.full((240, 320), np.inf)
    for corners in boxes:
        ends = np.array(corners)[..., None, None] / rays
        enters, leaves = ends.min(axis=0).max(axis=0), ends.max(axis=0).min(axis=0)
        room = np.where((enters > 0) & (enters < leaves), np.minimum(room, enters), room)
    return room.astype(np.float32)


def furnished(depth: ndarray, room: ndarray, rng: Generator) -> ndarray:
    """The person before the room, whose depth has a noise of 0.3%."""
    noise = 1 + 0.003 * rng.standard_normal(depth.shape, np.float32)
    return np.where(depth > 0, depth, (room * noise).round())


def as_video(depth: ndarray, **more: torch.Tensor) -> Data:
    return to_points(Data(depth=torch.from_numpy(depth), **more))


def videos(files: Iterable[Path]) -> Iterator[tuple[ndarray, int]]:
    for file in files:
        depth = np.moveaxis(loadmat(file)["depth"], 2, 0)
        yield np.ascontiguousarray(depth, np.float32), int(file.name[1:3]) - 1


def rooms(predictor: Predictor, files: Sequence[Path]) -> None:
    """The transform alone is measured on every fifth video."""
    rng, right, shares = np.random.default_rng(0), [], []
    for number, (depth, label) in enumerate(videos(files)):
        plain, person = as_video(depth), torch.from_numpy(depth > 0)
        whole = as_video(furnished(depth, room_for(depth, rng), rng), person=person)
        right.append([int(predictor(video).argmax()) == label for video in (plain, whole)])
        if number % 5 == 0:
            kept = RemoveBackground()(whole).person
            shares.append([kept.sum() / person.sum(), 1 - (~kept).sum() / (~whole.person).sum()])
    names = "Accuracy alone", "Accuracy in a room", "Of the person, kept", "Of the room, removed"
    for name, share in zip(names, [*np.mean(right, 0), *np.mean(shares, 0)], strict=True):
        row(name, f"{share:.1%}")


def idle(depth: ndarray, kind: str, count: int, rng: Generator) -> ndarray:
    """The frame as it is, with new noise and holes each time, or with nobody in it."""
    frames = np.repeat(depth[None] * (kind != "empty"), count, axis=0)
    if kind == "noisy":
        seen = frames > 0
        factors = rng.normal(1, 0.003, seen.sum()) * (rng.random(seen.sum()) > 0.05)
        frames[seen] *= factors
    return frames


def f1(found: Sequence[Action], truth: Sequence[Action]) -> float:
    """A hit has the right label, and at least half of the two spans' union is common to them."""

    def hits(a: Action, b: Action) -> bool:
        common = min(a.end, b.end) - max(a.start, b.start) + 1
        return a.label == b.label and 2 * common >= max(a.end, b.end) - min(a.start, b.start) + 1

    count = sum(any(hits(own, other) for other in found) for own in truth)
    return 2 * count / (len(found) + len(truth))


def timeline(predictor: Predictor, files: Sequence[Path]) -> None:
    """Joins the videos in a random order, with 15 to 45 idle frames of each kind in turn."""
    rng, stream = np.random.default_rng(0), predictor.stream()
    found, truth, start = list[Action](), list[Action](), 0
    shuffled = [files[index] for index in rng.permutation(len(files))]
    for (depth, label), kind in zip(videos(shuffled), cycle(IDLE), strict=False):
        truth.append(Action(predictor.classes[label], start, start + len(depth) - 1, 1))
        for frame in (*depth, *idle(depth[-1], kind, rng.integers(15, 46), rng)):
            found += stream.push(as_video(frame))
            start += 1
    found += stream.flush()
    row("Timeline F1", f"{f1(found, truth):.3f} ({len(found)} actions for {len(truth)} videos)")


def _recording(files: Sequence[Path], in_room: bool) -> ndarray:
    rng, shown = np.random.default_rng(0), [depth for depth, _ in videos(files[:: len(files) // 6])]
    depth = np.concatenate([x for own in shown for x in (own, idle(own[-1], "noisy", 30, rng))])
    return furnished(depth, room_for(depth, rng), rng) if in_room else depth


def speed(predictor: Predictor, files: Sequence[Path]) -> None:
    """From depth maps to actions, in one thread's CPU time."""
    torch.set_num_threads(1)
    predictor(as_video(next(videos(files))[0]))
    for name, in_room in ("person alone", False), ("in a room", True):
        stream, times = predictor.stream(), []
        for frame in _recording(files, in_room):
            began = time.process_time()
            stream.push(as_video(frame))
            times.append(time.process_time() - began)
        row(f"Stream, {name}", f"{1 / np.mean(times):.0f} frames/s, slowest {max(times):.2f} s")


def memory(predictor: Predictor, files: Sequence[Path]) -> None:
    """One action in 1,000 frames of 300 points."""
    frames = [as_video(frame).pos[::24] for frame in next(videos(files))[0]]
    endless, stream = cycle(frames + frames[-1:] * (1000 - len(frames))), predictor.stream()
    for first, last in (0, 1000), (1000, 100_000):
        actions = sum(len(stream.push(frame)) for frame in islice(endless, last - first))
        heap, resident = psutil.heap_info(), psutil.Process().memory_info().rss
        sizes = f"{(heap.heap_used + heap.mmap_used) / 1e6:.1f} MB in use, {resident / 1e6:.0f} MB"
        row(f"Memory after {last:,} frames", f"{sizes} resident ({actions} more actions)")


STUDIES = {study.__name__: study for study in (memory, rooms, timeline, speed)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.videos", description=__doc__)
    parser.add_argument("data", type=Path, help="MSR-Action3D's folder of .mat files")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--every", type=int, default=1, help="use only every so many videos")
    args = parser.parse_args()
    files = sorted(args.data.glob("a*_sdepth.mat"))
    files = [file for file in files if (int(file.name[5:7]) > 5) == (args.split == "test")]
    predictor = pyg_spectral.load("sts-mixer-msr")
    for name in args.only:
        STUDIES[name](predictor, files[:: args.every])


if __name__ == "__main__":
    main()
