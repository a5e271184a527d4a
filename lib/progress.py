"""Progress: a bar on a terminal, and otherwise a line in the log now and then."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar

logger = logging.getLogger(__name__)
SECONDS_A_LINE = 30
SECONDS_AN_UPDATE = 5
# Is told now and then what this thread is doing, and the share of that which is done.
watcher: ContextVar[Callable[[str, float], None] | None] = ContextVar("watcher", default=None)


def _logged[Step](steps: Iterable[Step], label: str) -> Iterator[Step]:
    total = f" of {len(steps):,}" if isinstance(steps, Sized) else ""
    told = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - told > SECONDS_A_LINE:
            logger.info("%s: %s%s", label, f"{done:,}", total)
            told = time.monotonic()
        yield step


def _watched[Step](steps: Iterable[Step], label: str, share_done: Callable[[int], float]) -> Iterator[Step]:
    tell = watcher.get()
    told = time.monotonic()
    for done, step in enumerate(steps):
        if tell and time.monotonic() - told > SECONDS_AN_UPDATE:
            tell(label, share_done(done))
            told = time.monotonic()
        yield step


def progress[Step](steps: Iterable[Step], label: str, share_done: Callable[[], float] | None = None) -> Iterable[Step]:
    """`share_done` is for steps whose number is not known."""
    from tqdm import tqdm

    shown: Iterable[Step] = tqdm(steps, label, leave=False, delay=2) if sys.stderr.isatty() else _logged(steps, label)
    if share_done:
        return _watched(shown, label, lambda _: share_done())
    if isinstance(steps, Sized):
        return _watched(shown, label, lambda done: done / len(steps))
    return shown
