"""Parses a large table of plain numbers, several times as fast as ``numpy.loadtxt``."""

import numba
import numpy as np

_POWERS = 10.0 ** np.arange(23)  # All that float64 holds exactly.
_NEWLINE, _RETURN, _SPACE, _TAB, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n\r \t+-.0e"


def _parse(text: np.ndarray, delimiter: int, table: np.ndarray) -> int:
    """Fills ``table`` [columns, rows] and counts the rows, or gives -1 for anything unusual.

    ``text`` ends with a newline, which ends every inner loop.
    """
    width, row, column = len(table), 0, 0
    at, one = np.uint64(0), np.uint64(1)  # Unsigned, so that no index is checked for its sign.
    expects_number = False
    while at < len(text):
        byte = text[at]
        if byte == _NEWLINE:
            if expects_number or 0 < column < width:
                return -1
            row, column, at = row + (column > 0), 0, at + one
        elif byte == delimiter:
            if expects_number or not column:
                return -1
            expects_number, at = True, at + one
        elif byte in (_SPACE, _TAB) or (byte == _RETURN and text[at + one] == _NEWLINE):
            at += one
        else:
            if column == width or (column and delimiter >= 0 and not expects_number):
                return -1
            sign = -1.0 if byte == _MINUS else 1.0
            at += np.uint64(byte in (_MINUS, _PLUS))
            # Up to 15 digits give the nearest float64, and more are off by a few steps at most.
            mantissa, exponent, start = 0, 0, at
            while 0 <= (digit := numba.int64(text[at]) - _ZERO) <= 9:
                if mantissa >= 10**17:
                    return -1
                mantissa, at = 10 * mantissa + digit, at + one
            if text[at] == _POINT:
                at, start = at + one, start + one
                while 0 <= (digit := numba.int64(text[at]) - _ZERO) <= 9:
                    if mantissa < 10**17:
                        mantissa, exponent = 10 * mantissa + digit, exponent - 1
                    at += one
            if at == start:
                return -1
            if text[at] | 0x20 == _E:
                power, direction = 0, -1 if text[at + one] == _MINUS else 1
                at += one + np.uint64(text[at + one] in (_MINUS, _PLUS))
                start = at
                while 0 <= (digit := numba.int64(text[at]) - _ZERO) <= 9 and power < 1000:
                    power, at = 10 * power + digit, at + one
                if at == start or power > 200:
                    return -1
                exponent += direction * power
            if text[at] > _SPACE and text[at] != delimiter:
                return -1
            while mantissa >= 2**53 and mantissa % 10 == 0:  # Keeps whole numbers exact.
                mantissa, exponent = mantissa // 10, exponent + 1
            if -len(_POWERS) < exponent <= 0:
                table[column, row] = sign * mantissa / _POWERS[-exponent]
            else:
                table[column, row] = sign * mantissa * 10.0 ** float(exponent)
            column, expects_number = column + 1, False
    return row


try:
    _kernel = numba.njit(cache=True, nogil=True, error_model="numpy")(_parse)
except RuntimeError:  # No folder is writable.
    _kernel = numba.njit(nogil=True, error_model="numpy")(_parse)


def parse_table(content: bytes, start: int, delimiter: str | None, width: int) -> np.ndarray | None:
    """The columns [width, rows] from the byte ``start`` on, if every cell is a plain number."""
    text = np.frombuffer(content if content.endswith(b"\n") else content + b"\n", np.uint8)[start:]
    lines = sum(
        np.count_nonzero(text[i : i + 2**18] == _NEWLINE) for i in range(0, len(text), 2**18)
    )
    table = np.empty((width, min(lines, len(text) // (2 * width) + 1)))
    rows = _kernel(text, ord(delimiter) if delimiter else -1, table)
    return table[:, :rows] if rows > 0 else None
