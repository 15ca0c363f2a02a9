"""The names that a ``classes.txt`` gives to label values."""

import csv
import re
from pathlib import Path

from pyg_spectral.datasets.listing import read_text

_VALUE = r'"?(?P<value>-?\d+)(?:\.0+)?"?'
_VALUE_FIRST = re.compile(rf"{_VALUE}(?:\s+[-\u2013]\s+|[.)]\s+|[\s,:;=|]+)(?P<name>.+)")
_VALUE_LAST = re.compile(rf"(?P<name>.+?) *[\t,:;=|]\s*{_VALUE}")
_NUMBERED = re.compile(rf"(?P<name>.+?)\s+\(?{_VALUE}\)?")
_HEADING = re.compile(r"#.*|//.*|.*:|sep=.?|(class[ _]?)?names?|class(es)?", re.IGNORECASE)


def read_class_names(listing: Path, values: list[int]) -> list[str]:
    """Lines pair values with names, or are names: one for each of `values`, or for each from 0."""
    lines = enumerate(read_text(listing).splitlines(), 1)
    rows = {number: _unquoted(line.strip(" \t\xa0,;")) for number, line in lines}
    rows = {number: row for number, row in rows.items() if row and not _HEADING.fullmatch(row)}
    names = (
        _pairs(listing, rows, _VALUE_FIRST)
        or _pairs(listing, rows, _VALUE_LAST)
        or _in_order(listing, list(rows.values()), values)
    )
    if unnamed := [value for value in values if value not in names]:
        raise ValueError(
            f"{listing} does not name the labels {unnamed}: give it a line '<value> <name>' for "
            "each, or list them in the option ignore"
        )
    return [names[value] for value in values]


def _pairs(listing: Path, rows: dict[int, str], form: re.Pattern[str]) -> dict[int, str]:
    """The rows' pairs if at least half have this form. Rows above the first are a heading."""
    pairs = {number: match for number, row in rows.items() if (match := form.fullmatch(row))}
    if 2 * len(pairs) < len(rows) or len(pairs) < min(len(rows), 2):
        return {}
    names: dict[int, str] = {}
    for number, row in rows.items():
        if pair := pairs.get(number):
            value, name = int(pair["value"]), _name(pair)
            if names.setdefault(value, name) != name:
                raise ValueError(
                    f"{listing}, line {number}: {value} is already named {names[value]!r}"
                )
        elif names:
            raise ValueError(
                f"{listing}, line {number}: {row!r} has no label value, though other lines do; "
                "write '<value> <name>' on each"
            )
    return names


def _name(pair: re.Match[str]) -> str:
    """In a table, further cells such as colours are not part of the name."""
    if table := re.match(rf"{_VALUE}([,;\t])", pair.string):
        cells = next(csv.reader([pair.string], delimiter=table[2], skipinitialspace=True))
        return next(filter(re.compile(r"[^\d\s.-]").search, cells), pair["name"]).strip()
    return _unquoted(pair["name"])


def _in_order(listing: Path, rows: list[str], values: list[int]) -> dict[int, str]:
    names = dict(zip(values, rows, strict=True) if len(rows) == len(values) else enumerate(rows))
    numbered = {int(match["value"]): row for row in rows if (match := _NUMBERED.fullmatch(row))}
    for value in values if numbered.keys() >= set(values) else ():
        if numbered[value] != names.get(value):
            raise ValueError(
                f"{listing}: in {numbered[value]!r}, {value} may be the label or part of the "
                "name; write '<value> <name>' on each line"
            )
    return names


def _unquoted(text: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', text)
    return quoted[1].replace('""', '"').strip() if quoted else text
