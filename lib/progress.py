"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Step = TypeVar("Step")


def progress(steps: Iterable[Step], label: str) -> Iterable[Step]:
    from tqdm import tqdm

    if sys.stderr.isatty():
        return tqdm(steps, label, leave=False, delay=2)
    line = "{desc}: {n_fmt} of {total_fmt}, after {elapsed}\n"
    return tqdm(steps, label, leave=False, delay=30, mininterval=30, maxinterval=60, bar_format=line)
