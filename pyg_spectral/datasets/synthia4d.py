import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_counts
from pyg_spectral.datasets.base import number_groups
from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.listing import entries, holds, lines
from pyg_spectral.datasets.samples import make_sample
from pyg_spectral.datasets.store import Sample
from pyg_spectral.origin import as_origin

RAW_IDS = {
    "building": 2,
    "road": 3,
    "sidewalk": 4,
    "fence": 5,
    "vegetation": 6,
    "pole": 7,
    "car": 8,
    "traffic sign": 9,
    "pedestrian": 10,
    "bicycle": 11,
    "lane marking": 12,
    "traffic light": 15,
}
_SEQUENCES = {  # The published lists' sequences.
    "train": r"(?!SYNTHIA-SEQS-0[56]).*",
    "val": r"SYNTHIA-SEQS-05-FOG",
    "test": r"SYNTHIA-SEQS-06-(SPRING|SUNSET)",
}
_FRAMES = "SYNTHIA-SEQS-*.npz"
_WEIGHTS = "labelweights.npz"


@dataclass(eq=False, repr=False)
class Synthia4D(FileDataset):
    r"""The driving sequences from the "The SYNTHIA Dataset" paper, as processed for the
    `"MeteorNet" <https://arxiv.org/abs/1910.09165>`_ paper.

    A sample is the clip that ends at one frame, oldest frame first, with :obj:`origin` at the
    newest frame's camera. Where an earlier frame is absent, the one after it is repeated. In the
    validation and test splits only the newest frame is labelled, so that each frame is scored
    once. :obj:`groups` holds the sequences. Takes the arguments of :class:`FileDataset`, and:

    Args:
        clip_length (int, optional): The frames in a clip. (default: :obj:`3`)

    Example:
        >>> import numpy as np
        >>> from pyg_spectral.datasets import Synthia4D
        >>> frame = {"rgb": np.ones((4, 3)), "semantic": [3, 3, 8, 0], "center": np.zeros(3)}
        >>> np.savez("SYNTHIA-SEQS-01-DAWN-000000.npz", pc=np.random.rand(4, 3), **frame)
        >>> Synthia4D(".", clip_length=2)[0].time.tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
    """

    _: KW_ONLY
    clip_length: int = 3

    up = "-y"
    tasks = ("segmentation",)
    instructions = (
        "Get the SYNTHIA video sequences from https://synthia-dataset.net and process them with "
        "semantic_seg_synthia/data_prep in https://github.com/xingyul/meteornet. Put the frames, "
        "SYNTHIA-SEQS-<sequence>-<frame>.npz, in one folder, and {train,val,test}_raw.txt in it "
        "or beside it."
    )
    _view_options = ("clip_length",)

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return holds(folder, _FRAMES, _WEIGHTS, "t*_raw.txt", "data_prep/t*_raw.txt") and (
            holds(folder, _FRAMES, f"*/{_FRAMES}") or len(entries(folder, "*.npz")) > 1
        )

    def _prepare(self) -> None:
        check_counts(clip_length=self.clip_length)
        self.classes = list(RAW_IDS)
        present = [part for part in _SEQUENCES if part == self.split or self._sources(part)]
        self.splits = (*present, "trainval") if {"train", "val"} <= {*present} else (*present,)

    def _sources(self, part: str) -> list[Path]:
        frames = next(self.folder.glob(_FRAMES), None) or next(
            self.folder.glob(f"*/{_FRAMES}"), None
        )
        folder = frames.parent if frames else self.folder
        name = f"{part}_raw.txt"
        for place in (folder, folder.parent, folder.parent / "data_prep"):
            if (place / name).is_file():
                paths = (Path(line.split()[0]) for line in lines(place / name))
                return sorted({folder / f"{p.parent.parent.name}-{p.stem}.npz" for p in paths})
        found = (path for path in entries(folder, "*.npz") if path.name != _WEIGHTS)
        return [path for path in found if re.fullmatch(_SEQUENCES[part], _parse(path.stem)[0])]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        with np.load(source) as frame:
            origin = frame["center"].astype(np.float64).reshape(1, 3)
            matches = frame["semantic"].reshape(-1, 1) == list(RAW_IDS.values())
            y = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
            data = make_sample(frame["pc"], rgb=frame["rgb"], y=y)
        data.digest = point_digest(data)  # A clip is known by the frame that ends it.
        data.origin = torch.from_numpy(origin)
        yield source.stem, data

    def _arrange(self, notes: dict[str, Any]) -> None:
        rows = {_parse(name): i for i, name in enumerate(self._names)}
        self._clips = []
        for i, (sequence, number) in enumerate(map(_parse, self._names)):
            clip = [i]
            for age in range(1, self.clip_length):
                clip.append(rows.get((sequence, number - age), clip[-1]))
            self._clips.append(clip[::-1])

    def _sample(self, idx: int) -> Data:
        frames = [store[row] for store, row in (self._rows[i] for i in self._clips[idx])]
        pos, rgb, y = (torch.cat([frame[key] for frame in frames]) for key in ("pos", "rgb", "y"))
        sizes, origin = [len(frame["pos"]) for frame in frames], frames[-1]["origin"].float()
        if self.split in ("val", "test"):
            y[: -sizes[-1]] = -1
        time = torch.from_numpy(np.repeat(np.arange(len(frames)), sizes))
        return Data(pos=pos.sub_(origin), rgb=rgb, y=y, time=time, origin=as_origin(origin))

    def _group(self, names: list[str]) -> list[int]:
        return number_groups([_parse(name)[0] for name in names])


def _parse(name: str) -> tuple[str, int]:
    """A frame's sequence and number."""
    sequence, _, number = name.rpartition("-")
    return (sequence, int(number)) if number.isdecimal() else (name, 0)
