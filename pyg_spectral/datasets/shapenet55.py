from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pyg_spectral.datasets.files import FileDataset
from pyg_spectral.datasets.listing import holds, lines
from pyg_spectral.datasets.samples import make_sample
from pyg_spectral.datasets.store import Sample


@dataclass(eq=False, repr=False)
class ShapeNet55(FileDataset):
    r"""Point-BERT's sampling of the shapes in the `"ShapeNet: An Information-Rich 3D Model
    Repository" <https://arxiv.org/abs/1512.03012>`_ paper, for pre-training.

    The classes are the synsets, and :obj:`split="all"` adds the test shapes to the training
    shapes. Takes the arguments of :class:`FileDataset`.

    Example:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> from pyg_spectral.datasets import ShapeNet55
        >>> Path("shapenet_pc").mkdir()
        >>> for split in ("train", "test"):
        ...     np.save(f"shapenet_pc/02691156-{split}.npy", np.random.rand(32, 3))
        ...     _ = Path(f"{split}.txt").write_text(f"02691156-{split}.npy")
        >>> ShapeNet55(".", "all")
        ShapeNet55(2, split='all')
    """

    up = "y"
    splits = ("train", "test", "all")
    instructions = (
        "ShapeNet55 comes under ShapeNet's terms. Unpack https://drive.google.com/file/d/"
        "1jUB5yD7DP97-EqqU2A9mmr61JpNwZBVK, giving shapenet_pc/<synset>-<id>.npy. The archive "
        "lacks the lists: copy ShapeNet-55/{train,test}.txt from Point-BERT's repository into the "
        "folder that holds shapenet_pc."
    )
    _unions: ClassVar[dict[str, tuple[str, ...]]] = {"all": ("train", "test")}

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return holds(folder, "shapenet_pc", "ShapeNet-55")

    def _prepare(self) -> None:
        shapes = self._sources("train") + self._sources("test")
        self.classes = sorted(set(map(_synset, shapes)))

    def _sources(self, part: str) -> list[Path]:
        listing = self.folder / f"{part}.txt"
        if not listing.is_file():
            listing = self.folder / "ShapeNet-55" / listing.name
        return [self.folder / "shapenet_pc" / name for name in lines(listing)]

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        yield source.stem, make_sample(np.load(source), y=self.classes.index(_synset(source)))


def _synset(path: Path) -> str:
    return path.name.partition("-")[0]
