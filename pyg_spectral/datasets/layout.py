"""Works out from a user's folder what the samples are, and their splits and classes."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pyg_spectral.datasets.cache import digest
from pyg_spectral.datasets.listing import entries
from pyg_spectral.io import is_point_file

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Entry(NamedTuple):
    """A sample: a file, or a folder of frames."""

    path: Path
    split: str | None
    label: str | None = None


class Tree(NamedTuple):
    """The point files below a folder. Folders that hold none are left out."""

    path: Path
    files: list[Path]
    folders: list["Tree"]

    @property
    def is_empty(self) -> bool:
        return not self.files and not self.folders

    @property
    def split(self) -> str | None:
        return _SPLITS.get(self.path.name.lower())


def scan(folder: Path) -> Tree:
    tree = Tree(folder, [], [])
    for path in entries(folder):
        if path.is_dir():
            if not (child := scan(path)).is_empty:
                tree.folders.append(child)
        elif is_point_file(path):
            tree.files.append(path)
    return tree


def find_entries(tree: Tree, task: str) -> list[Entry]:
    if tree.is_empty:
        raise FileNotFoundError(f"{tree.path} holds no point files")
    if task == "pretraining":
        return _every_file(tree, None)
    tree = _unwrapped(tree, task)
    if task == "classification":
        return _by_class(tree)
    if not any(folder.split for folder in tree.folders):
        return _samples(tree, None)
    return [entry for folder in _split_folders(tree) for entry in _samples(folder, folder.split)]


def assign_splits(found: list[Entry], test_fraction: float, seed: int) -> list[Entry]:
    """Splits the entries that have no split, class by class, by a hash of their names."""
    strata = defaultdict(list)
    for entry in found:
        if entry.split is None:
            strata[entry.label].append(entry.path)
    test = set()
    for label, paths in strata.items():
        count = max(round(test_fraction * len(paths)), 1) if test_fraction else 0
        paths.sort(key=lambda path: digest(seed, label, path.name))
        test.update(paths[: min(count, len(paths) - 1)])
    return [e._replace(split=e.split or ("test" if e.path in test else "train")) for e in found]


def _unwrapped(tree: Tree, task: str) -> Tree:
    """Steps into a lone folder, unless it is a split, a class or a video."""
    if tree.files or len(tree.folders) != 1:
        return tree
    (child,) = tree.folders
    is_class = task == "classification" and all(f.split and not f.folders for f in child.folders)
    is_video = child.files and not any(folder.split for folder in child.folders)
    return tree if child.split or is_class or is_video else child


def _by_class(tree: Tree) -> list[Entry]:
    if _starts_with_splits(tree):
        classes = []
        for folder in _split_folders(tree):
            if not folder.folders:
                raise ValueError(f"{folder.path} has no class folders")
            _warn_skipped(folder.files, "it is in no class folder")
            classes += [(child, folder.split, child.path.name) for child in folder.folders]
    elif not tree.folders:
        raise ValueError(f"{tree.path} has no class folders")
    else:
        _warn_skipped(tree.files, "it is in no class folder")
        if any(_holds_only_splits(folder) for folder in tree.folders):
            classes = [(s, s.split, c.path.name) for c in tree.folders for s in _split_folders(c)]
        else:
            classes = [(folder, None, folder.path.name) for folder in tree.folders]
    return [entry for arguments in classes for entry in _samples(*arguments)]


def _starts_with_splits(tree: Tree) -> bool:
    """Tells splits from classes that are called "train" or "test"."""
    splits = [folder for folder in tree.folders if folder.split]
    others = [folder for folder in tree.folders if not folder.split]
    if not splits or not others:
        return bool(splits)
    # Beside other folders, only splits repeat subfolders that those lack.
    common = set.intersection(*({child.path.name for child in s.folders} for s in splits))
    elsewhere = {child.path.name for other in others for child in other.folders}
    return len(splits) > 1 and len(common) > 1 and not common & elsewhere


def _holds_only_splits(tree: Tree) -> bool:
    return not tree.files and all(folder.split for folder in tree.folders)


def _split_folders(tree: Tree) -> list[Tree]:
    splits = [folder for folder in tree.folders if folder.split]
    if not splits:
        raise ValueError(f"{tree.path} has no train or test folder, though other classes do")
    strays = [folder.path for folder in tree.folders if not folder.split]
    _warn_skipped(tree.files + strays, "it is in no split")
    return splits


def _samples(tree: Tree, split: str | None, label: str | None = None) -> list[Entry]:
    for video in tree.folders:
        if video.folders:
            raise ValueError(
                f"{video.path} holds folders, but a sample is a file or a folder of frames"
            )
    return [Entry(path, split, label) for path in tree.files + [v.path for v in tree.folders]]


def _every_file(tree: Tree, split: str | None) -> list[Entry]:
    found = [Entry(path, split) for path in tree.files]
    splits_here = _starts_with_splits(tree) or all(folder.split for folder in tree.folders)
    for folder in tree.folders:
        found += _every_file(folder, split or (folder.split if splits_here else None))
    return found


def _warn_skipped(paths: list[Path], reason: str) -> None:
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        warnings.warn(f"Skipping {paths[0]}{more}: {reason}", stacklevel=2)
