"""Text clouds: XYZ, PTS, TXT and CSV."""

import re
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from pyg_spectral.io.checks import check_complete
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import (
    check_unique,
    cloud_of_columns,
    find_columns,
    no_coordinates,
    plain_name,
    renamed,
)
from pyg_spectral.io.options import ReadOptions
from pyg_spectral.io.text_cells import CellReader, check_points_are_decimal
from pyg_spectral.io.text_layout import Layout, find_layout, split
from pyg_spectral.io.unnamed import cloud_of_table, stated_names

_KERNEL_FROM = 2**20  # Bytes. Below, loading the kernel would cost more than it saves.


def read_text(path: Path, options: ReadOptions) -> Cloud:
    is_pts = path.suffix.lower() == ".pts"
    with _open(path) as file:
        if "\0" in file.read(8):
            raise ValueError("it is binary or UTF-16; save it as UTF-8 text")
        file.seek(0)
        layout = find_layout(file, options)
    names = _names(layout, options)
    if names:
        found = find_columns(names)
        if "pos" not in found:
            raise ValueError(no_coordinates(names))
        wanted = {*map(plain_name, options.feature_names)}.union(*found.values())
        used = [i for i, name in enumerate(names) if name and name in wanted]
        coordinates = [names.index(name) for name in found["pos"]]
    else:
        used, coordinates = list(range(len(layout.first))), [0, 1, 2]
    _check_first_rows(path, layout, coordinates)

    columns, stated = _plain_columns(path, layout, len(names or used), used), layout.stated or 0
    if columns is None:
        titles = names or [f"column {i + 1}" for i in used]
        reader = CellReader(layout, titles, used, is_pts and layout.stated is not None)
        with _open(path) as file:
            columns = reader.read(file)
        stated += reader.counted
    check_complete(len(columns[0]), stated, "points")
    if names:
        read = {names[i]: values for i, values in zip(used, columns, strict=True)}
        return cloud_of_columns(dict.fromkeys(names) | read)
    while len(columns) > 3 and np.isnan(columns[-1]).all():  # Trailing delimiters.
        columns = columns[:-1]
    return cloud_of_table(np.asarray(columns).T, options, is_pts=is_pts)


def _open(path: Path) -> TextIO:
    # Other encodings can only spoil notes and comments, as numbers are ASCII.
    return path.open(encoding="utf-8-sig", errors="replace")


def _names(layout: Layout, options: ReadOptions) -> list[str]:
    if options.column_names:
        width = len(layout.first)
        while width > len(options.column_names) and not layout.first[width - 1]:
            width -= 1
        return stated_names(width, options)
    names = renamed(layout.header, options) if layout.header else []
    check_unique(names, options)
    return names


def _check_first_rows(path: Path, layout: Layout, coordinates: list[int]) -> None:
    """Refuses what would parse well and could mean something else."""
    may_group = layout.delimiter in (";", "\t")
    # The numbers that pandas gives to columns without names.
    counts_up = not layout.header and re.fullmatch(r",?0,1,2(,\d+)*", ",".join(layout.first))
    if not (may_group or counts_up):
        return
    with _open(path) as file:
        lines = list(islice(file, layout.start, layout.start + 200))
    if counts_up and layout.delimiter and "." in "".join(lines[1:2]):
        raise ValueError(
            f"line {layout.start + 1}, {lines[0].strip()!r}, may be a header or a point; "
            "put the columns' names in the first line"
        )
    if may_group:
        rows = (split(line, layout.delimiter) for line in lines)
        cells = [[row[i] for i in coordinates] for row in rows if len(row) > max(coordinates)]
        check_points_are_decimal(cells, layout.delimiter)


def _plain_columns(
    path: Path, layout: Layout, width: int, used: list[int]
) -> np.ndarray | list[np.ndarray] | None:
    """The columns at the places ``used``, quickly, if they hold nothing but plain numbers."""
    if path.stat().st_size >= _KERNEL_FROM:
        from pyg_spectral.io.text_kernel import parse_table

        content = path.read_bytes()
        head = re.match(rb"(\xef\xbb\xbf)?(?:[^\r\n]*(?>\r\n?|\n)){%d}" % layout.start, content)
        table = parse_table(content, head.end(), layout.delimiter, width) if head else None
        if table is not None:
            return table if len(used) == width else [table[i] for i in used]
        del content, head
    # Unused columns are still parsed, as text, so that a short or long row is noticed.
    dtype = np.dtype([("", "f8" if i in used else "U1") for i in range(width)])
    try:
        records = np.loadtxt(
            path.absolute(),
            dtype,
            comments=None,
            delimiter=layout.delimiter,
            skiprows=layout.start,
            ndmin=1,
            encoding="utf-8-sig",
        )
    except ValueError:
        return None
    unused = (records[f"f{i}"] for i in range(width) if i not in used)
    if any(np.isin(starts, [*'"#/%']).any() for starts in unused):
        return None
    return [records[f"f{i}"] for i in used]
