"""Which files hold points, and their order."""

import os
import re
from decimal import Decimal
from pathlib import Path

PathLike = str | os.PathLike[str]

# In the header of each file that we write, which tells it from the user's own.
SIGNATURE = "labelled by pyg_spectral"
TEXT_SUFFIXES = frozenset({".xyz", ".pts", ".txt", ".csv"})
SUFFIXES = TEXT_SUFFIXES.union(
    {".ply", ".off", ".obj", ".stl", ".pcd", ".las", ".laz", ".npy", ".npz", ".bin", ".png", ".mat"}
)

_SIDE_FILE = re.compile(
    r"(readme|licen[cs]e|copying|changelog)([-_. ].*)?\.txt"
    r"|(notes?|classes|class_?names|categories|labels|meta(data)?|calib|poses|times(tamps)?"
    r"|intrinsics|synsetoffset2category|.*shape_names|.*file_?list)\.(txt|csv)"
    r"|labelweights\.npz",
    re.IGNORECASE,
)
_OTHER_DATA = re.compile(
    r"(?<![a-z])(colou?rs?|rgb|normals?|labels?|segment|mask|conf(idence)?)(?![a-z])", re.IGNORECASE
)
_STAMPED = re.compile(r"(?P<head>.*?)(?P<stamp>\d+(\.\d+)?)(?P<tail>\D*)")


def is_point_file(path: PathLike) -> bool:
    r"""Whether a file met in a folder holds points or depth, unlike junk, notes and pictures.

    Example:
        >>> from pyg_spectral.io import is_point_file
        >>> is_point_file("room.txt"), is_point_file("README.txt")
        (True, False)
    """
    path = Path(path)
    suffix = path.suffix.lower()
    junk = path.name.startswith((".", "~$")) or "__MACOSX" in path.parts
    if junk or suffix not in SUFFIXES or _SIDE_FILE.fullmatch(path.name) or path.is_dir():
        return False
    return not (suffix == ".png" and _is_picture(path))


def _is_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(26)
    # A damaged frame is no picture: it must be reported, not skipped.
    return len(header) == 26 and header[12:16] == b"IHDR" and header[24:] != b"\x10\x00"


def natural_key(path: PathLike) -> tuple[tuple[str | int, ...], str]:
    r"""A sort key that puts ``frame2`` before ``frame10``, whatever the case.

    Example:
        >>> from pyg_spectral.io import natural_key
        >>> sorted(["frame10", "Frame2"], key=natural_key)
        ['Frame2', 'frame10']
    """
    name = os.fspath(path)
    pieces = re.split(r"(\d+)", name.casefold())
    return tuple(int(piece) if i % 2 else piece for i, piece in enumerate(pieces)), name


def time_stamps(files: list[Path]) -> dict[Path, Decimal] | None:
    """The numbers of names such as ``t17.25`` and ``t17.5``, unless they count as 1.9, 1.10 do."""
    found = {file: match for file in files if (match := _STAMPED.fullmatch(file.stem))}
    if len(found) < len(files) or len({(m["head"], m["tail"]) for m in found.values()}) > 1:
        return None
    if any(re.fullmatch(r"\d{1,8}\.[1-9]\d*0", match["stamp"]) for match in found.values()):
        return None
    return {file: Decimal(match["stamp"]) for file, match in found.items()}


def frame_files(folder: Path) -> list[Path]:
    """A video's frames in order."""
    files = sorted(filter(is_point_file, folder.iterdir()), key=natural_key)
    if not files:
        raise ValueError(
            f"{folder}: the folder holds no frames (point files or 16-bit depth images)"
        )
    if stamps := time_stamps(files):
        files.sort(key=stamps.__getitem__)
    if 0 < len(others := [file for file in files if _OTHER_DATA.search(file.stem)]) < len(files):
        raise ValueError(
            f"{folder}: {others[0].name} seems to describe points, not to be a frame of them; "
            "put each frame's arrays in one NPZ file, or move it away"
        )
    by_stem: dict[str, Path] = {}
    for file in files:
        if (twin := by_stem.setdefault(file.stem, file)) != file:
            raise ValueError(f"{folder}: {twin.name} and {file.name} are the same frame; keep one")
    return files


def cache_root() -> Path:
    r"""The folder for all that can be rebuilt: ``PYG_SPECTRAL_CACHE``, or the user's cache.

    Example:
        >>> from pyg_spectral.io import cache_root
        >>> cache_root().is_absolute()
        True
    """
    import platformdirs

    base = os.environ.get("PYG_SPECTRAL_CACHE") or platformdirs.user_cache_dir("pyg-spectral")
    return Path(base).expanduser().absolute()
