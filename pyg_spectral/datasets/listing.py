"""Finding files, in an order that does not depend on the file system."""

import re
from pathlib import Path

from pyg_spectral.io import natural_key, scan_folder
from pyg_spectral.io.folders import is_visible


def entries(folder: Path, pattern: str = "*") -> list[Path]:
    """The matches of `pattern` in natural order, less hidden files and archive debris."""
    depth = pattern.count("/")
    visible = (p for p in folder.glob(pattern) if all(map(is_visible, [p, *p.parents[:depth]])))
    return sorted(visible, key=natural_key)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder, "*/") if path.is_dir()]


def files_below(path: Path) -> list[Path]:
    """Every file below a folder, or the file itself."""
    tree = scan_folder(path, keep=lambda entry: not entry.is_dir())
    files = (file for folder in tree.walk() for file in folder.files)
    return sorted(files, key=lambda file: list(map(natural_key, file.parts[len(path.parts) :])))


def holds(folder: Path, *patterns: str) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in patterns)


def read_text(path: Path) -> str:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if fault := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, fault.start()) + 1
        raise ValueError(
            f"{path}, line {line} is not UTF-8 text: save it as UTF-8 (in a spreadsheet, as "
            "'CSV UTF-8')"
        )
    return text


def lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def as_text(name: str) -> str:
    """A file's name as valid text. Bytes that are not UTF-8 are taken as Latin-1."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)


def shards(folder: Path, listing: str, pattern: str) -> list[Path]:
    """The files that `listing` names, whatever folder it puts them in, or else `pattern`'s."""
    if (folder / listing).is_file():
        return [folder / Path(line).name for line in lines(folder / listing)]
    return entries(folder, pattern)
