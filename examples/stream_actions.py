"""Live recognition: a recording is played at its sensor's rate, and each action is printed."""

import argparse
import time
from collections.abc import Iterator

import torch
from torch_geometric.data import Data

import pyg_spectral
from pyg_spectral.datasets import ProceduralActions
from pyg_spectral.inference import Action


def generated_recording() -> Data:
    """A figure swings an arm, holds still, and swings it again."""
    video = ProceduralActions(size=6, num_points=600, frames=20)[4]
    frames = int(video.time.max()) + 1
    shown = [*range(frames), *[frames - 1] * 30, *range(frames)]
    pos = video.pos.view(frames, -1, 3)[shown]
    return Data(pos=pos.flatten(0, 1), time=torch.arange(len(shown)).repeat_interleave(600), up="y")


def sensor(recording: Data, rate: float) -> Iterator[Data | None]:
    """Stands in for your camera or radar. It gives ``None`` where it sees nothing."""
    began = time.monotonic()
    for number in range(int(recording.time.max()) + 1):
        time.sleep(max(0, began + number / rate - time.monotonic()))
        is_shown = recording.time == number
        yield recording.subgraph(is_shown) if is_shown.any() else None


def main(path: str | None = None, model: str = "sts-mixer-msr", rate: float = 30) -> list[Action]:
    predictor = pyg_spectral.load(model)
    options = predictor.read_options()  # Such as the columns that the model needs.
    recording = generated_recording() if path is None else pyg_spectral.read(path, **options)
    stream, actions = predictor.stream(), []

    def report(found: list[Action]) -> None:
        for label, start, end, confidence in found:
            print(f"{start / rate:6.1f} to {end / rate:5.1f} s: {label} ({confidence:.0%})")
        actions.extend(found)

    for frame in sensor(recording, rate):
        report(stream.push(frame))
    report(stream.flush())
    return actions


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a recording (default: a generated one)")
    parser.add_argument("--model", default="sts-mixer-msr", help="a checkpoint or a bundled model")
    parser.add_argument("--rate", type=float, default=30, help="frames a second")
    main(**vars(parser.parse_args()))
