"""Batches for models that read a history and predict the next event at every position."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.models.common.log import Log
from sidflow.lib.ragged import Ragged

HELD_OUT_WEIGHT = 3  # such events join the training late, and have fewer passes
REPLAY = 2  # older events beside each new one, so that a model forgets nothing


class Windows(NamedTuple):
    """Runs of one user's events, padded on the right. `inputs` and `targets` are places in `items`."""

    events: Array  # (n, length) those to predict, or (n, 1) when only the last is
    weights: Array  # of those: 0 for padding, and summing to 1
    inputs: Array  # (n, length) the item before each event, or -1 at the start of a history
    targets: Array
    items: Array  # (m,) those of the batch, then random ones
    log_chances: Array  # (m,) of each item's being among them
    log: Log  # that has the events


def _cut(log: Log, reach: int, rng: np.random.Generator) -> Ragged:
    """Every event once. Long histories are cut in other places each time."""
    histories = log.histories
    shifts = np.where(histories.lengths > reach, rng.integers(reach, size=len(histories)), 0)
    places = np.arange(len(log)) - histories.starts[log.users]
    starts = np.flatnonzero((places == 0) | ((places + shifts[log.users]) % reach == 0))
    return Ragged(np.arange(len(log)), starts, np.append(starts[1:], len(log)))


def pass_windows(log: Log, reach: int, rng: np.random.Generator, new: Array | None = None) -> Ragged:
    """The windows of one pass: all, or those with one of the (events,) `new`, and a sample of the others."""
    windows = _cut(log, reach, rng)
    if new is None:
        return windows
    has_new = np.logical_or.reduceat(new, windows.starts)
    return windows.take(has_new | (rng.random(len(windows)) < REPLAY * new.mean()))


def _event_batches(log: Log, reach: int, size: int, rng: np.random.Generator, new: Array | None) -> Iterator[Array]:
    """Windows of like length go together. Few shapes arise, and so few kernels are compiled."""
    lengths = np.unique(np.minimum(reach, np.ceil(1.2 ** np.arange(60)))).astype(int)
    while True:
        windows = pass_windows(log, reach, rng, new)
        order = rng.permutation(len(windows))
        classes = np.searchsorted(lengths, windows.lengths)
        order = order[np.argsort(classes[order], kind="stable")][::-1]
        batches = []
        start = 0
        while start < len(order):
            length = lengths[classes[order[start]]]
            batches.append((order[start : start + max(1, size // length)], length))
            start += len(batches[-1][0])
        for number in rng.permutation(len(batches)):
            yield windows.take(batches[number][0]).padded(batches[number][1])


def _filled(
    log: Log,
    batches: Iterator[Array],
    last_only: bool,
    negatives: int,
    size: int,
    rng: np.random.Generator,
    rivals: Array | None = None,
) -> Iterator[Windows]:
    """The softmax covers `size + negatives` of the `rivals`: by default, of the items that have events."""
    active = np.flatnonzero(np.bincount(log.items)) if rivals is None else rivals
    counts = np.bincount(log.items, minlength=active[-1] + 1)
    count = size + negatives
    weights = log.weights * np.where(log.held_out, HELD_OUT_WEIGHT, 1)
    for events in batches:
        first = (events < 0) | (events == log.histories.starts[log.users[events]])
        inputs = log.items[events - 1]
        events = events.max(1, keepdims=True) if last_only else events
        real = events >= 0
        targets = log.items[np.where(real, events, events[0, 0])]
        items = active
        log_chances = np.zeros(len(active), np.float32)
        if len(active) > count and len(own := np.union1d(targets, inputs[~first])) < len(active):
            others = np.setdiff1d(rng.choice(active, count, replace=False), own, assume_unique=True)
            items = np.sort(np.append(own, others[: max(0, count - len(own))]))
            drawn = (len(items) - len(own)) / (len(active) - len(own))
            absent = np.exp(-max(real.sum(), (~first).sum()) * counts[items] / len(log)) * (1 - drawn)
            log_chances = np.log1p(-absent).astype(np.float32)
        shares = (weights[events] * real).astype(np.float32)
        places = np.where(first, -1, np.searchsorted(items, inputs))
        yield Windows(events, shares / shares.sum(), places, np.searchsorted(items, targets), items, log_chances, log)


def window_batches(
    log: Log,
    reach: int,
    size: int,
    negatives: int,
    rng: np.random.Generator,
    new: Array | None = None,
    rivals: Array | None = None,
) -> Iterator[Windows]:
    """`size` events a batch, each a target. `new` is as in `pass_windows`, and `rivals` as in `_filled`."""
    return _filled(log, _event_batches(log, reach, size, rng, new), False, negatives, size, rng, rivals)


def prefix_batches(
    log: Log, events: Array, reach: int, size: int, negatives: int, rng: np.random.Generator
) -> Iterator[Windows]:
    """`size` of `events` a batch, each the one target of the window that ends with it."""
    prefixes = Ragged(np.arange(len(log)), log.histories.starts[log.users[events]], events + 1).last(reach)
    batches = (prefixes.take(rng.integers(len(events), size=size)).padded() for _ in itertools.count())
    return _filled(log, batches, True, negatives, size, rng)
