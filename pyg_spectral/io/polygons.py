"""Triangles from polygons and strips, and the lists of corners in text rows."""

from collections.abc import Sequence

import numpy as np

from pyg_spectral.io.checks import check_complete


def _places(sizes: np.ndarray) -> np.ndarray:
    """Counts from 0 within each of several runs."""
    return np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)


def triangulate(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Fans polygons into triangles [F, 3], given all their corners in a row and their sizes."""
    fans = np.maximum(sizes - 2, 0)
    first = np.repeat(sizes.cumsum() - sizes, fans)
    second = first + 1 + _places(fans)
    return corners[np.stack([first, second, second + 1], axis=1)].astype(np.int64)


def unstrip(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The triangles of strips, given as polygons are. A corner of -1 starts a new strip."""
    corners = np.insert(corners.astype(np.int64), sizes.cumsum(), -1)
    places = _places(np.diff(np.flatnonzero(corners < 0), prepend=-1))[:-2]
    a, b, c = corners[:-2], corners[1:-1], corners[2:]
    # Every second triangle is turned to face as the first, and flat ones only join strips.
    triangles = np.where(places % 2, [b, a, c], [a, b, c]).T
    return triangles[(triangles >= 0).all(axis=1) & (a != b) & (b != c) & (a != c)]


def parse_properties(
    lines: Sequence[str], stated: int, what: str, are_lists: Sequence[bool]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each property's values in a row, and how many each line has. A list starts with its size."""
    check_complete(len(lines), stated, what)
    # Infinity marks the end of each line, so that lines of any lengths parse in one call.
    values = np.fromstring(" -inf ".join([*lines[:stated], ""]), sep=" ")
    ends = np.flatnonzero(values == -np.inf)
    if len(ends) != stated:
        raise ValueError(f"its {what} are truncated or damaged")
    starts, properties = np.r_[0, ends + 1][:-1], []
    for is_list in are_lists:
        sizes = values[starts] if is_list else np.ones(stated)
        starts = starts + is_list
        if not ((sizes >= 0) & (starts + sizes <= ends)).all():
            raise ValueError(f"its {what} are truncated or damaged")
        sizes = sizes.astype(np.int64)
        properties.append((values[np.repeat(starts, sizes) + _places(sizes)], sizes))
        starts = starts + sizes
    return properties
