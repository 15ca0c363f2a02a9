"""Parses a large table of plain numbers faster than ``numpy.loadtxt`` does."""

from typing import Any

import numba
import numpy as np

_POWERS = 10.0 ** np.arange(23)  # All that float64 holds exactly.
_NEWLINE, _RETURN, _SPACE, _TAB, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r \t+-.09e"
_ONE = np.uint64(1)  # Places are unsigned, so that no index is checked for its sign.
_FULL = 10**17  # No further digit fits.

# Counting references to the arrays would take longer than the parsing.
_OPTIONS: dict[str, Any] = {"_nrt": False, "nogil": True, "error_model": "numpy"}
_step = numba.njit(forceinline=True, **_OPTIONS)


@_step
def _sign(text: Any, at: Any) -> tuple[Any, int]:
    is_negative = text[at] == _MINUS
    return at + np.uint64(is_negative | (text[at] == _PLUS)), 1 - 2 * is_negative


@_step
def _digits(text: Any, at: Any, value: Any) -> tuple[Any, Any, int]:
    """Appends a run of digits to ``value``. Gives its end, the value, and how many were taken."""
    taken = 0
    while _ZERO <= text[at] <= _NINE:
        if value < _FULL:
            value, taken = 10 * value + (np.int64(text[at]) - _ZERO), taken + 1
        at += _ONE
    return at, value, taken


@_step
def _number(text: Any, at: Any) -> tuple[Any, float]:
    """A number's end and value, or NaN. Beyond 15 digits, the last bits may be off."""
    at, sign = _sign(text, at)
    at, mantissa, before = _digits(text, at, 0)
    is_plain, after, exponent = mantissa < _FULL, 0, 0
    if text[at] == _POINT:
        at, mantissa, after = _digits(text, at + _ONE, mantissa)
    if text[at] | 0x20 == _E:
        at, direction = _sign(text, at + _ONE)
        at, power, taken = _digits(text, at, 0)
        is_plain, exponent = is_plain and taken > 0 and power < 200, direction * power
    exponent -= after
    while mantissa >= 2**53 and mantissa % 10 == 0:  # Keeps whole numbers exact.
        mantissa, exponent = mantissa // 10, exponent + 1
    if not is_plain or before + after == 0:
        value = np.nan
    elif -len(_POWERS) < exponent <= 0:
        value = sign * (mantissa / _POWERS[-exponent])
    else:
        value = sign * (mantissa * 10.0 ** float(exponent))
    return at, value


def _parse(text: Any, delimiter: int, table: Any) -> int:
    """Fills ``table`` [columns, rows] and counts the rows, or gives -1 for anything unusual.

    ``text`` ends with a newline, which ends every inner loop.
    """
    width, row, column, at = len(table), 0, 0, np.uint64(0)
    expects_number = False
    while at < len(text):
        byte = text[at]
        if byte == _NEWLINE:
            if expects_number or 0 < column < width:
                return -1
            row, column, at = row + (column > 0), 0, at + _ONE
        elif byte == delimiter:
            if expects_number or not column:
                return -1
            expects_number, at = True, at + _ONE
        elif byte <= _SPACE:
            if not (byte in (_SPACE, _TAB) or (byte == _RETURN and text[at + _ONE] == _NEWLINE)):
                return -1
            at += _ONE
        else:
            at, value = _number(text, at)
            is_due = column < width and (expects_number or column == 0 or delimiter < 0)
            is_ended = text[at] <= _SPACE or text[at] == delimiter
            if np.isnan(value) or not (is_due and is_ended and row < table.shape[1]):
                return -1
            table[column, row] = value
            column, expects_number = column + 1, False
    return row


try:
    _kernel = numba.njit(cache=True, **_OPTIONS)(_parse)
except RuntimeError:  # No folder is writable.
    _kernel = numba.njit(**_OPTIONS)(_parse)


def parse_table(content: bytes, start: int, delimiter: str | None, width: int) -> np.ndarray | None:
    """The columns [width, rows] from the byte ``start`` on, if every cell is a plain number."""
    text = np.frombuffer(content if content.endswith(b"\n") else content + b"\n", np.uint8)[start:]
    pieces = np.array_split(text, len(text) // 2**18 + 1)
    lines = sum(int(np.count_nonzero(piece == _NEWLINE)) for piece in pieces)
    table = np.empty((width, min(lines, len(text) // (2 * width))))
    rows = _kernel(text, ord(delimiter) if delimiter else -1, table)
    return table[:, :rows] if rows > 0 else None
