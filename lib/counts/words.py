"""How well an item's words match a query's: exactly, by BM25, and loosely, by their character n-grams.

Items are indexed by word, and only the distinct words by n-gram. That is a tenth of the size of an index of n-grams.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.counts.lexicon import Likes
from sidflow.lib.counts.postings import Postings, WordIndex, inverse_frequency
from sidflow.lib.counts.proposals import Terms, propose
from sidflow.lib.counts.scores import Scores, entry_of
from sidflow.lib.encoder.ngrams import split_words, word_bags, word_keys
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.layout import Layout
from sidflow.lib.kernels import ZERO, in_parallel, kernel
from sidflow.lib.quantize.simd import prefetch
from sidflow.lib.ragged import Ragged

QUERY_WORDS = 32
BM25_SETTINGS = np.array([[1.2, 0.75], [0.9, 0.4], [1.2, 1.0]])  # k1 and b
BM25 = tuple(f"bm25 {k1} {b}" for k1, b in BM25_SETTINGS)
NAMES = "tf-idf", "query covered", "words covered", "last word covered", "item covered", *BM25
AHEAD = 8  # items whose words are asked for before they are needed
PAIR_COST = 5000  # in the units of `in_parallel`


@kernel
def _match(
    start: int,  # this and the next: a range of the queries
    stop: int,
    terms: Terms,
    same: Array,  # (distinct words,) each in the lexicon, or -1
    likes: Likes,
    postings: Postings,
    edges: Array,  # (queries + 1,) between their `entries`
    entries: Array,  # (pairs,) items of the postings; any outside them are skipped
    values: Array,  # (pairs, NAMES) added to
) -> None:
    _, _, item_edges, item_words, item_counts, vocabulary, sizes = postings
    places = np.empty(len(vocabulary), np.int32)
    hits = np.empty((1024, 2), np.int64)
    for query in range(start, stop):
        first = terms.edges[query]
        words = terms.distinct[terms.edges[query] : terms.edges[query + 1]]
        room = (likes.edges[words + 1] - likes.edges[words]).sum()
        count = ZERO
        met = np.empty(room, np.int64)
        cosines = np.empty((room, len(words)), np.float32)
        for term, word in enumerate(words):
            for like in range(likes.edges[word], likes.edges[word + 1]):
                row, count = entry_of(likes.words[like], ZERO, count, places, met, cosines)
                cosines[row, term] = likes.cosines[like]
        for pair in range(edges[query], edges[query + 1]):
            coming = entries[min(pair + AHEAD, len(entries) - 1)]
            if 0 <= coming < len(sizes):
                prefetch(item_words, item_edges[coming])
                prefetch(item_counts, item_edges[coming])
                prefetch(sizes, 3 * coming)
            item = entries[pair]
            found = 0
            if not 0 <= item < len(sizes):
                continue
            for at in range(item_edges[item], min(item_edges[item + 1], item_edges[item] + len(hits))):
                row = places[item_words[at]]
                if 0 <= row < count and met[row] == item_words[at]:
                    hits[found, 0] = at
                    hits[found, 1] = row
                    found += 1
            for term in range(len(words)):
                best = rarity = np.float32(0)  # a query's word counts by its best match
                for hit in range(found):
                    cosine = cosines[hits[hit, 1], term]
                    if not cosine:
                        continue
                    other = item_words[hits[hit, 0]]
                    times = item_counts[hits[hit, 0]]
                    idf = vocabulary[other, 0]
                    length = vocabulary[other, 1]
                    values[pair, 0] += cosine * terms.lengths[first + term] * length * np.sqrt(times) / sizes[item, 0]
                    if cosine > best:
                        best = cosine
                        rarity = idf
                    if other == same[words[term]]:
                        for setting in range(len(BM25_SETTINGS)):
                            k1 = np.float32(BM25_SETTINGS[setting, 0])
                            b = np.float32(BM25_SETTINGS[setting, 1])
                            damping = times + k1 * (1 - b + b * sizes[item, 2])
                            values[pair, 5 + setting] += idf * times * (k1 + 1) / damping
                if best:
                    values[pair, 1] += best * terms.weights[first + term]
                    values[pair, 2] += best / len(words)
                    values[pair, 3] += best * (term == len(words) - 1)
                    values[pair, 4] += best * rarity / sizes[item, 1]


@dataclass(frozen=True, eq=False)
class Words:
    indexes: list[WordIndex]  # of the layout's entries, one after the other
    layout: Layout
    most: int  # items that a query's words propose, of each index. Any item's scores are exact.
    reads: int  # postings that choose those

    def scores(self, queries: pa.Array, allowed: Allowed | None = None) -> tuple[Matches, dict[str, Array]]:
        """For normalised queries; and (queries,) figures of each query as a whole."""
        rows, words = split_words(queries)
        early = np.flatnonzero(np.arange(len(rows)) - np.searchsorted(rows, rows) < QUERY_WORDS)
        rows = rows[early]
        words = words.take(early)
        keys, first, distinct = np.unique(word_keys(words), return_index=True, return_inverse=True)
        vectors = self.indexes[0].rarity.vectors(word_bags(words.take(first)))
        holders = sum(index.holders(keys) for index in self.indexes)[distinct]  # type: ignore[index]
        idf = inverse_frequency(holders, len(self.layout.items))
        lengths = vectors.lengths[distinct]
        counts = np.bincount(rows, minlength=len(queries))
        terms = Terms(
            np.append(0, counts.cumsum()),
            distinct,
            (idf / np.bincount(rows, idf)[rows]).astype(np.float32),
            (lengths / np.sqrt(np.bincount(rows, lengths**2))[rows]).astype(np.float32),
        )
        similar = [
            (sorted_positions(keys, each.lexicon.word_keys), each.lexicon.like(vectors)) for each in self.indexes
        ]
        whole = {"query words": counts, "unknown words": np.bincount(rows, holders == 0, len(queries))}
        return Matches(self, terms, similar, allowed), whole


class Matches:
    """As `Scores`, but worked out for the items that are asked about."""

    names: tuple[str, ...] = NAMES

    def __init__(self, words: Words, terms: Terms, similar: list[tuple[Array, Likes]], allowed: Allowed | None) -> None:
        """`similar` has, for each index, the distinct words' own rows of its lexicon, and those like them."""
        self.words = words
        self.terms = terms
        self.similar = similar
        mask = np.empty(0, bool) if allowed is None else allowed.mask
        parts = []
        first = 0
        for index, (_, likes) in zip(words.indexes, similar, strict=True):
            items = words.layout.items[first : first + index.item_count]
            edges, entries = propose(terms, likes, index.postings, items, mask, words.most, words.reads)
            parts.append(Ragged(entries + first, edges[:-1], edges[1:]))
            first += index.item_count
        self._entries = Ragged.side_by_side(parts)
        self.holders = replace(self._entries, values=words.layout.items[self._entries.values].astype(np.int64))
        self._proposed: Scores | None = None

    def _values(self, edges: Array, entries: Array) -> Array:
        values = np.zeros((len(entries), len(NAMES)), np.float32)
        work = PAIR_COST * len(entries)
        for index, (same, likes) in zip(self.words.indexes, self.similar, strict=True):
            in_parallel(_match, len(edges) - 1, work, self.terms, same, likes, index.postings, edges, entries, values)
            entries = entries - index.item_count
        return values

    def best(self, name: str, count: int, barred: Ragged, allowed: Allowed | None = None) -> Array:
        if self._proposed is None:
            edges = np.concatenate([[0], self.holders.stops])
            self._proposed = Scores(NAMES, edges, self.holders.values, self._values(edges, self._entries.values))
        return self._proposed.best(name, count, barred)

    def at(self, rows: Array, items: Array) -> dict[str, Array]:
        edges = np.searchsorted(rows, np.arange(len(self.terms.edges)))
        return dict(zip(NAMES, self._values(edges, self.words.layout.entries[items].astype(np.int64)).T, strict=True))
