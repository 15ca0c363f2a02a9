import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import torch

from pyg_spectral.arguments import check_optional_counts
from pyg_spectral.datasets.files import FileDataset, check_labels
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.listing import entries
from pyg_spectral.datasets.samples import as_points, in_file_coordinates, sample_seed, thin
from pyg_spectral.datasets.store import Sample
from pyg_spectral.io import read, source_files

# fmt: off
ACTIONS = (
    "high arm wave", "horizontal arm wave", "hammer", "hand catch", "forward punch", "high throw",
    "draw x", "draw tick", "draw circle", "hand clap", "two hand wave", "side boxing", "bend",
    "forward kick", "side kick", "jogging", "tennis swing", "tennis serve", "golf swing",
    "pick up and throw",
)
# fmt: on
_VIDEO = re.compile(r"a\d\d_s\d\d_e\d\d_sdepth\.(bin|mat|npz)")
_LAST_TRAINING_SUBJECT = 5


@dataclass(eq=False, repr=False)
class MSRAction3D(FileDataset):
    r"""The MSR-Action3D depth videos from the "Action Recognition Based on a Bag of 3D Points"
    paper, as :obj:`.bin`, :obj:`.mat` or MeteorNet's :obj:`.npz` files.

    A sample is a whole video in the camera's frame and the sensor's units. Subjects 1 to 5 train
    and 6 to 10 test; :obj:`groups` holds the subjects.

    Takes the arguments of :class:`FileDataset`, and:

    Args:
        max_points (int, optional): The most points kept of each frame, or :obj:`None` for all.
            (default: :obj:`2048`)
        seed (int, optional): Seeds the choice of points. (default: :obj:`0`)

    Example:
        >>> import numpy as np, scipy.io
        >>> from pyg_spectral.datasets import MSRAction3D
        >>> scipy.io.savemat("a03_s06_e01_sdepth.mat", {"depth": np.full((24, 32, 2), 500.0)})
        >>> videos = MSRAction3D(".", "test", max_points=10)
        >>> videos.classes[videos[0].y], videos[0].time.bincount().tolist(), videos.groups
        ('hammer', [10, 10], [6])
    """

    _: KW_ONLY
    max_points: int | None = 2048
    seed: int = 0

    up = "-y"
    instructions = (
        "MSR-Action3D's depth maps come from its author, Wanqing Li (University of Wollongong). "
        "Put the files, named as a01_s01_e01_sdepth.bin (or .mat, or MeteorNet's .npz), in one "
        "folder. Subjects 1 to 5 train and 6 to 10 test."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(_videos(folder))

    def _prepare(self) -> None:
        check_optional_counts(max_points=self.max_points)
        self.classes = list(ACTIONS)

    def _sources(self, part: str) -> list[Path]:
        return [
            video
            for video in _videos(self.folder)
            if (_subject(video.name) <= _LAST_TRAINING_SUBJECT) == (part == "train")
        ]

    def _dependencies(self, source: Path) -> list[Path]:
        return source_files(source)

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        name = _video_name(source)
        seed = sample_seed(self.seed, name)
        video = read(source)
        data = in_file_coordinates(thin(as_points(video, None, seed), self.max_points, seed))
        data.digest = point_digest(video)
        data.y = torch.tensor([int(name[1:3]) - 1])
        yield name, check_labels(data, range(len(ACTIONS)))

    def _group(self, names: list[str]) -> list[int]:
        return [_subject(name) for name in names]


def _videos(folder: Path) -> list[Path]:
    """One file for each video, though converted copies may lie beside the originals."""
    files = (path for path in entries(folder, "a*") if _VIDEO.fullmatch(path.name))
    return list({_video_name(path): path for path in files}.values())


def _video_name(path: Path) -> str:
    return path.stem.removesuffix("_sdepth")


def _subject(name: str) -> int:
    return int(name[5:7])
