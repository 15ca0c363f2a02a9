import hashlib
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import xxhash
from torch_geometric.data import Data

from pyg_spectral.arguments import check_choice
from pyg_spectral.datasets.base import PointDataset
from pyg_spectral.datasets.cache import cached_store, describe, digest
from pyg_spectral.datasets.identity import point_digest
from pyg_spectral.datasets.listing import files_below, subfolders
from pyg_spectral.datasets.store import Sample, Store, write_store
from pyg_spectral.progress import progress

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

    Example:
        >>> from pyg_spectral.datasets import FileDataset, S3DIS
        >>> issubclass(S3DIS, FileDataset), S3DIS.own_options()
        (True, ['test_area'])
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
    #: Options that version 0.1 lacked. They identify a set only when changed.
    _later_options: ClassVar[tuple[str, ...]] = ()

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
            stores = [self._store(part) for part in self._parts()]
        except FileNotFoundError as error:
            cause = f"{error.filename} is missing" if error.filename else str(error)
            raise FileNotFoundError(f"{cause}. {self.instructions}".strip()) from None
        self._rows = [(store, row) for store in stores for row in range(len(store))]
        self._names = [name for store in stores for name in store.names]
        self._digests = [value for store in stores for value in store.notes["digests"]]
        self._groups = self._group(self._names)
        self._arrange(stores[0].notes)

        contents = [store.notes["checksum"] for store in stores]
        self.fingerprint = digest(self._identity(), contents, self._arrangement())
        self._processed: Store | None = None
        if self.pre_transform is not None or self.pre_filter is not None:
            self._apply_hooks([store.path.name for store in stores])
        if not self._names:
            raise ValueError(f"The {self.split} split of {self.root} has no samples")

    @property
    def listing_fingerprint(self) -> str:
        def listing(part: str) -> str:
            files = (file for source in self._sources(part) for file in self._files(source))
            return digest([(self._name(file), file.stat().st_size) for file in files])

        identity = self._identity(without=("group_copies",))
        return digest(identity, list(map(listing, self._parts())), self.classes)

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
        """The files that belong to a source."""
        return files_below(source)

    def _dependencies(self, source: Path) -> Iterable[Path]:
        """The files that a source's samples depend on."""
        return self._files(source)

    def _read(self, source: Path, part: str, notes: dict[str, Any]) -> Iterable[Sample]:
        """A source's named samples. What is put in `notes` is cached with them.

        A sample that is not all of the points as read carries their digest as `digest`.
        """
        raise NotImplementedError

    def _arrange(self, notes: dict[str, Any]) -> None:
        """Sets what the files' contents decide, once they are cached."""

    def _arrangement(self) -> list[object]:
        """What the samples depend on besides the options and their own files."""
        return [self._names, self._groups, self.classes]

    def _keep(self, rows: list[int]) -> None:
        self._rows, self._names = [self._rows[i] for i in rows], [self._names[i] for i in rows]
        self._digests = self._digests and [self._digests[i] for i in rows]
        self._groups = self._groups and [self._groups[i] for i in rows]

    def _sample(self, idx: int) -> Data:
        store, row = self._rows[idx]
        return Data(**store[row])

    def _group(self, names: list[str]) -> list[int] | None:
        return None

    def _settings(self, without: tuple[str, ...] = ()) -> list[str]:
        unset = [n for n in self._later_options if getattr(self, n) is getattr(type(self), n)]
        names = [n for n in self.own_options() if n not in (*without, *unset, "download")]
        return [type(self).__name__, *(f"{n}={describe(getattr(self, n))}" for n in names)]

    def _identity(self, without: tuple[str, ...] = ()) -> list[object]:
        hooks = describe([self.pre_transform, self.pre_filter])
        return [self._settings(without), self.split, hooks]

    def _place(self) -> Path:
        """What the cache belongs to."""
        return self.folder

    def _name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.folder.parts) :])

    def _store(self, part: str) -> Store:
        sources = self._sources(part)
        if not sources:
            raise FileNotFoundError(f"{self.folder} has no files of the {part} split")
        files, state = [], []
        for source in progress(sources, f"Checking {self._place().name} ({part})", unit="file"):
            files.append(list(self._dependencies(source)))
            state.append([str(source), *map(_status, files[-1])])
        notes: dict[str, Any] = {}
        return cached_store(
            [self._place(), part, self._settings(without=self._view_options)],
            [state, self.classes],
            lambda path: write_store(path, self._read_all(sources, files, part, notes), notes),
            self.force_reload,
        )

    def _read_all(
        self, sources: list[Path], files: list[list[Path]], part: str, notes: dict[str, Any]
    ) -> Iterator[Sample]:
        notes["digests"] = []
        checksums: list[str] = []
        reading = progress(sources, f"Reading {self._place().name} ({part})", unit="file")
        for source, dependencies in zip(reading, files, strict=True):
            try:
                for name, data in self._read(source, part, notes):
                    notes["digests"].append(data.pop("digest", None) or point_digest(data))
                    yield name, data
                checksums += map(_checksum, dependencies)
            except _BAD_FILE as error:
                if isinstance(error, ValueError) and str(source) in str(error):
                    raise
                cause = f"missing {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"Cannot read {source}: {cause}") from error
        notes["checksum"] = digest(checksums)

    def _apply_hooks(self, inputs: list[str]) -> None:
        """Caches `pre_filter` and `pre_transform` apart, so that changing them rereads no file."""
        kept: list[int] = []

        def samples() -> Iterator[Sample]:
            names = progress(self._names, f"Processing {self._place().name}", unit="sample")
            for idx, name in enumerate(names):
                data = self._sample(idx)
                if self.pre_filter is None or self.pre_filter(data):
                    kept.append(idx)
                    yield name, data if self.pre_transform is None else self.pre_transform(data)

        self._processed = cached_store(
            [self._place(), self._identity()],
            [inputs, self.fingerprint, describe([self.pre_transform, self.pre_filter], code=True)],
            lambda path: write_store(path, samples(), {"kept": kept}),
            self.force_reload,
        )
        self._keep(self._processed.notes["kept"])
        self.fingerprint = digest(self.fingerprint, self._processed.notes["kept"])


def check_labels(data: Data, allowed: range) -> Data:
    for label in map(int, data.y.aminmax()):
        if label not in allowed:
            raise ValueError(f"label {label} is outside {allowed.start} to {allowed.stop - 1}")
    return data


def _status(path: Path) -> list[object]:
    """The change time shows an edit even if the modification time was put back."""
    status = path.stat()
    return [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
