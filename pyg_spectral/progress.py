"""Progress and the time left, on a terminal and in a log."""

import sys
import threading
from collections.abc import Iterable, Sized
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 2.0
SECONDS_BETWEEN_LINES = 15.0


class _Bar(tqdm):
    monitor_interval = 0  # Its thread would make a later fork unsafe.
    _lock = threading.RLock()  # tqdm's own lock starts multiprocessing's resource tracker.

    def set_postfix(self, ordered_dict: Any = None, refresh: bool = False, **values: Any) -> None:
        """Shows `values` from the next report on, so that a short step stays silent."""
        super().set_postfix(ordered_dict, False, **values)

    def set_postfix_str(self, s: str = "", refresh: bool = False) -> None:
        super().set_postfix_str(s, False)


class _Lines(_Bar):
    """Whole lines, with none of the control characters that redraw a bar."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, mininterval=SECONDS_BETWEEN_LINES, smoothing=0, **settings)
        if not self.disable:
            self.last_print_t -= SECONDS_BETWEEN_LINES  # The first line waits only for `delay`.

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=self.fp, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        pass


def progress(
    items: Iterable[Any] | None,
    description: str,
    total: int | None = None,
    *,
    initial: int = 0,
    unit: str = "item",
    enabled: bool = True,
) -> tqdm:
    r"""Wraps :obj:`items` to report on stderr how far a step is, and the time left.

    A terminal gets a bar, and anything else a line every 15 seconds. A step that ends within two
    seconds prints nothing.

    Args:
        items (iterable or None): With :obj:`None`, use the result in a :obj:`with` block and call
            its :obj:`update(count)`.
        description (str): What the step does.
        total (int, optional): The number of items, those already done included.
            (default: :obj:`initial + len(items)`)
        initial (int, optional): The items done before a resumed step. (default: :obj:`0`)
        unit (str, optional): What an item is, in the singular. (default: :obj:`"item"`)
        enabled (bool, optional): Whether to print at all. (default: :obj:`True`)

    Example:
        >>> from pyg_spectral.progress import progress
        >>> sum(progress(range(4), "Adding"))
        6
    """
    if total is None and isinstance(items, Sized):
        total = initial + len(items)
    settings: dict[str, Any] = {
        "initial": initial,
        "unit": unit,
        "disable": not enabled or sys.stderr is None,
        "delay": QUIET_SECONDS,
        "leave": False,
        "miniters": 1,
    }
    if sys.stderr and sys.stderr.isatty():
        return _Bar(items, description, total, dynamic_ncols=True, **settings)
    form = "{n_fmt}/{total_fmt}, {remaining} left" if total else "{n_fmt} in {elapsed}"
    form = f"{{desc}}: {form}, {{rate_fmt}}{{postfix}}"
    return _Lines(items, description, total, bar_format=form, **settings)
