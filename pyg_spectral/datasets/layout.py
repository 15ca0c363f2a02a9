"""Works out from a user's folder what the samples are, and their splits and classes."""

from pathlib import Path
from typing import NamedTuple

from pyg_spectral.io import Folder, scan_folder
from pyg_spectral.notices import warn

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Entry(NamedTuple):
    """A sample: a file, or a folder of frames."""

    path: Path
    split: str | None
    label: str | None = None
    group: str | None = None
    key: str | None = None  # What places it in the seeded split, if not the file's name.


def find_entries(root: Path, task: str) -> list[Entry]:
    # Splits may consist of links into a pool of samples beside them.
    tree = scan_folder(root, prefer=lambda path: _is_in_split(path.relative_to(root)))
    if tree.is_empty:
        raise FileNotFoundError(f"{tree.path} holds no point files")
    if task == "pretraining":
        return _every_file(tree, None)
    tree = _unwrapped(tree, task)
    if task == "classification":
        return _by_class(tree)
    if not any(_split(folder) for folder in tree.folders):
        return _samples(tree, None)
    return [entry for folder in _split_folders(tree) for entry in _samples(folder, _split(folder))]


def _split(folder: Folder) -> str | None:
    return SPLITS.get(folder.path.name.lower())


def _is_in_split(path: Path) -> bool:
    return any(part.lower() in SPLITS for part in path.parts)


def _unwrapped(tree: Folder, task: str) -> Folder:
    """Steps into a lone folder, unless it is a split, a class or a video."""
    if tree.files or len(tree.folders) != 1:
        return tree
    (child,) = tree.folders
    is_class = task == "classification" and all(_split(f) and not f.folders for f in child.folders)
    is_video = child.files and not any(_split(folder) for folder in child.folders)
    return tree if _split(child) or is_class or is_video else child


def _by_class(tree: Folder) -> list[Entry]:
    if _starts_with_splits(tree):
        classes = []
        for folder in _split_folders(tree):
            if not folder.folders:
                raise ValueError(f"{folder.path} has no class folders")
            _warn_skipped(folder.files, "it is in no class folder")
            classes += [(child, _split(folder), child.path.name) for child in folder.folders]
    elif not tree.folders:
        raise ValueError(f"{tree.path} has no class folders")
    else:
        _warn_skipped(tree.files, "it is in no class folder")
        if any(_holds_only_splits(folder) for folder in tree.folders):
            classes = [(s, _split(s), c.path.name) for c in tree.folders for s in _split_folders(c)]
        else:
            classes = [(folder, None, folder.path.name) for folder in tree.folders]
    return [entry for arguments in classes for entry in _samples(*arguments)]


def _starts_with_splits(tree: Folder) -> bool:
    """Tells splits from classes that are called "train" or "test"."""
    splits = [folder for folder in tree.folders if _split(folder)]
    others = [folder for folder in tree.folders if not _split(folder)]
    if not splits or not others:
        return bool(splits)
    # Beside other folders, only splits repeat subfolders that those lack.
    common = set.intersection(*({child.path.name for child in s.folders} for s in splits))
    elsewhere = {child.path.name for other in others for child in other.folders}
    return len(splits) > 1 and len(common) > 1 and not common & elsewhere


def _holds_only_splits(tree: Folder) -> bool:
    return not tree.files and all(_split(folder) for folder in tree.folders)


def _split_folders(tree: Folder) -> list[Folder]:
    splits = [folder for folder in tree.folders if _split(folder)]
    if not splits:
        raise ValueError(f"{tree.path} has no train or test folder, though other classes do")
    strays = [folder.path for folder in tree.folders if not _split(folder)]
    _warn_skipped(tree.files + strays, "it is in no split")
    return splits


def _samples(tree: Folder, split: str | None, label: str | None = None) -> list[Entry]:
    found = [Entry(path, split, label) for path in tree.files]
    for video in tree.folders:
        if not video.files and [folder.path.name for folder in video.folders] == ["velodyne"]:
            found.append(Entry(video.folders[0].path, split, label, key=video.path.name))
        elif video.folders:
            raise ValueError(
                f"{video.path} holds folders, but a sample is a file or a folder of frames"
            )
        elif any(map(Path.is_dir, video.files)):  # Scene folders are no frames.
            found += _samples(video, split, label)
        else:
            found.append(Entry(video.path, split, label))
    return found


def _every_file(tree: Folder, split: str | None) -> list[Entry]:
    found = [Entry(path, split) for path in tree.files]
    splits_here = _starts_with_splits(tree) or all(_split(folder) for folder in tree.folders)
    for folder in tree.folders:
        found += _every_file(folder, split or (_split(folder) if splits_here else None))
    return found


def _warn_skipped(paths: list[Path], reason: str) -> None:
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        warn(f"Skipping {paths[0]}{more}: {reason}")
