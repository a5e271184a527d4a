"""A catalog's distinct words, indexed by their character n-grams, so that a misspelt word finds those like it."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import entry_of
from sidflow.lib.encoder.ngrams import Bags
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.kernels import ZERO, kernel
from sidflow.lib.models.common.selection import highest_first

LEAST_LIKENESS = 0.1  # the cosine of two words' n-grams


class GramVectors(NamedTuple):
    """Some words as unit vectors of n-grams."""

    starts: Array  # this and the next: as in `Bags`
    keys: Array
    weights: Array  # beside the keys
    lengths: Array  # (words,) before they were scaled


class Likes(NamedTuple):
    """The lexicon's words that are like each of some words, the most alike first."""

    edges: Array  # (words + 1,)
    words: Array
    cosines: Array


class Rarity(NamedTuple):
    """Of n-grams."""

    grams: Array  # sorted keys
    gram_idf: Array  # one for each, then one for those that no item has

    @classmethod
    def of(cls, bags: Bags, holders: Array, items: int) -> Self:
        """From the n-grams of all the words, and the (words,) numbers of items that hold them."""
        grams, columns = np.unique(bags.keys, return_inverse=True)
        counts = np.bincount(columns, np.repeat(holders, np.diff(bags.starts)), len(grams))
        return cls(grams, 1 + np.log((items + 1) / (1 + np.append(counts.clip(max=items), 0))))

    def vectors(self, bags: Bags) -> GramVectors:
        count = len(bags.starts) - 1
        rows = np.repeat(np.arange(count), bags.starts[1:] - bags.starts[:-1])
        weights = self.gram_idf[sorted_positions(bags.keys, self.grams)]
        lengths = np.sqrt(np.bincount(rows, weights**2, count))
        return GramVectors(*bags, (weights / lengths[rows]).astype(np.float32), lengths)


class Lexicon(NamedTuple):
    word_keys: Array  # sorted
    own_grams: Array  # sorted keys
    gram_edges: Array  # this and the next two: the (own_grams, words) unit vectors, as a CSR matrix
    gram_words: Array
    gram_weights: Array

    @classmethod
    def of(cls, word_keys: Array, vectors: GramVectors) -> Self:
        grams, rows = np.unique(vectors.keys, return_inverse=True)
        words = np.repeat(np.arange(len(word_keys)), np.diff(vectors.starts))
        matrix = sparse.csr_array((vectors.weights, (rows, words)), shape=(len(grams), len(word_keys)))
        return cls(word_keys, grams, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)

    def like(self, vectors: GramVectors) -> Likes:
        return Likes(*_like(self, vectors.starts, sorted_positions(vectors.keys, self.own_grams), vectors.weights))


@kernel
def _like(lexicon: Lexicon, starts: Array, grams: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The fields of `Likes`.

    starts: (words + 1,) between their n-grams
    grams, weights: (n-grams,); a gram is a row of the lexicon, or -1
    """
    _, _, gram_edges, gram_words, gram_weights = lexicon
    size = len(lexicon.word_keys)
    room = 0
    for word in range(len(starts) - 1):
        holders = 0
        for gram in grams[starts[word] : starts[word + 1]]:
            if gram >= 0:
                holders += gram_edges[gram + 1] - gram_edges[gram]
        room += min(size, holders)
    edges = np.zeros(len(starts), np.int64)
    words = np.empty(room, np.int64)
    cosines = np.empty(room, np.float32)
    places = np.empty(size, np.int32)
    met = np.empty(size, np.int64)
    sums = np.empty((size, 1), np.float32)
    likeness = np.empty(size, np.float32)
    for word in range(len(starts) - 1):
        count = ZERO
        for at in range(starts[word], starts[word + 1]):
            if grams[at] >= 0:
                for holder in range(gram_edges[grams[at]], gram_edges[grams[at] + 1]):
                    entry, count = entry_of(gram_words[holder], ZERO, count, places, met, sums)
                    sums[entry, 0] += weights[at] * gram_weights[holder]
        alike = 0
        for entry in range(count):
            if sums[entry, 0] >= LEAST_LIKENESS:
                met[alike] = met[entry]
                likeness[alike] = sums[entry, 0]
                alike += 1
        edges[word + 1] = edges[word] + alike
        for place, entry in enumerate(highest_first(likeness[:alike]), edges[word]):
            words[place] = met[entry]
            cosines[place] = min(likeness[entry], 1)
    return edges, words[: edges[-1]], cosines[: edges[-1]]
