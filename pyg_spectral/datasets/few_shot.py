from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice, check_counts
from pyg_spectral.datasets.base import PointDataset
from pyg_spectral.datasets.cache import digest
from pyg_spectral.datasets.files import FileDataset, check_labels
from pyg_spectral.datasets.listing import holds
from pyg_spectral.datasets.modelnet import MODELNET40
from pyg_spectral.datasets.opening import open_dataset
from pyg_spectral.datasets.samples import make_sample
from pyg_spectral.datasets.store import Sample
from pyg_spectral.io import load_restricted_pickle
from pyg_spectral.progress import progress

TEST_SHAPES = 20


def few_shot_episode(
    root: str | Path, way: int, shot: int, fold: int, **options: Any
) -> tuple[PointDataset, PointDataset]:
    r"""The training and test sets of one few-shot episode, labelled from 0 to :obj:`way - 1`.

    If :obj:`root` holds the published ModelNet40 folds, the episode is one of them. Otherwise it
    is drawn, seeded by :obj:`fold`, from the two splits of the classification set at :obj:`root`,
    with up to 20 test samples of each class.

    Args:
        root (str or Path): As for :func:`open_dataset`.
        way (int): The number of classes.
        shot (int): The training samples of each class.
        fold (int): The episode's number, from 0.
        **options: As for :func:`open_dataset`.

    Example:
        >>> from pyg_spectral.datasets import few_shot_episode
        >>> train, test = few_shot_episode("procedural:shapes", way=2, shot=3, fold=0, size=24)
        >>> len(train), train.num_classes
        (6, 2)
    """
    check_counts(way=way, shot=shot)
    if fold < 0:
        raise ValueError(f"fold must be at least 0, not {fold}")
    folder = Path(root).expanduser()
    if holds(folder, ModelNetFewShot.pattern, f"*/{ModelNetFewShot.pattern}"):
        options = {key: value for key, value in options.items() if key not in ("name", "defaults")}
        common = ("transform", "pre_transform", "pre_filter", "force_reload")
        for option in options:
            check_choice("An option of the published folds", option, common)
        options |= {"way": way, "shot": shot, "fold": fold}
        return ModelNetFewShot(root, "train", **options), ModelNetFewShot(root, "test", **options)

    transform = options.pop("transform", None)
    train, test = (open_dataset(root, split, **options) for split in ("train", "test"))
    train_rows, test_rows = _rows_by_class(train), _rows_by_class(test)
    eligible = sorted(c for c in test_rows if len(train_rows[c]) >= shot)
    if len(eligible) < way:
        raise ValueError(
            f"A {way}-way {shot}-shot episode needs {way} classes with {shot} training samples "
            f"and a test sample each, but {root} has {len(eligible)}"
        )
    rng = np.random.default_rng([way, shot, fold])
    classes = rng.permutation(eligible)[:way].tolist()

    def draw(rows: dict[int, list[int]], count: int) -> dict[int, list[int]]:
        return {c: rng.permutation(rows[c])[:count].tolist() for c in classes}

    return (
        Episode(train, draw(train_rows, shot), transform),
        Episode(test, draw(test_rows, TEST_SHAPES), transform),
    )


class Episode(PointDataset):
    r"""Some samples of some classes of :obj:`source`, relabelled in the order of :obj:`rows`."""

    def __init__(
        self,
        source: PointDataset,
        rows: dict[int, list[int]],
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        self._source = source[[row for chosen in rows.values() for row in chosen]]
        self._labels = [label for label, chosen in enumerate(rows.values()) for _ in chosen]
        self._names, self._groups = self._source.names, self._source.groups
        self.split, self.up = source.split, source.up
        self.classes = [source.classes[c] for c in rows]
        self._digests, self._choice = self._source.digests, list(rows.items())
        self.fingerprint = digest(source.fingerprint, self._choice)

    @property
    def listing_fingerprint(self) -> str:
        return digest(self._source.listing_fingerprint, self._choice)

    def get(self, idx: int) -> Data:
        data = self._source[idx]
        data.y = torch.tensor([self._labels[idx]])
        return data


@dataclass(eq=False, repr=False)
class ModelNetFewShot(FileDataset):
    r"""One of the ModelNet40 episodes published with the `"Point-BERT"
    <https://arxiv.org/abs/2111.14819>`_ paper.

    Takes the arguments of :class:`FileDataset`, and :obj:`way`, :obj:`shot` and :obj:`fold` as
    :func:`few_shot_episode` does.

    Example:
        >>> import pickle
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from pyg_spectral.datasets import ModelNetFewShot
        >>> shapes = [(np.random.rand(32, 6), 0, 8), (np.random.rand(32, 6), 1, 2)]
        >>> Path("2way_1shot").mkdir()
        >>> _ = Path("2way_1shot/0.pkl").write_bytes(pickle.dumps({"train": shapes}))
        >>> ModelNetFewShot(".", way=2, shot=1).classes
        ['chair', 'bed']
    """

    _: KW_ONLY
    way: int = 5
    shot: int = 10
    fold: int = 0

    up = "y"
    pattern = "*way*shot/*.pkl"
    instructions = (
        "The published folds are at https://drive.google.com/drive/folders/"
        "1gqvidcQsvdxP_3MdUr424Vkyjb_gt7TW, laid out as {5,10}way_{10,20}shot/{0..9}.pkl."
    )

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return holds(folder, cls.pattern)

    def _prepare(self) -> None:
        self.classes = []

    def _sources(self, part: str) -> list[Path]:
        folder = self.folder / f"{self.way}way{self.shot}shot"  # As some instructions spell it.
        if not folder.is_dir():
            folder = self.folder / f"{self.way}way_{self.shot}shot"
        return [folder / f"{self.fold}.pkl"]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        with source.open("rb") as file:
            episode = load_restricted_pickle(file)
        originals = {_item(y): _item(original) for _, y, original in episode["train"]}
        notes["classes"] = [MODELNET40[originals[label]] for label in range(self.way)]
        for i, (points, y, _) in enumerate(episode[part]):
            data = make_sample(points[:, :3], normal=points[:, 3:], y=y)
            yield f"{part}/{i}", check_labels(data, range(self.way))

    def _arrange(self, notes: dict[str, Any]) -> None:
        self.classes = notes["classes"]


def _item(label: Any) -> int:
    return int(np.asarray(label).item())


def _rows_by_class(dataset: PointDataset) -> dict[int, list[int]]:
    rows = defaultdict(list)
    for row, data in enumerate(progress(dataset, "Finding the classes", unit="sample")):
        rows[int(data.y)].append(row)
    return rows
