"""The items that seem to match a query's words best, from a bounded number of postings."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.lexicon import Likes
from sidflow.lib.counts.postings import Postings
from sidflow.lib.counts.scores import LOW, replace_least
from sidflow.lib.kernels import ZERO, inner_kernel, kernel
from sidflow.lib.models.common.selection import highest_first

SKIPPED = 8  # postings that a filter may reject, for each that is wanted
FAINT = 0.5  # of the best likeness. A word that is less alike is passed over, once the others have enough items.


class Terms(NamedTuple):
    """The words of some queries."""

    edges: Array  # (queries + 1,) between them
    distinct: Array  # this and the next two: (terms,). The number of each among the distinct words
    weights: Array  # IDF, as a share of the query's
    lengths: Array  # of their n-gram vectors, as a share of the query's


class _Tally(NamedTuple):
    """Scratch, for one query at a time."""

    is_met: Array  # a bit for each entry; these fit in the cache, and `places` do not
    places: Array  # (entries,) in the next two, of those that have been met
    met: Array
    sums: Array  # (room, 2): the weights, and the last term that added to them


@inner_kernel
def _read(
    holders: Array,  # entries, of one word
    quota: int,  # of them that pass the filter
    term: int,
    weight: float,
    items: Array,  # this and the next: as in `propose`
    mask: Array,
    tally: _Tally,
    count: int,  # of the entries that have been met
    limit: int,  # of that count
) -> tuple[int, int]:
    """Returns how many passed, and the new count."""
    is_met, places, met, sums = tally
    passed = 0
    for entry in holders[: SKIPPED * quota]:
        if passed == quota:
            break
        if is_met[entry >> 3] >> (entry & 7) & 1:
            if sums[places[entry], 1] != term:  # the most alike of a term's words comes first
                sums[places[entry], 0] += weight
                sums[places[entry], 1] = term
        elif count < limit:
            if len(mask) and (items[entry] < 0 or not mask[items[entry]]):
                continue
            is_met[entry >> 3] |= 1 << (entry & 7)
            places[entry] = count
            met[count] = entry
            sums[count, 0] = weight
            sums[count, 1] = term
            count += 1
        passed += 1
    return passed, count


@kernel
def _keep_best(met: Array, sums: Array, sizes: Array, items: Array, kept: Array) -> int:
    """Keep as many of the entries as fit, by their sums and their brevity. Returns how many.

    met, sums: (entries met,), (at least as many, 2)
    sizes, items: (entries, 3), (entries,)
    kept: (most,), written
    """
    if len(met) > len(kept):
        scores = np.empty(len(met), np.float32)
        heap = np.zeros(len(kept), np.int64)
        for place, entry in enumerate(met):
            scores[place] = sizes[entry, 0]  # in a loop of its own, so that many are fetched at once
        for place in range(len(met)):
            scores[place] = sums[place, 0] / np.sqrt(np.sqrt(scores[place]))
        for place, bits in enumerate(scores.view(np.int32)):
            key = np.int64(bits) << 32 | met[place]
            if key > heap[0]:
                replace_least(heap, key)
        met = (heap & LOW).astype(np.int32)
    count = 0
    for entry in met:
        if items[entry] >= 0:
            kept[count] = entry
            count += 1
    return count


@kernel
def propose(
    terms: Terms, likes: Likes, postings: Postings, items: Array, mask: Array, most: int, reads: int
) -> tuple[Array, Array]:
    """(queries + 1,) edges, and at most `most` entries for each query, from about `reads` postings.

    `items` has each entry's row of the catalog, or -1. (catalog,) `mask` has those allowed, unless it is empty.
    """
    word_edges = postings.word_edges
    word_items = postings.word_items
    entries = len(items)
    rarities = np.empty(len(terms.distinct), np.float32)  # minus the number of each term's postings
    total = 0
    for term, word in enumerate(terms.distinct):
        before = total
        for other in likes.words[likes.edges[word] : likes.edges[word + 1]]:
            total += word_edges[other + 1] - word_edges[other]
        rarities[term] = before - total
    edges = np.zeros(len(terms.edges), np.int64)
    room = min(reads, entries)
    found = np.empty(min(total, min(most, entries) * (len(edges) - 1)), np.int64)
    is_met = np.zeros(entries // 8 + 1, np.uint8)
    met = np.empty(room, np.int32)
    tally = _Tally(is_met, np.empty(entries, np.int32), met, np.empty((room, 2), np.float32))
    for query in range(len(edges) - 1):
        first = terms.edges[query]
        own = rarities[first : terms.edges[query + 1]]
        left = reads
        count = ZERO
        for done, term in enumerate(highest_first(own)):  # a rare word leaves its share to the others
            word = terms.distinct[first + term]
            share = left // (len(own) - done)
            read = 0
            # Of the items that have only the last word, its first are its best.
            limit = min(room, count + most) if done == len(own) - 1 else room
            for like in range(likes.edges[word], likes.edges[word + 1]):
                if read >= most and most < entries and likes.cosines[like] < FAINT * likes.cosines[likes.edges[word]]:
                    break
                holders = word_items[word_edges[likes.words[like]] : word_edges[likes.words[like] + 1]]
                quota = share - read
                if like + 1 < likes.edges[word + 1]:
                    quota -= quota // 4  # for the words that are less alike
                weight = likes.cosines[like] * terms.weights[first + term]
                passed, count = _read(holders, quota, term, weight, items, mask, tally, count, limit)
                read += passed
            left -= read
        kept = _keep_best(met[:count], tally.sums, postings.sizes, items, found[edges[query] :][:most])
        edges[query + 1] = edges[query] + kept
        for entry in met[:count]:
            is_met[entry >> 3] = 0
    return edges, found[: edges[-1]]
