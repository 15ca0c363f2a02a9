"""Playing a recording to a stream."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_geometric.data import Data

from pyg_spectral import io
from pyg_spectral.inference.streaming import Action, Stream
from pyg_spectral.io.reader import is_video_folder, read_frames
from pyg_spectral.progress import progress
from pyg_spectral.transforms.geometry import positions
from pyg_spectral.transforms.views import frame_numbers, rows_by_frame, view_of


def _frames(data: Data) -> Iterator[tuple[int, Data | None]]:
    if data.get("batch") is not None and data.batch.any():
        raise ValueError("expected one recording, not a batch")
    if data.get("time") is None:
        raise ValueError("a timeline needs a video, and this is a single cloud")
    data = Data(**data.to_dict())
    frames = rows_by_frame(data) if len(positions(data)) else []
    for time, rows in zip(frame_numbers(data, frames).tolist(), frames, strict=True):
        yield time, view_of(data, rows)


def timeline(
    stream: Stream, recording: Data | str | os.PathLike, read_options: dict[str, Any]
) -> tuple[list[Action], int]:
    """The actions and the number of frames. A folder's frames are read one at a time."""
    if isinstance(recording, Data):
        frames = _frames(recording)
    elif is_video_folder(Path(recording)):
        frames = read_frames(recording, **read_options)
    else:
        frames = _frames(io.read(recording, **read_options))
    actions, time = list[Action](), -1
    for time, frame in progress(frames, "Finding actions", unit="frame"):
        actions += stream.push(frame, time)
    return actions + stream.flush(), time + 1
