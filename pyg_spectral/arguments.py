"""Checks of the settings that callers pass."""

from collections.abc import Sequence
from numbers import Integral


def check_choice(what: str, value: object, choices: Sequence[object]) -> None:
    """``what`` is an argument's name, or a phrase that starts the message."""
    if value not in choices:
        subject = repr(what) if what.isidentifier() else what
        raise ValueError(f"{subject} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < 1:
            raise ValueError(f"'{name}' must be a positive integer, not {count!r}")


def check_optional_counts(**counts: object) -> None:
    check_counts(**{name: count for name, count in counts.items() if count is not None})
