"""A generation's token vocabulary, and the SID table."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from sidflow.lib.arrays import Array, to_lists
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.settings import Settings
from sidflow.lib.sids.behaviour import Behaviour
from sidflow.lib.sids.config import IdConfig

SIZES_KEY = b"sidflow.sizes"  # in the metadata of a SID table


def tokens_to_remove(counts: Array, config: IdConfig) -> list[int]:
    """The level-2 tokens that a remedy leaves out, from the number of items that hold each."""
    if config.remove == "level":
        return list(range(len(counts)))
    ranked = np.argsort(-counts, kind="stable")
    covering = int(np.searchsorted(counts[ranked].cumsum(), config.top_share * counts.sum())) + 1
    most = round(len(counts) / 10) if config.top_k is None else config.top_k
    return sorted(ranked[: min(covering, most)].tolist())


def check_remedy(levels: int, config: IdConfig) -> None:
    if config.remove != "none" and levels < 3:
        raise InputError(f"`ids.remove` drops an inner level, so it needs three levels or more, not {levels}.")


class Scheme(Settings):
    """The tokens that spell a generation's IDs.

    Each level has a letter of its own, so an ID that lacks a level is never the prefix of another.
    """

    sizes: list[int]
    separators: int  # 0 when IDs have no separating token
    removed: list[int] = Field([])  # level-2 codes that give no token
    tags: dict[str, int] = Field({})  # the buckets of each token between the codes and the separator

    @classmethod
    def design(cls, sizes: list[int], second_level: Array, config: IdConfig) -> Self:
        """A new generation's scheme. `second_level` counts the items at each level-2 code."""
        check_remedy(len(sizes), config)
        removed = [] if config.remove == "none" else tokens_to_remove(second_level, config)
        separators = config.separators if config.separator else 0
        return cls(sizes=sizes, separators=separators, removed=removed, tags=config.tags())

    @staticmethod
    def second_level(codes: Array, sizes: Sequence[int]) -> Array:
        return np.bincount(codes[:, 1], minlength=sizes[1]) if len(sizes) > 1 else np.zeros(0, int)

    def with_room_for(self, collision: int) -> Self:
        """With twice the separators that the largest group of colliding items needs."""
        if not self.separators:
            return self
        needed = 1 << (2 * collision - 1).bit_length()
        return self.model_copy(update={"separators": max(self.separators, needed)})

    @property
    def capacity(self) -> int:
        """The IDs that one path can give."""
        return max(1, self.separators)

    def path_count(self) -> int:
        count = 1
        for level, size in enumerate(self.sizes):
            if level == 1 and self.removed:
                count *= size - len(self.removed) + 1  # the removed codes share one path
            else:
                count *= size
        return count

    def paths(self, codes: Array) -> Array:
        """(..., levels) codes, with -1 for each that gives no token."""
        if not self.removed:
            return codes
        paths = codes.copy()
        paths[..., 1][np.isin(codes[..., 1], self.removed)] = -1
        return paths

    def token_sizes(self) -> list[int]:
        sizes = [*self.sizes, *self.tags.values()]
        if self.separators:
            sizes.append(self.separators)
        return sizes

    def vocabulary(self) -> list[list[str]]:
        """The tokens of each position, by code."""
        levels = len(self.sizes)
        letters = zip(
            [*ascii_lowercase[:levels], *self.tags, ascii_lowercase[levels]], self.token_sizes(), strict=False
        )
        return [[f"<{letter}_{code}>" for code in range(size)] for letter, size in letters]

    def table(
        self,
        item_ids: pa.Array,
        codes: Array,
        paths: Array,
        separators: Array,
        generation: int,
        behaviour: Behaviour | None = None,
    ) -> pa.Table:
        parts = [paths]
        if behaviour:
            parts.append(behaviour.tags(item_ids))
        if self.separators:
            parts.append(separators)
        numbers = np.column_stack(parts)
        present = numbers >= 0
        flat = (numbers + np.cumsum([0, *self.token_sizes()[:-1]]))[present]
        names = pa.array([token for level in self.vocabulary() for token in level])
        tokens = pa.ListArray.from_arrays(np.append(0, present.sum(axis=1).cumsum()).astype(np.int32), names.take(flat))
        columns = {
            Columns.ITEM: item_ids,
            "codes": to_lists(codes.astype(np.int32, copy=False)),
            "tokens": tokens,
            "sid": pc.binary_join(tokens, ""),
            "generation": np.full(len(codes), generation, np.int32),
        }
        return pa.table(columns, metadata={SIZES_KEY: ",".join(map(str, self.sizes))})
