"""A classifier's test accuracy on inputs that are sampled unlike its training data."""

import argparse
import math
from collections.abc import Callable
from functools import partial

import torch
from torch_geometric.data import Data

import pyg_spectral
from benchmarks.measure import row
from pyg_spectral.datasets import open_dataset

Change = Callable[[Data], Data]


def thinned(data: Data, count: int) -> Data:
    return Data(pos=data.pos[torch.randperm(len(data.pos))[:count]])


def uneven(data: Data) -> Data:
    """Keeps all points at one end, and a tenth at the other."""
    along = data.pos @ torch.randn(3)
    share = 1 - 0.9 * (along - along.min()) / (along.max() - along.min())
    return Data(pos=data.pos[torch.rand(len(share)) < share])


def noisy(data: Data) -> Data:
    radius = (data.pos - data.pos.mean(dim=0)).norm(dim=1).max()
    return Data(pos=data.pos + 0.01 * radius * torch.randn_like(data.pos))


def turned(data: Data, degrees: float) -> Data:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return Data(pos=data.pos @ torch.tensor([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]]))


def replayed(
    data: Data, order: Callable[[list[int]], list[int]] = list, count: int | None = 1024
) -> Data:
    """Draws each frame anew, so that a repeated one has noise as a sensor's would."""
    frames = data.pos.split(data.time.unique_consecutive(return_counts=True)[1].tolist())
    shown = [frames[i] for i in order(list(range(len(frames))))]
    parts = [pos[torch.randperm(len(pos))[:count]] if count else pos for pos in shown]
    sizes = torch.tensor([len(part) for part in parts])
    return Data(pos=torch.cat(parts), time=torch.repeat_interleave(sizes))


SHAPES: dict[str, Change] = {
    "1,024 points": partial(thinned, count=1024),
    "512 points": partial(thinned, count=512),
    "256 points": partial(thinned, count=256),
    "Ten times as dense at one end": uneven,
    "Noise of 1% of the radius": noisy,
    "Turned by 90°": partial(turned, degrees=90),
    "Turned by 45°": partial(turned, degrees=45),
}
VIDEOS: dict[str, Change] = {
    "1,024 points a frame": replayed,
    "Every pixel, in scan order": partial(replayed, count=None),
    "128 points a frame": partial(replayed, count=128),
    "Every second frame": partial(replayed, order=lambda frames: frames[::2]),
    "Each frame three times": partial(replayed, order=lambda frames: sorted(frames * 3)),
    "The action four times": partial(replayed, order=lambda frames: frames * 4),
    "80 still frames at each end": partial(
        replayed, order=lambda frames: frames[:1] * 80 + frames + frames[-1:] * 80
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.robustness", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", help="ModelNet40's or MSR-Action3D's folder")
    args = parser.parse_args()
    predictor = pyg_spectral.load(args.model)
    takes_videos = predictor.clip_length > 1
    dataset = open_dataset(args.data, "test", **({"max_points": None} if takes_videos else {}))
    labels = torch.cat([data.y for data in dataset])
    for name, change in (VIDEOS if takes_videos else SHAPES).items():
        torch.manual_seed(0)
        found = torch.stack(list(predictor.predict_all(map(change, dataset), dataset.up)))
        row(name, f"{(found.argmax(dim=1) == labels).float().mean():.1%}")


if __name__ == "__main__":
    main()
