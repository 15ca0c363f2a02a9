import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from torch_geometric.data import Data
from tqdm import tqdm

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.base import PointDataset
from pyg_spectral.datasets.cache import cached_store, describe, digest
from pyg_spectral.datasets.listing import subfolders, walk
from pyg_spectral.datasets.store import Sample, Store, write_store

_BAD_FILE = (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile)


@dataclass(eq=False, repr=False)
class FileDataset(PointDataset):
    r"""A data set that is read from files once, and from a memory-mapped cache after that.

    A subclass declares its options as fields, which makes them part of the cache's key, and
    implements :meth:`recognises`, :meth:`_sources` and :meth:`_read`.

    Args:
        root (str or Path): The folder of the data, or the folder above it.
        split (str, optional): One of :obj:`splits`. (default: :obj:`"train"`)
        transform (callable, optional): Applied to a sample at every access.
            (default: :obj:`None`)
        pre_transform (callable, optional): Applied to each sample once; the result is cached.
            (default: :obj:`None`)
        pre_filter (callable, optional): Says whether to keep a sample. (default: :obj:`None`)
        force_reload (bool, optional): Whether to rebuild the cache. (default: :obj:`False`)
    """

    root: str | Path
    split: str = "train"
    transform: Callable[[Data], Data] | None = None
    pre_transform: Callable[[Data], Data] | None = None
    pre_filter: Callable[[Data], bool] | None = None
    force_reload: bool = False

    #: How to get the set and lay it out.
    instructions: ClassVar[str] = ""
    #: The tasks that the set's labels suit. Every set suits pre-training.
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    #: Splits that join others, and share their caches.
    _unions: ClassVar[dict[str, tuple[str, ...]]] = {"trainval": ("train", "val")}
    #: Options that choose among cached samples or relabel them, and so need no cache of their own.
    _view_options: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__init__(
            str(self.root),
            self.transform,
            self.pre_transform,
            self.pre_filter,
            force_reload=self.force_reload,
        )
        try:
            self.folder = self._locate(Path(self.root).resolve())
            self._prepare()
            check_choice(f"The split of {self.root}", self.split, self.splits)
            parts = {part: self._store(part) for part in self._parts()}
        except FileNotFoundError as error:
            cause = f"{error.filename} is missing" if error.filename else str(error)
            raise FileNotFoundError(f"{cause}. {self.instructions}".strip()) from None
        stores, contents = zip(*parts.values(), strict=True)
        self._rows = [(store, row) for store in stores for row in range(len(store))]
        self._names = [name for store in stores for name in store.names]
        self._arrange(stores[0].notes)

        hooks = describe([self.pre_transform, self.pre_filter])
        settings = [self._settings(), self.split, hooks]
        self.fingerprint = digest(settings, contents, self.classes)
        self._processed: Store | None = None
        if self.pre_transform is not None or self.pre_filter is not None:
            self._apply_hooks(settings, [store.path.name for store in stores])
        if not self._names:
            raise ValueError(f"The {self.split} split of {self.root} has no samples")
        self._groups = self._group(self._names)

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        r"""Whether :obj:`folder` itself looks like this set, whole or not."""
        raise NotImplementedError

    @classmethod
    def own_options(cls) -> list[str]:
        r"""The options beyond those that every set takes."""
        return [field.name for field in fields(cls)[len(fields(FileDataset)) :]]

    def get(self, idx: int) -> Data:
        return self._sample(idx) if self._processed is None else Data(**self._processed[idx])

    def _locate(self, root: Path) -> Path:
        if self.recognises(root):
            return root
        found = [folder for folder in subfolders(root) if self.recognises(folder)]
        if len(found) > 1:
            raise ValueError(f"{root} holds {found[0].name} and {found[1].name}: give one of them")
        if not found:
            cause = f"does not hold {type(self).__name__}" if root.exists() else "does not exist"
            raise FileNotFoundError(f"{root} {cause}")
        return found[0].resolve()

    def _prepare(self) -> None:
        """Checks the options and sets what the layout decides, such as `classes`."""

    def _parts(self) -> tuple[str, ...]:
        """The separately cached parts that make up the split."""
        return self._unions.get(self.split, (self.split,))

    def _sources(self, part: str) -> list[Path]:
        """The files or folders to read."""
        raise NotImplementedError

    def _files(self, source: Path) -> Iterable[Path]:
        """The files that a source's samples depend on."""
        return walk(source)

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterable[Sample]:
        """A source's named samples. What is put in `notes` is cached with them."""
        raise NotImplementedError

    def _arrange(self, notes: dict[str, Any]) -> None:
        """Sets what the files' contents decide, once they are cached."""

    def _sample(self, idx: int) -> Data:
        store, row = self._rows[idx]
        return Data(**store[row])

    def _group(self, names: list[str]) -> list[int] | None:
        return None

    def _settings(self, without: tuple[str, ...] = ()) -> list[str]:
        names = [name for name in self.own_options() if name not in (*without, "download")]
        return [type(self).__name__, *(f"{n}={describe(getattr(self, n))}" for n in names)]

    def _name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.folder.parts) :])

    def _store(self, part: str) -> tuple[Store, str]:
        """A part's samples, and a digest of its files' names and sizes."""
        sources = self._sources(part)
        if not sources:
            raise FileNotFoundError(f"{self.folder} has no files of the {part} split")
        files = [(self._name(f), f.stat()) for source in sources for f in self._files(source)]
        contents = digest([(name, status.st_size) for name, status in files])
        notes: dict[str, Any] = {}
        store = cached_store(
            [self.folder, part, self._settings(without=self._view_options)],
            [contents, [status.st_mtime_ns for _, status in files], self.classes],
            lambda path: write_store(path, self._read_all(sources, part, notes), notes),
            self.force_reload,
        )
        return store, contents

    def _read_all(self, sources: list[Path], part: str, notes: dict[str, Any]) -> Iterator[Sample]:
        for source in _progress(sources, f"Reading {self.folder.name} ({part})"):
            try:
                yield from self._read(source, part, notes)
            except _BAD_FILE as error:
                if isinstance(error, ValueError) and str(source) in str(error):
                    raise
                cause = f"missing {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"Cannot read {source}: {cause}") from error

    def _apply_hooks(self, settings: object, inputs: list[str]) -> None:
        """Caches `pre_filter` and `pre_transform` apart, so that changing them rereads no file."""

        def samples() -> Iterator[Sample]:
            for idx, name in enumerate(_progress(self._names, f"Processing {self.folder.name}")):
                data = self._sample(idx)
                if self.pre_filter is None or self.pre_filter(data):
                    yield name, data if self.pre_transform is None else self.pre_transform(data)

        self._processed = cached_store(
            [self.folder, settings],
            [inputs, self.fingerprint],
            lambda path: write_store(path, samples(), {}),
            self.force_reload,
        )
        self._names = self._processed.names


def check_labels(data: Data, allowed: range) -> Data:
    for label in map(int, data.y.aminmax()):
        if label not in allowed:
            raise ValueError(f"label {label} is outside {allowed.start} to {allowed.stop - 1}")
    return data


def _progress(items: list[Any], description: str) -> Iterable[Any]:
    return tqdm(items, description, leave=False, delay=1, disable=None)
