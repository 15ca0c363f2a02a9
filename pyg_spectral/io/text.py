"""Text clouds: XYZ, PTS, TXT and CSV, and the tables inside other text formats."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from pyg_spectral.io.checks import check_complete
from pyg_spectral.io.cloud import Cloud
from pyg_spectral.io.columns import (
    KNOWN_COLUMNS,
    find_columns,
    guess_columns,
    make_cloud,
    plain_name,
)

_NUMBER = r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_IS_NUMBER = re.compile(_NUMBER, re.IGNORECASE).fullmatch
_COMMENTS = ("#", "//", "%")
_MISSING = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "N/A", "n/a", "NA", "NULL", "null")
_MAX_PREAMBLE = 100_000


def decode(content: bytes) -> str:
    # Other encodings can only spoil comments, as numbers are ASCII.
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is binary or UTF-16, not UTF-8 text")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def filled_lines(text: str) -> list[str]:
    if "#" in text:
        text = re.sub(r"#.*", "", text)
    return list(filter(str.strip, text.split("\n")))


def parse_rows(lines: Sequence[str], stated: int, what: str, width: int = 0) -> np.ndarray:
    """The table of numbers whose size a header states."""
    check_complete(len(lines), stated, what)
    if not stated:
        return np.empty((0, width))
    try:
        table = np.loadtxt(lines[:stated], ndmin=2, comments=None)
    except ValueError as error:
        cause = str(error).partition(";")[0]
        raise ValueError(f"its {what} are truncated or damaged: {cause}") from error
    if table.shape[1] < width:
        raise ValueError(f"its {what} have {table.shape[1]} columns instead of {width}")
    return table


def read_text(path: Path) -> Cloud:
    text = decode(path.read_bytes()).replace("\N{MINUS SIGN}", "-").replace("\xa0", " ")
    for missing in _MISSING:
        if missing[0] in text and missing in text:  # One character is found much faster.
            text = re.sub(rf"{re.escape(missing)}(?=[\s,;|]|$)", "nan", text)
    lines = (line[1] for line in islice(re.finditer(r"(.*)\n?", text), _MAX_PREAMBLE))
    head: list[str] = []
    for row in lines:
        if _is_row(row):
            break
        head.append(row)
    else:
        raise ValueError("it holds no rows of three or more numbers")
    if re.match(r",?0,1,2(,\d+)*$", row) and "." in next(lines, "") and not head:
        raise ValueError(f"line 1, {row!r}, may be a header or a point; name the columns")
    delimiter = _delimiter(row)
    names, stated, start = _preamble(head, delimiter, len(_cells(row, delimiter)))
    body = text.split("\n", start)[-1]
    is_pts = path.suffix.lower() == ".pts"
    if is_pts and stated is not None:  # Each further scan starts with its own count.
        further = re.compile(r"\n *(\d+) *(?=\n)")
        stated += sum(map(int, further.findall(body)))
        body = further.sub("\n", body)
    columns = _parse(_standardise(body, delimiter).split("\n"), delimiter, names, start)
    if names:
        arrays = find_columns(columns)
    else:
        table = np.stack(list(columns.values()), axis=1)
        while table.shape[1] > 3 and np.isnan(table[:, -1]).all():  # Trailing delimiters.
            table = table[:, :-1]
        arrays = guess_columns(table, intensity_first=is_pts)
    check_complete(len(arrays["pos"]), stated or 0, "points")
    return make_cloud(arrays)


def _delimiter(row: str) -> str | None:
    """The delimiter of a row of numbers; ``None`` stands for runs of spaces and tabs."""
    if mark := next((mark for mark in ";|" if row.count(mark) >= 2), None):
        return mark
    words = row.split()
    if sum(bool(_IS_NUMBER(word.strip('"')) and word.strip(",") == word) for word in words) < 3:
        return "," if "," in row else None
    if "," in words:
        return ","
    return "\t" if row.count("\t") >= 2 and "\t\t" not in row and "\t " not in row else None


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in line.split()]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(_COMMENTS)


def _is_row(line: str) -> bool:
    numbers = [cell for cell in _cells(line, _delimiter(line)) if _IS_NUMBER(cell)]
    return len(numbers) >= 3 and not _is_comment(line)


def _preamble(
    lines: list[str], delimiter: str | None, width: int
) -> tuple[list[str], int | None, int]:
    """The column names, the stated count and the number of lines before the rows."""
    names: list[str] = []
    stated, end = None, 0
    for number, line in enumerate(lines, 1):
        cells = _cells(line, delimiter)
        header = _header(line, delimiter)
        if _is_comment(line):  # Prose can mention x, y and z too.
            if len(header) == width or (header and KNOWN_COLUMNS.issuperset(header)):
                names = header
        elif header:
            names = header
        elif count := re.fullmatch(r"\s*(\d+)[\s,;]*", line):
            stated = int(count[1])
        elif _is_damaged_row(cells) or (names and not any(cells)):
            break
        elif not names and delimiter and len(cells) == width and all(cells):
            raise ValueError(f"line {number} names no columns x, y and z: {line[:80]!r}")
        end = number
    return names, stated, end


def _header(line: str, delimiter: str | None) -> list[str]:
    bare = re.sub(r"^[#/%\s]+(\w+:)?|\s*(\(.*?\)|\[.*?\])", "", line)
    splits = (
        [plain_name(cell) for cell in _cells(bare, mark)] for mark in (delimiter, *",;", None)
    )
    return next((names for names in splits if len(KNOWN_COLUMNS.intersection(names)) >= 3), [])


def _is_damaged_row(cells: list[str]) -> bool:
    numbers = sum(bool(_IS_NUMBER(cell)) for cell in cells)
    return numbers > 0 and len(list(filter(None, cells))) - numbers <= (numbers > 1)


def _standardise(body: str, delimiter: str | None) -> str:
    """Rewrites rows with decimal points, NaN in empty cells and no comments, line for line."""
    body = f"\n{body}\n"
    for mark in _COMMENTS:
        if mark[0] in body and delimiter:  # A cell of text may hold the mark.
            body = re.sub(rf"\n[ \t]*{mark}.*", "\n", body)
        elif mark[0] in body:
            body = re.sub(rf"{mark}(?<!\S{mark}).*", "", body)
    if delimiter == ",":
        if '"' in body:
            body = re.sub(r'"([-+]?\d+),(\d+(?:[eE][-+]?\d+)?)"', r"\1.\2", body)
    elif "," in body and re.search(r",\d", body):
        if delimiter != ";" and not re.search(r",(\d\d?|\d{4,})(?!\d)|(\b0|\d{4}),", body):
            raise ValueError("a comma as in 1,234 may mark decimals or thousands; write 1.234")
        if "." in body and re.search(r"(?<![\w.:-])\d+\.\d+(?![\w.:])", body):
            raise ValueError("its numbers mix points and commas; use one, for decimals only")
        body = body.replace(",", ".")
    if delimiter:
        if "\n " in body or "\n\t" in body:
            body = re.sub(r"\n[ \t]+(?=\n)", "\n", body)
        for before, after in [(delimiter, delimiter)] * 2 + [("\n", delimiter), (delimiter, "\n")]:
            body = body.replace(before + after, f"{before}nan{after}")
    return body[1:]


def _parse(
    lines: list[str], delimiter: str | None, names: list[str], skipped: int
) -> dict[str, np.ndarray]:
    first = _cells(next(filter(str.strip, lines)), delimiter)
    if not names:
        names = [f"column {i + 1}" for i in range(len(first))]
        used = set(names)
    else:
        used = KNOWN_COLUMNS.intersection(names)
        if twice := [name for name in used if names.count(name) > 1]:
            raise ValueError(f"two columns are named '{twice[0]}'")
        if first[len(names) :] == ["nan"]:
            names = [*names, ""]
        # Dates are not frame numbers.
        used -= {n for n, cell in zip(names, first, strict=False) if re.search(r"\d[-:/]\d", cell)}
    # Unused columns are still parsed, as text, so that a short or long row is an error.
    dtype = np.dtype([("", "f8" if name in used else "U1") for name in names])
    try:
        table = np.loadtxt(lines, dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
    except ValueError:
        for number, line in enumerate(lines, skipped + 1):
            if fault := _fault(_cells(line, delimiter), names, used):
                raise ValueError(f"line {number} {fault}") from None
        raise
    return {name: table[f"f{i}"] for i, name in enumerate(names) if name in used}


def _fault(cells: list[str], names: list[str], used: set[str]) -> str | None:
    if cells and len(cells) != len(names):
        return f"has {len(cells)} values for {len(names)} columns"
    for name, cell in zip(names, cells, strict=False):
        if name in used and ("," in cell or not _IS_NUMBER(cell)):
            return f"has {cell[:40]!r} for {name}, which is not a number"
    return None
