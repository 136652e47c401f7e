"""Showing progress: a bar in a terminal or a notebook, and an occasional line in a log."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakSet

from tqdm import tqdm

_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left{postfix}"
_LINE = "{desc} {percentage:3.0f}%, {elapsed} elapsed, {remaining} left{postfix}"
_LOG_SECONDS = 10  # the least time between two lines of a log
_LOG_PERCENT = 5  # the least progress between them
_MANY_ITEMS = 100  # A stage with this many items is announced at once.

_bars: WeakSet[tqdm] = WeakSet()


class _LogLines(tqdm):
    """A progress bar for logs, which writes a new line after enough progress instead of redrawing itself."""

    logged_percent = 0.0
    logged_seconds = 0.0
    logged_wait = False

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        percent = 100 * self.n / self.total
        seconds = self.format_dict["elapsed"]
        if self.postfix and not self.logged_wait:
            self.logged_wait = True
            print(self, file=sys.stderr, flush=True)
        elif percent >= self.logged_percent + _LOG_PERCENT and seconds >= self.logged_seconds + _LOG_SECONDS:
            self.logged_percent = percent
            self.logged_seconds = seconds
            print(self, file=sys.stderr, flush=True)
        return False


def progress_bar(total: int, description: str, **options: Any) -> tqdm:
    """Make a bar that counts to ``total``, in steps that may be fractions."""
    options |= {"total": total, "desc": description, "smoothing": 0, "mininterval": 0.3, "miniters": 0}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        bar = tqdm(bar_format=_BAR, dynamic_ncols=True, **options)
    else:
        bar = _LogLines(bar_format=_LINE, **options | {"leave": False})
    _bars.add(bar)
    return bar


def show_wait(reason: str) -> None:
    """Say on each open progress line what the work is waiting for. An empty reason ends the wait."""
    for bar in list(_bars):
        if not bar.disable:
            bar.set_postfix_str(reason)


def with_progress[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """Go through a sweep's jobs, with a bar that appears only if that takes a noticeable time."""
    is_long = len(items) >= _MANY_ITEMS
    with progress_bar(len(items), description, delay=0 if is_long else 0.5, leave=False) as bar:
        if is_long and isinstance(bar, _LogLines):
            print(f"{description} {len(items):,} jobs", file=sys.stderr, flush=True)
        for item in items:
            yield item
            bar.update()
