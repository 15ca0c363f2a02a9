from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts, check_optional_counts
from pyg_spectral.datasets.base import TASKS, PointDataset
from pyg_spectral.datasets.cache import digest
from pyg_spectral.datasets.figure import BODY_PARTS, MOTIONS, draw_action
from pyg_spectral.datasets.samples import sample_seed
from pyg_spectral.datasets.solids import SHAPE_PARTS, SHAPES, draw_shape
from pyg_spectral.progress import progress

_SIZES = {"train": 40, "test": 16}  # Samples of each class.


@dataclass(eq=False, repr=False)
class ProceduralDataset(PointDataset):
    r"""A data set that is generated, not read. A sample depends only on its split, its index and
    the options.

    Args:
        split (str, optional): :obj:`"train"` or :obj:`"test"`. (default: :obj:`"train"`)
        transform (callable, optional): Applied to a sample at every access.
            (default: :obj:`None`)
        task (str, optional): :obj:`"segmentation"` labels each point with its part, and
            :obj:`"pretraining"` gives no labels. (default: :obj:`"classification"`)
        size (int, optional): The number of samples. (default: 40 of each kind for training, 16
            for testing)
        num_points (int, optional): The points in a cloud or frame.
        seed (int, optional): Chooses another set of samples. (default: :obj:`0`)

    Example:
        >>> from pyg_spectral.datasets import ProceduralDataset, open_dataset
        >>> isinstance(open_dataset("procedural:shapes", size=1), ProceduralDataset)
        True
    """

    split: str = "train"
    transform: Callable[[Data], Data] | None = None
    _: KW_ONLY
    task: str = "classification"
    size: int | None = None
    num_points: int = 512
    seed: int = 0

    up = "y"
    _kinds: ClassVar[tuple[str, ...]]
    _parts: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        super().__init__(transform=self.transform)
        check_choice("split", self.split, self.splits)
        check_choice("task", self.task, TASKS)
        check_counts(num_points=self.num_points)
        check_optional_counts(size=self.size)
        size = self.size or _SIZES[self.split] * len(self._kinds)
        labels = {"classification": self._kinds, "segmentation": self._parts}
        self.classes = list(labels.get(self.task, ()))
        self._names = [f"{self._kinds[i % len(self._kinds)]}_{i:04d}" for i in range(size)]
        draw, *sizes = self._recipe()
        self._key = (draw, self._kinds, f"{self.seed} {self.split}", size, *sizes)
        self.fingerprint = digest(type(self).__name__, self.task, self._key[1:])
        _generate(*self._key)  # Now, so that forked workers inherit the samples.

    def _recipe(self) -> tuple:
        """The function that draws a sample, followed by its size arguments."""
        raise NotImplementedError

    def get(self, idx: int) -> Data:
        sample = {key: value.clone() for key, value in _generate(*self._key)[idx].items()}
        if self.task == "classification":
            sample["y"] = torch.tensor([idx % len(self._kinds)])
        elif self.task == "pretraining":
            del sample["y"]
        return Data(**sample)


@dataclass(eq=False, repr=False)
class ProceduralShapes(ProceduralDataset):
    r"""Eight kinds of object composed of simple solids, with random proportions, a random turn
    about the y axis and noise. Takes the arguments of :class:`ProceduralDataset`;
    :obj:`num_points` defaults to :obj:`512`.

    Example:
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> ProceduralShapes(task="segmentation", size=8, num_points=64)[0]
        Data(y=[64], pos=[64, 3])
    """

    _kinds = tuple(SHAPES)
    _parts = SHAPE_PARTS

    def _recipe(self) -> tuple:
        return draw_shape, self.num_points


@dataclass(eq=False, repr=False)
class ProceduralActions(ProceduralDataset):
    r"""Six motions of an articulated figure. Some differ only in their direction in time, others
    only in which limb moves.

    Takes the arguments of :class:`ProceduralDataset` (:obj:`num_points` defaults to :obj:`128`),
    and:

    Args:
        frames (int, optional): The length of the shortest videos. The longest have half as many
            frames again. (default: :obj:`8`)

    Example:
        >>> from pyg_spectral.datasets import ProceduralActions
        >>> video = ProceduralActions(size=6, num_points=32)[0]
        >>> int((video.time == 0).sum())
        32
    """

    _: KW_ONLY
    num_points: int = 128
    frames: int = 8

    _kinds = tuple(MOTIONS)
    _parts = BODY_PARTS

    def _recipe(self) -> tuple:
        check_counts(frames=self.frames)
        return draw_action, self.num_points, self.frames


@lru_cache(maxsize=8)  # Kept outside the data sets, so that pickling one copies no samples.
def _generate(
    draw: Callable[..., Data], kinds: tuple[str, ...], stream: str, size: int, *sizes: int
) -> list[dict[str, Tensor]]:
    rows = progress(range(size), "Generating samples", unit="sample")
    generators = (np.random.default_rng([sample_seed(0, stream), i]) for i in rows)
    return [draw(kinds[i % len(kinds)], rng, *sizes).to_dict() for i, rng in enumerate(generators)]
