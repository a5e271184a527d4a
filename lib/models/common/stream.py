"""A log that is longer than memory: the latest events, and older stretches that are read one at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sidflow.lib.models.common.log import Log


class Older(NamedTuple):
    events: int  # roughly
    read: Callable[[], Log]


def passes(latest: Log, older: Sequence[Older], events_left: Callable[[], float]) -> Iterator[Log]:
    """The logs to pass over, one after the other, as long as training lasts.

    It goes from old to new, and starts as far back as lets it end with the latest, given the events that are left.
    """
    ends = np.cumsum([len(latest), *(stretch.events for stretch in older)])
    while True:
        left = events_left()
        if left > ends[-1] + len(latest) / 2:  # whole passes follow this one
            left = (left - len(latest) / 2) % ends[-1] + len(latest) / 2
        age = int(np.abs(ends - left).argmin())
        log = older[age - 1].read() if age else latest
        yield log if len(log) else latest
