"""Everything that the diagnosis needs of a table of codes, as counts that add up across partitions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sidflow.lib.arrays import Array, group_numbers

PREFIXES = 8
TITLES = 5


@dataclass(frozen=True)
class Prefix:
    codes: tuple[int, ...]
    items: int
    titles: list[str]


@dataclass(frozen=True)
class Links:
    """The pairs of codes that adjacent levels share, as `upper * size of lower + lower`, with their items."""

    keys: Array
    items: Array

    def __add__(self, other: Self) -> Self:
        keys, numbers = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        return type(self)(keys, np.bincount(numbers, np.concatenate([self.items, other.items])).astype(np.int64))


def _largest(prefixes: list[Prefix]) -> list[Prefix]:
    return sorted(prefixes, key=lambda prefix: (-prefix.items, prefix.codes))[:PREFIXES]


@dataclass(frozen=True)
class Counts:
    """Counts of a table of codes. Two of these add up when no first-level code is in both."""

    levels: list[Array]  # items at each code
    links: list[Links]
    collisions: Counter[int]  # paths, by the number of items on them
    prefixes: list[list[Prefix]]  # the largest of one code, then of two

    @classmethod
    def of(cls, codes: Array, sizes: Sequence[int], titles: Sequence[object] | None = None) -> Self:
        """Count (n, levels) `codes`, in which -1 stands for a token that an ID leaves out."""
        levels = [np.bincount(column[column >= 0], minlength=size) for column, size in zip(codes.T, sizes, strict=True)]
        links = []
        for level in range(1, len(sizes)):
            upper = codes[:, level - 1]
            lower = codes[:, level]
            keys = (upper.astype(np.int64) * sizes[level] + lower)[(upper >= 0) & (lower >= 0)]
            links.append(Links(*np.unique(keys, return_counts=True)))
        groups = np.unique(np.unique(group_numbers(codes), return_counts=True)[1], return_counts=True)
        prefixes = [] if titles is None else [_prefixes(codes[:, :depth], titles) for depth in (1, 2)[: len(sizes)]]
        return cls(levels, links, Counter(dict(zip(*(array.tolist() for array in groups), strict=True))), prefixes)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            [mine + theirs for mine, theirs in zip(self.levels, other.levels, strict=True)],
            [mine + theirs for mine, theirs in zip(self.links, other.links, strict=True)],
            self.collisions + other.collisions,
            [_largest(mine + theirs) for mine, theirs in zip(self.prefixes, other.prefixes, strict=True)],
        )


def _prefixes(codes: Array, titles: Sequence[object]) -> list[Prefix]:
    numbers = group_numbers(codes)
    groups, items = np.unique(numbers, return_counts=True)
    prefixes = []
    for group in np.argsort(-items, kind="stable")[:PREFIXES]:
        rows = np.flatnonzero(numbers == groups[group])
        shown = [str(titles[row])[:160] for row in rows[:: max(1, len(rows) // TITLES)][:TITLES]]
        prefixes.append(Prefix(tuple(codes[rows[0]].tolist()), len(rows), shown))
    return prefixes
