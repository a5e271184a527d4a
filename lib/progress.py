"""Progress: a bar on a terminal, and otherwise a line in the log now and then."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized

logger = logging.getLogger(__name__)
SECONDS_A_LINE = 30


def _logged[Step](steps: Iterable[Step], label: str) -> Iterator[Step]:
    total, told = f" of {len(steps):,}" if isinstance(steps, Sized) else "", time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - told > SECONDS_A_LINE:
            logger.info("%s: %s%s", label, f"{done:,}", total)
            told = time.monotonic()
        yield step


def progress[Step](steps: Iterable[Step], label: str) -> Iterable[Step]:
    from tqdm import tqdm

    return tqdm(steps, label, leave=False, delay=2) if sys.stderr.isatty() else _logged(steps, label)
