"""Finding files, in an order that does not depend on the file system."""

from collections.abc import Iterator
from pathlib import Path

from pyg_spectral.io import natural_key


def entries(folder: Path, pattern: str = "*") -> list[Path]:
    """The matches of `pattern` in natural order, less hidden files and archive debris."""
    depth = pattern.count("/") + 1
    visible = (
        path
        for path in folder.glob(pattern)
        if not any(part.startswith((".", "__MACOSX")) for part in path.parts[-depth:])
    )
    return sorted(visible, key=natural_key)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder, "*/") if path.is_dir()]


def walk(path: Path) -> Iterator[Path]:
    """Every file below a folder, or the file itself."""
    if path.is_dir():
        for entry in entries(path):
            yield from walk(entry)
    else:
        yield path


def holds(folder: Path, *patterns: str) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in patterns)


def lines(path: Path) -> list[str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    return [line.strip() for line in text.splitlines() if line.strip()]


def shards(folder: Path, listing: str, pattern: str) -> list[Path]:
    """The files that `listing` names, whatever folder it puts them in, or else `pattern`'s."""
    if (folder / listing).is_file():
        return [folder / Path(line).name for line in lines(folder / listing)]
    return entries(folder, pattern)
