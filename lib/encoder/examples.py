"""The encoder's training data: pairs of a document (a query or an item) and an item, and batches of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.idmap import positions


class Batch(NamedTuple):
    left: Array  # (n,) documents
    items: Array  # (m,) the first n are the positives
    also_right: Array  # (n, m) items that are no negatives, since the log pairs them with that document too
    log_chances: Array  # (m,) of each item's being in a batch


@dataclass
class Examples:
    documents: Documents  # the items, then the queries
    item_count: int
    left: Array
    right: Array
    chances: Array

    @classmethod
    def of(cls, items: pa.Table, columns: list[str], pairs: pa.Table, neighbours: pa.Table) -> Self:
        """From `pairs` (query, item_id, weight) and `neighbours` (item_id, other_id, weight)."""
        queries = pc.unique(pairs[Columns.QUERY])
        ids = items[Columns.ITEM]
        first = positions(neighbours[Columns.ITEM], ids)
        second = positions(neighbours["other_id"], ids)
        asked = positions(pairs[Columns.QUERY], queries)
        # Square roots keep a few heavy queries and pairs from filling every batch.
        searched = np.sqrt(pairs["weight"].to_numpy())
        together = np.sqrt(neighbours["weight"].to_numpy())
        searched = searched / np.bincount(asked)[asked] ** 0.25
        if len(searched):  # queries say what an item is; what was bought with it says less
            together = together * min(0.5, 0.1 * searched.sum() / max(together.sum(), 1e-30))
        chances = np.concatenate([searched, together, together])
        return cls(
            Documents.of_items(items, columns).joined(Documents.of_queries(queries)),
            len(items),
            np.concatenate([len(items) + asked, first, second]),
            np.concatenate([positions(pairs[Columns.ITEM], ids), second, first]),
            chances / max(chances.sum(), 1e-30),
        )

    def active_ids(self) -> pa.Array:
        """The items in pairs, the most frequent first."""
        chances = np.bincount(self.right, self.chances, self.item_count)
        return self.documents.ids.take(np.argsort(-chances, kind="stable")[: np.count_nonzero(chances)])

    def with_snippets(self, most: int, rng: np.random.Generator) -> Self:
        """Add runs of title words as queries, in up to half of each batch.

        They keep items with no clicks findable, and stop training from wearing away plain word matching.
        """
        titled = np.flatnonzero(np.asarray(pc.not_equal(self.documents.titles[: self.item_count], "")))
        if not len(titled):
            return self
        rows = rng.choice(titled, min(most, 8 * len(titled)))
        snippets = []
        for title, (length, place) in zip(
            self.documents.titles.take(rows).to_pylist(), rng.random((len(rows), 2)), strict=True
        ):
            words = title.split()
            glue = " "
            count = 2 + int(3 * length)
            if len(words) <= 2 and not title.isascii():  # probably a script with no spaces: take characters
                words = list(title)
                glue = ""
                count *= 2
            count = min(len(words), count)
            start = int(place * (len(words) - count + 1))
            snippets.append(glue.join(words[start : start + count]))
        share = 0.5 if len(self.left) else 1
        return type(self)(
            self.documents.joined(Documents.of_queries(pa.array(snippets))),
            self.item_count,
            np.concatenate([self.left, len(self.documents.ids) + np.arange(len(rows))]),
            np.concatenate([self.right, rows]),
            np.concatenate([self.chances * (1 - share), np.full(len(rows), share / len(rows))]),
        )

    def batches(self, size: int, extra: int, rng: np.random.Generator) -> Iterator[Batch]:
        """`size` pairs, whose items are each other's negatives, and `extra` negatives drawn evenly."""
        shape = len(self.documents.ids), self.item_count
        paired = sparse.csr_array((np.ones(len(self.left), bool), (self.left, self.right)), shape=shape)
        in_batch = size * np.bincount(self.right, self.chances, self.item_count) + extra / self.item_count
        log_chances = np.log(in_batch + 1e-30).astype(np.float32)
        cumulative = self.chances.cumsum()
        while True:
            picks = np.searchsorted(cumulative, rng.random(size) * cumulative[-1])
            left = self.left[picks]
            items = np.append(self.right[picks], rng.integers(self.item_count, size=extra))
            also_right = paired[left][:, items].toarray() | (left[:, None] == items)
            np.fill_diagonal(also_right, False)
            yield Batch(left, items, also_right, log_chances[items])
