"""The hourglass statistics, and the verdict."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.sids.coherence import Coherence
from sidflow.lib.sids.counts import Counts

CROWDED = 0.2  # Gini above what uniform codes would give
CLEARLY = 0.1  # crowding above that of both neighbours


class LevelStatistics(BaseModel):
    size: int
    used: int
    entropy: float  # bits
    evenness: float  # entropy as a share of the most possible
    gini: float
    uniform_gini: float
    crowding: float
    crowded: bool
    std: float
    top_share: float  # of the items, in the most used tenth of the codes
    fan_in: float | None = None  # codes of the level above that lead to an item's code, averaged over items
    fan_out: float | None = None
    error: float | None = None  # mean squared, after this level


class Diagnosis(BaseModel):
    items: int
    distinct_ids: int
    distinct_paths: int
    path_sparsity: float
    paths_against_uniform: float
    collision_rate: float
    colliding_items: int
    largest_collision: int
    hourglass: bool
    verdict: str
    levels: list[LevelStatistics]
    coherence: Coherence | None = None  # in a release, as it was when the generation was fitted


def gini(counts: Array) -> float:
    size = len(counts)
    return float((2 * np.arange(1, size + 1) - size - 1) @ np.sort(counts) / (size * max(counts.sum(), 1)))


def uniform_gini(items: int, size: int) -> float:
    """The expected Gini of uniformly random codes: half the mean gap of two Poisson counts, over their mean."""
    twice = 2 * items / size
    if twice > 500:
        return (1 - 1 / size) * math.sqrt(2 / (math.pi * twice))
    angles = (np.arange(512) + 0.5) * np.pi / 512  # exp(-x) (I0(x) + I1(x)), from its integral form
    return (1 - 1 / size) * float(np.mean(np.exp(twice * (np.cos(angles) - 1)) * (1 + np.cos(angles))))


def _level(counts: Array) -> LevelStatistics:
    size = len(counts)
    items = int(counts.sum())
    shares = counts[counts > 0] / max(items, 1)
    entropy = float((shares * np.log2(1 / shares)).sum())
    measured = gini(counts)
    uniform = uniform_gini(items, size)
    crowding = measured - uniform if items else 0
    # With few items or few codes, chance alone moves the Gini by this much.
    chance = 3 * uniform * (1 - uniform) / math.sqrt(size)
    return LevelStatistics(
        size=size,
        used=len(shares),
        entropy=entropy,
        evenness=entropy / math.log2(size) if size > 1 else 1,
        gini=measured,
        uniform_gini=uniform,
        crowding=crowding,
        crowded=crowding > max(CROWDED, chance),
        std=float(counts.std()),
        top_share=float(np.sort(shares)[::-1][: max(1, size // 10)].sum()),
    )


def _named(numbers: list[int]) -> str:
    *most, last = map(str, numbers)
    return f"Levels {', '.join(most)} and {last} are" if most else f"Level {last} is"


def _verdict(levels: list[LevelStatistics], waists: list[int]) -> str:
    others = [number for number, level in enumerate(levels, 1) if level.crowded and number not in waists]
    if waists:
        level = levels[waists[0] - 1]
        verdict = (
            f"Hourglass. {_named(waists)} crowded, and clearly more so than the levels on both sides: at level "
            f"{waists[0]}, a tenth of the codes hold {level.top_share:.0%} of the items."
        )
        if others:
            verdict += f" {_named(others)} crowded too."
        return verdict
    if others:
        return f"{_named(others)} crowded. No inner level stands out from its neighbours, so it is no hourglass."
    return "No hourglass, and no level is crowded."


def diagnose(counts: Counts, distinct_ids: int, errors: Sequence[float] = ()) -> Diagnosis:
    """The statistics and verdict, of the codes alone. Only `distinct_ids` counts whole IDs, separators included."""
    levels = [_level(level) for level in counts.levels]
    for number, links in enumerate(counts.links):
        upper, lower = np.divmod(links.keys, levels[number + 1].size)
        if len(upper):
            levels[number].fan_out = float(np.average(np.bincount(upper)[upper], weights=links.items))
            levels[number + 1].fan_in = float(np.average(np.bincount(lower)[lower], weights=links.items))
    for level, error in zip(levels, errors, strict=False):
        level.error = error
    waists = [
        number + 1
        for number in range(1, len(levels) - 1)
        if levels[number].crowded
        and levels[number].crowding > max(levels[number - 1].crowding, levels[number + 1].crowding) + CLEARLY
    ]
    items = sum(size * paths for size, paths in counts.collisions.items())
    paths = counts.collisions.total()
    space = math.prod(float(level.size) for level in levels)
    expected = -space * math.expm1(items * math.log1p(-1 / space)) if space > 1 else 1
    return Diagnosis(
        items=items,
        distinct_ids=distinct_ids,
        distinct_paths=paths,
        path_sparsity=paths / space,
        paths_against_uniform=paths / expected,
        collision_rate=1 - paths / items,
        colliding_items=items - counts.collisions[1],
        largest_collision=max(counts.collisions),
        hourglass=bool(waists),
        verdict=_verdict(levels, waists),
        levels=levels,
    )
