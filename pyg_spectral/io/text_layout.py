"""What the first lines of a text cloud say: where its rows start, their delimiter and names."""

import csv
import re
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from pyg_spectral.io.columns import KNOWN_COLUMNS, no_coordinates, plain_name
from pyg_spectral.io.options import ReadOptions

COMMENTS = ("#", "//", "%", "```")
# As spreadsheets, R, databases and Windows' C library write that there is no number.
is_missing = re.compile(
    r"|n/?a|null|none|#(n/a|nv|div/0!|value!|num!|ref!|name\?|null!)|-?(nan\(\w+\)|1\.#\w+)",
    re.IGNORECASE,
).fullmatch
# Generous, so that a row with badly written numbers is reported rather than taken for a title.
looks_numeric = re.compile(
    r"\(?[-+\N{MINUS SIGN}]?([.,]?\d([\d.,'\xa0\u202f]*\d)?\.?(e[-+]?\d+)?|nan|inf(inity)?)[-)]?",
    re.IGNORECASE,
).fullmatch
is_name = re.compile(r"#\d").match  # In a column of names, "#12" is no comment.
_DELIMITERS = (";", "|", "\t", ",", None)  # None stands for runs of spaces and tabs.
_MAX_PREAMBLE = 20_000
_MAX_METADATA = 50  # Lines with words among their numbers, which a header may yet follow.


class Layout(NamedTuple):
    start: int  # The lines before the rows.
    delimiter: str | None
    header: list[str]  # Plain names, if the file has any.
    first: list[str]  # The cells of the first row with numbers.
    stated: int | None


def split(line: str, delimiter: str | None) -> list[str]:
    if delimiter:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    if '"' in line:
        return [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)]
    return line.split()


def is_comment(line: str) -> bool:
    line = line.lstrip()
    return line.startswith(COMMENTS) and not is_missing(re.split(r"[\s,;|]", line, maxsplit=1)[0])


def find_layout(lines: Iterable[str], options: ReadOptions) -> Layout:
    head, first, delimiter = _first_row(lines, options)
    header: list[str] = []
    stated, start = None, 0
    headers = [_header(line, options)[0] for line in head]
    last_header = max((i for i, names in enumerate(headers, 1) if names), default=0)
    for number, (line, names) in enumerate(zip(head, headers, strict=True), 1):
        cells = split(line, delimiter)
        if is_comment(line):  # Prose can mention x, y and z too.
            if len(names) == len(first) or (names and KNOWN_COLUMNS.issuperset(names)):
                header = names
        elif names:
            header = names
        elif count := re.fullmatch(r"\s*(\d+)[\s,;]*", line):
            stated = int(count[1])
        elif number < last_header:
            pass
        elif _is_damaged_row(cells, len(first), header):
            break
        elif not (header or options.column_names) and _is_foreign_header(cells, first, delimiter):
            raise ValueError(f"line {number}: {no_coordinates(map(plain_name, cells))}")
        start = number
    return Layout(start, delimiter, header, first, stated)


def _first_row(
    lines: Iterable[str], options: ReadOptions
) -> tuple[list[str], list[str], str | None]:
    """The lines before the first row of numbers, its cells and their delimiter."""
    head: list[str] = []
    names: list[str] = []
    mark, candidate = None, None
    for line in islice(lines, _MAX_PREAMBLE):
        header = _header(line := line.rstrip("\n"), options)
        if is_comment(line) and not (names and names[0] not in KNOWN_COLUMNS and is_name(line)):
            pass
        elif header[0]:
            (names, mark), candidate = header, None
        else:
            delimiter = mark if mark and line.count(mark) >= 2 else _delimiter(line)
            cells = split(line, delimiter)
            if not (delimiter or names):
                cells = list(takewhile(lambda cell: not is_comment(cell), cells))
            numbers, words = _count(cells)
            if numbers >= 3 and (names or not words):
                return candidate or (head, cells, delimiter)
            is_row = numbers >= max(3, words) or numbers >= 3 <= len(options.column_names)
            if is_row and not candidate:
                candidate = head.copy(), cells, delimiter
        head.append(line)
        if candidate and len(head) > len(candidate[0]) + _MAX_METADATA:
            break
    if candidate:
        return candidate
    example = next((line for line in reversed(head) if re.search(r"\d", line)), None)
    raise ValueError(
        "it holds no rows of three or more numbers"
        + (f", only such as {example[:60]!r}" if example else "")
    )


def _count(cells: list[str]) -> tuple[int, int]:
    """How many are numbers, and how many words."""
    numbers = sum(bool(looks_numeric(cell)) for cell in cells)
    return numbers, sum(not is_missing(cell) for cell in cells) - numbers


def _delimiter(row: str) -> str | None:
    if mark := next((mark for mark in ";|" if row.count(mark) >= 2), None):
        return mark
    marks = [mark for mark in _DELIMITERS if mark != "\t" or not re.search(r"\t\s|^\t", row)]
    return max(marks, key=lambda mark: _count(split(row, mark))[0] if (mark or " ") in row else -1)


def _header(line: str, options: ReadOptions) -> tuple[list[str], str | None]:
    """The plain names in a line that is a header, and their delimiter."""
    bare = re.sub(r"^ *[#/%][#/%\s]*(\w+:)?| *(\(.*?\)|\[.*?\])", "", line[:10_000])
    known = KNOWN_COLUMNS.union(map(plain_name, options.meanings))
    for mark in _DELIMITERS if re.search(r"[^\W\deE]", bare) else ():
        names = [plain_name(cell) for cell in split(bare, mark)]
        if len(known.intersection(names)) >= 3:
            return names, mark
    return [], None


def _is_damaged_row(cells: list[str], width: int, header: list[str]) -> bool:
    """Whether a line is a row, though it has fewer than three numbers, and no title or unit."""
    numbers, words = _count(cells)
    if header and cells and not words:
        return True
    if len(cells) == width and sum(bool(re.search(r"\d", cell)) for cell in cells) >= 3:
        return numbers > 0 or bool(header)
    return words <= (numbers > 1) and (numbers > 0 or (len(cells) == width and any(cells)))


def _is_foreign_header(cells: list[str], first: list[str], delimiter: str | None) -> bool:
    if len(cells) != len(first) or not all(cells[1:]):
        return False
    # Between spaces, a few words are more often a title.
    telling = KNOWN_COLUMNS | {"lat", "latitude"}
    return bool(delimiter or telling.intersection(map(plain_name, cells)))
