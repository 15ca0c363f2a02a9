"""The one walk over a user's folder."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pyg_spectral.io.arrays import is_scene_folder
from pyg_spectral.io.paths import PathLike, is_point_file, natural_key
from pyg_spectral.progress import progress


class Folder(NamedTuple):
    r"""A folder's files and subfolders, each in natural order.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import Folder
        >>> inner = Folder(Path("a/b"), [Path("a/b/1.ply")], [])
        >>> [folder.path.name for folder in Folder(Path("a"), [], [inner]).walk()]
        ['a', 'b']
    """

    path: Path
    files: list[Path]
    folders: list["Folder"]

    @property
    def is_empty(self) -> bool:
        r"""Whether no file was found in it or below it."""
        return not self.files and not self.folders

    def walk(self) -> Iterator["Folder"]:
        r"""This folder and all below it, each before its subfolders."""
        yield self
        for folder in self.folders:
            yield from folder.walk()


def _is_cloud(path: Path) -> bool:
    return is_scene_folder(path) if path.is_dir() else is_point_file(path)


def scan_folder(
    root: PathLike,
    *,
    keep: Callable[[Path], bool] = _is_cloud,
    skip: Iterable[PathLike] = (),
    prefer: Callable[[Path], bool] = lambda path: False,
) -> Folder:
    r"""Finds the point files below :obj:`root`. Hidden folders, archive debris and folders
    without such files are left out.

    Links are followed, except to a folder above the link. A folder that can be reached in several
    ways appears once: where it lies, or else behind the first of the fewest links.

    Args:
        root (str or Path): The folder.
        keep (callable, optional): Says whether to list a path among the files. A folder that is
            listed is not entered. (default: point files and scene folders)
        skip (iterable of paths, optional): Folders not to enter, such as one for outputs.
        prefer (callable, optional): Marks the ways to a folder that count before all others.

    Example:
        >>> from pathlib import Path
        >>> from pyg_spectral.io import scan_folder
        >>> Path("scans/day").mkdir(parents=True)
        >>> for name in ("10.ply", "2.ply", "README.txt"):
        ...     Path("scans/day", name).touch()
        >>> [file.name for folder in scan_folder("scans").walk() for file in folder.files]
        ['2.ply', '10.ply']
    """
    top = Folder(Path(root), [], [])
    if keep(top.path):
        return Folder(top.path, [top.path], [])
    seen = {Path(folder).resolve() for folder in skip} - {top.path.resolve()}
    entered: list[tuple[Folder, Folder | None]] = []
    # A rank (not preferred, links crossed, name), the folder, its parent, and all above it.
    waiting: list[tuple[tuple, Folder, Folder | None, frozenset[Path]]] = []
    waiting.append(((True, 0, natural_key(root)), top, None, frozenset()))
    with progress(None, f"Listing {root}", unit="file") as listed:
        while waiting:
            (_, links, _), folder, parent, above = heapq.heappop(waiting)
            if (real := folder.path.resolve()) in seen or real in above:
                continue
            seen.add(real)
            if parent is not None and keep(folder.path):
                parent.files.append(folder.path)
                continue
            entered.append((folder, parent))
            above = above.union(real.parents)
            for path in filter(is_visible, folder.path.iterdir()):
                if path.is_dir():
                    rank = (not prefer(path), links + path.is_symlink(), natural_key(path))
                    heapq.heappush(waiting, (rank, Folder(path, [], []), folder, above))
                elif keep(path):
                    folder.files.append(path)
                    listed.update()
    for folder, parent in reversed(entered):
        folder.files.sort(key=natural_key)
        folder.folders.sort(key=lambda child: natural_key(child.path))
        if parent is not None and not folder.is_empty:
            parent.folders.append(folder)
    return top


def is_visible(path: Path) -> bool:
    return not path.name.startswith((".", "__MACOSX"))
