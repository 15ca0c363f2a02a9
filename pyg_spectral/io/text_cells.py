"""Reads a text cloud cell by cell, for the files that are more than plain numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import batched, islice

import numpy as np

from pyg_spectral.io.columns import COLUMNS, plain_name
from pyg_spectral.io.text_layout import (
    COMMENTS,
    Layout,
    is_comment,
    is_missing,
    is_name,
    looks_numeric,
    split,
)

_BLOCK = 50_000
_MAY_BE_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"
_WITH_COMMA = re.compile(r"(?m)^.*,.*$")
_WITH_POINT = re.compile(r"(?m)^[^#\n]*\..*$")
_SURE_DECIMAL_COMMA = re.compile(rf"(?m)^(?!\s*{_MAY_BE_GROUPED % ','}\s*$).*,")
_IS_GROUPED = re.compile(r"\d[.,'\s]\d{3}[.,]|\d['\s]\d{3}").search


class CellReader:
    """The columns at the places ``used``. ``counted`` sums the counts that start further scans."""

    def __init__(self, layout: Layout, names: list[str], used: list[int], has_counts: bool) -> None:
        self.layout, self.names, self.used, self.has_counts = layout, names, used, has_counts
        self.counted = 0
        self._examples: dict[str, str] = {}  # Of a number with a point, and one with a comma.
        self._has_decimal_commas = layout.delimiter == ";"
        self._frames: dict[str, int] = {}

    def read(self, lines: Iterable[str]) -> list[np.ndarray]:
        blocks = []
        for block in batched(self._rows(lines), _BLOCK):
            numbers, rows = zip(*block, strict=True)
            blocks.append([self._column([row[i] for row in rows], i, numbers) for i in self.used])
        if len(self._examples) > 1:
            raise ValueError(
                f"its numbers mix points and commas ({'; '.join(self._examples.values())}); "
                "use one, for decimals only, and no thousands separators"
            )
        if "," in self._examples and not self._has_decimal_commas:
            raise ValueError(
                f"{self._examples[',']}, whose comma may mark decimals or thousands; "
                "use decimal points, and no thousands separators"
            )
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        width, has_tabs = len(self.names), self.layout.delimiter == "\t"
        for number, cells in self._split(islice(lines, self.layout.start, None)):
            if len(cells) != width or cells[0].startswith(COMMENTS):
                line = " ".join(cells).strip()
                is_named = len(cells) == width and 0 not in self.used and is_name(line)
                if not line or (is_comment(line) and not is_named):
                    continue
                if self.has_counts and line.isdecimal():
                    self.counted += int(line)
                    continue
                if has_tabs and len(cells) != width == len(line.split()):
                    cells = line.split()
                if len(cells) < width and not any(self.names[len(cells) :]):
                    cells += [""] * (width - len(cells))
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise ValueError(f"line {number} has {len(cells)} values for {width} columns")
            # Files that were joined repeat their header.
            if not cells[self.used[0]][-1:].isdecimal() and self._is_header(cells):
                continue
            yield number, cells

    def _is_header(self, cells: list[str]) -> bool:
        return any(cells) and [plain_name(cell) for cell in cells] == self.layout.header

    def _split(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        start, delimiter = self.layout.start, self.layout.delimiter
        if delimiter is None:
            for number, line in enumerate(lines, start + 1):
                cells = split(line, None)
                if len(cells) > len(self.names) and is_comment(cells[len(self.names)]):
                    del cells[len(self.names) :]
                yield number, cells
            return
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        number = start + 1
        try:
            for cells in reader:
                yield number, cells
                number = start + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"line {number} has a misplaced quotation mark ({error})") from error

    def _column(self, cells: list[str], place: int, lines: tuple[int, ...]) -> np.ndarray:
        name, first = self.names[place], "".join(self.layout.first[place : place + 1])
        if not (looks_numeric(first) or is_missing(first)):
            if [name] in COLUMNS["frame"]:  # Frames with names count as they come.
                return np.array([self._frames.setdefault(c, len(self._frames)) for c in cells])
            if [name] in COLUMNS["time"]:
                is_fine = re.search(r":\d\d[.,]\d", "".join(cells))  # Coarser ones are no frames.
                return np.array([_seconds(cell) if is_fine else np.nan for cell in cells])
        joined = "\n".join(cells)
        for mark, pattern in (",", _WITH_COMMA), (".", _WITH_POINT):
            if mark not in self._examples and mark in joined and (found := pattern.search(joined)):
                line = lines[min(joined.count("\n", 0, found.start()), len(lines) - 1)]
                self._examples[mark] = f"line {line} has {found[0][:40]!r} for {name}"
        if "," in joined and not self._has_decimal_commas:
            self._has_decimal_commas = bool(_SURE_DECIMAL_COMMA.search(joined))
        plain = joined.replace(",", ".").replace("\N{MINUS SIGN}", "-").split("\n")
        try:
            if len(plain) == len(cells) and "_" not in joined:
                return np.fromiter(map(float, plain), np.float64)
        except ValueError:
            pass
        return np.array([_number(cell, name, n) for cell, n in zip(cells, lines, strict=True)])


def _number(cell: str, name: str, line: int) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        if is_missing(cell.strip()):
            return np.nan
    advice = (
        "; remove thousands separators, and do not mix points and commas"
        if _IS_GROUPED(cell)
        else ""
    )
    if not advice and name.startswith("column "):
        advice = "; to skip a column, name them with columns=, as in '_ x y z'"
    raise ValueError(f"line {line} has {cell[:40]!r} for {name}, which is not a number{advice}")


def _seconds(cell: str) -> float:
    """A time of day, with or without its date."""
    cell = cell.strip()
    try:
        time = datetime.fromisoformat(f"2020-01-01 {cell}" if cell[2:3] == ":" else cell)
    except ValueError:
        return np.nan
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def check_points_are_decimal(rows: list[list[str]], delimiter: str | None) -> None:
    """Refuses whole coordinates that a spreadsheet has written as 1.234 for 1234."""
    dotted = [cell for row in rows for cell in row if "." in cell]
    if not dotted or not all(re.fullmatch(_MAY_BE_GROUPED % r"\.", cell) for cell in dotted):
        return
    # A program that writes three decimals does so for every number, or at least of a column.
    groups = (
        [[cell for row in rows for cell in row]] if delimiter == ";" else zip(*rows, strict=True)
    )
    for cells in groups:
        whole = [cell for cell in cells if re.fullmatch(r"-?[1-9]\d*", cell)]
        if whole and len(max(whole, key=len).lstrip("-")) <= 3 and "." in "".join(cells):
            raise ValueError(
                f"the point in {dotted[0]!r} may mark decimals or thousands; save it without "
                "thousands separators, or with commas between the columns"
            )
