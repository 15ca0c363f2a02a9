"""Rows of numbers inside formats whose header states their count."""

import re
from collections.abc import Sequence

import numpy as np

from pyg_spectral.io.checks import check_complete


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
