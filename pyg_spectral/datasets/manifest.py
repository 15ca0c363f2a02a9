import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from pyg_spectral.datasets.folder import FolderDataset
from pyg_spectral.datasets.layout import SPLITS, Entry
from pyg_spectral.datasets.listing import read_text
from pyg_spectral.progress import progress

_COLUMNS = ("path", "label", "split", "group")
_SUFFIXES = (".csv", ".tsv", ".txt")
_MISSING = re.compile(r"|#?N/A|n/a|NA|NaN|nan|NULL|null|#[A-Z/0]+[!?]")
_MAX_TITLE_LINES = 100


@dataclass(eq=False, repr=False)
class ManifestDataset(FolderDataset):
    r"""The clouds or videos that a CSV file lists, wherever they lie.

    ===============  =========================================================================
    Column           Content
    ===============  =========================================================================
    :obj:`path`      A file or a folder of frames, relative to the manifest
    :obj:`label`     The class; only classification needs it
    :obj:`split`     Optional: :obj:`train`, :obj:`val` or :obj:`test`
    :obj:`group`     Optional: a person or site, which is never on both sides of a split
    ===============  =========================================================================

    Takes the arguments of :class:`FolderDataset`, with the manifest as :obj:`root`.

    Example:
        >>> import numpy as np
        >>> from pathlib import Path
        >>> from pyg_spectral.datasets import ManifestDataset
        >>> for i in range(2):
        ...     np.save(f"scan{i}.npy", np.random.default_rng(i).random((8, 3)))
        >>> _ = Path("list.csv").write_text("path,label\nscan0.npy,nut\nscan1.npy,bolt\n")
        >>> ManifestDataset("list.csv", "all").classes
        ['bolt', 'nut']
    """

    instructions = "A manifest is a CSV file with the columns path and label."

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return folder.is_file() or (folder.suffix.lower() in _SUFFIXES and not folder.exists())

    def _locate(self, root: Path) -> Path:
        # Paths are relative to where the manifest is seen, even if it is a link.
        folder = Path(self.root).parent.resolve()
        self._manifest = folder / Path(self.root).name
        if self._manifest.suffix.lower() not in _SUFFIXES:
            raise ValueError(
                f"{self._manifest} is neither a folder nor a manifest: give the folder of the "
                "samples, or a list of them saved as CSV"
            )
        return folder

    def _place(self) -> Path:
        return self._manifest

    def _name(self, path: Path) -> str:
        inside = path.is_relative_to(self.folder)
        return (path.relative_to(self.folder) if inside else path).as_posix()

    def _find_entries(self) -> list[Entry]:
        listed: dict[Path, tuple[int, Entry]] = {}
        sides: dict[str, tuple[int, str | None]] = {}
        spellings: dict[str, tuple[int, str]] = {}
        rows = _read_table(self._manifest, self.task == "classification")
        for line, row in progress(rows, f"Checking {self._manifest.name}", unit="row"):
            where = f"{self._manifest}, line {line}"
            entry = self._entry(row, where)
            first, twin = listed.setdefault(entry.path, (line, entry))
            if twin != entry:
                raise ValueError(
                    f"{where}: line {first} lists {row['path']} with another label, split or "
                    "group; keep one of them"
                )
            first, side = sides.setdefault(entry.group or "", (line, entry.split))
            if entry.group and side != entry.split:
                raise ValueError(
                    f"{where}: the group {row['group']!r} is in {entry.split} here and in {side} "
                    f"on line {first}; put it in one split, or remove the column split"
                )
            label = entry.label or ""
            first, spelling = spellings.setdefault(label.casefold(), (line, label))
            if spelling != label and len(label) > 1:  # A letter's case may be its class.
                raise ValueError(
                    f"{where}: the label {label!r} is spelt {spelling!r} on line {first}; spell "
                    "one class alike, and two classes apart by more than case"
                )
        return [entry for _, entry in listed.values()]

    def _entry(self, row: dict[str, str], where: str) -> Entry:
        for column, cell in row.items():
            if _MISSING.fullmatch(cell):
                raise ValueError(
                    f"{where}: the {column} is missing ({cell or 'empty'}); give one on every row"
                )
        split = row.get("split", "").lower()
        if split and split not in SPLITS:
            raise ValueError(f"{where}: the split is {row['split']!r}, not train, val or test")
        typed = row["path"].strip('"').replace("\\", "/")
        typed = str(Path(typed).expanduser()) if typed.startswith("~/") else typed
        # macOS and other systems spell an accented name differently.
        forms = (typed, unicodedata.normalize("NFC", typed), unicodedata.normalize("NFD", typed))
        paths = (self.folder / form for form in forms)
        if (path := next(filter(os.path.exists, paths), None)) is None:
            raise ValueError(
                f"{where}: there is no {row['path']!r}; paths are relative to {self.folder}"
            )
        label, group = (_plain(row.get(column, "")) for column in ("label", "group"))
        return Entry(path, SPLITS.get(split), label or None, group.casefold(), self._name(path))


def _read_table(path: Path, labelled: bool) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells in the columns that are used."""
    lines = io.StringIO(read_text(path)).readlines()
    start, delimiter, header = _find_header(path, lines[:_MAX_TITLE_LINES])
    used = [name for name in _COLUMNS if name in header and (labelled or name != "label")]
    _check_header(path, header, used, labelled)
    rows = []
    for line, cells in _records(path, lines, start + 1, delimiter):
        is_comment = cells[0].startswith("#") and (
            len(list(filter(None, cells))) == 1 or header[0] == "path"
        )
        if _names(cells)[: len(header)] == header or (
            is_comment and not (path.parent / cells[0]).exists()
        ):
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"{path}, line {line} has more cells than the header; put quotes around a cell "
                f"that holds {delimiter!r}"
            )
        cells += [""] * len(header)
        rows.append((line, {name: cells[header.index(name)] for name in used}))
    if not rows:
        raise ValueError(f"{path} lists no samples")
    return rows


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line with a column `path`: its index, its delimiter and its columns."""
    for index, line in enumerate(lines):
        headers = {
            mark: _names(next(csv.reader([line[:100_000]], delimiter=mark))) for mark in "\t,;|"
        }
        if marks := [mark for mark, header in headers.items() if "path" in header]:
            return index, marks[0], headers[marks[0]]
    raise ValueError(
        f"{path} has no column 'path': a manifest starts with a header such as 'path,label'"
    )


def _check_header(path: Path, header: list[str], used: list[str], labelled: bool) -> None:
    if twice := [name for name in used if header.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}: keep one")
    if labelled and "label" not in header:
        raise ValueError(f"{path} has no column 'label' for the classes, only {header}")
    for name in ("split", "group"):  # Passing over one of these would flatter the scores.
        if name not in header and (near := get_close_matches(name, header, 1, 0.75)):
            raise ValueError(
                f"{path} has a column {near[0]!r}: name it {name!r} to use it, or something "
                "unlike that to pass over it"
            )


def _records(
    path: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: its quotes do not match ({error})") from error


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"^\W+|\W+$", "", cell).lower() for cell in cells]


def _plain(cell: str) -> str:
    """The cell without differences that cannot be seen, and a whole number without a point."""
    cell = unicodedata.normalize("NFC", " ".join(cell.replace("\u200b", "").split()))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
