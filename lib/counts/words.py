"""How well an item's words match a query's: exactly, by BM25, and loosely, by their character n-grams.

Items are indexed by word, and only the distinct words by n-gram. That is a tenth of the size of an index of n-grams.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import Scores, entry_of
from sidflow.lib.digests import digests
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import DETAILS_WEIGHT
from sidflow.lib.encoder.ngrams import bags
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.kernels import kernel

QUERY_WORDS = 32
LEAST_LIKENESS = 0.1  # the cosine of two words' n-grams
BM25_SETTINGS = np.array([[1.2, 0.75], [0.9, 0.4], [1.2, 1.0]])  # k1 and b
BM25 = tuple(f"bm25 {k1} {b}" for k1, b in BM25_SETTINGS)
NAMES = "tf-idf", "query covered", "words covered", "last word covered", "item covered", *BM25
# Numbers are words of their own, and so is each character of a script that has no spaces.
_APART = r"(\d+|[\x{0E00}-\x{109F}\x{1780}-\x{17FF}\x{2E80}-\x{10FFFF}])"


def _words(texts: pa.Array) -> tuple[Array, pa.Array]:
    """For every word: its text's row, and the word."""
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(texts, _APART, r" \1 "))
    words = pc.list_flatten(lists)
    real = pc.not_equal(words, "")
    return np.asarray(pc.list_parent_indices(lists).filter(real)), words.filter(real)


@kernel
def _match(
    word_edges: Array,  # (queries + 1,) between their words
    word_weights: Array,  # (words,) IDF, as a share of the query's
    same: Array,  # (words,) each in the vocabulary, or -1
    lengths: Array,  # (words,) of their n-gram vectors, as a share of the query's
    like_edges: Array,  # this and the next two: the (words, vocabulary) cosines, as a CSR matrix
    like_words: Array,
    cosines: Array,
    posting_edges: Array,  # this and the next two: the (vocabulary, catalog) counts, as a CSR matrix
    posting_items: Array,
    posting_counts: Array,
    vocabulary: Array,  # (vocabulary, 2) IDF, and the length of the n-gram vector
    sizes: Array,  # (catalog, 3) the length of the n-gram vector, the sum of IDF, and words against the mean
    items: Array,  # (room,) written to
    values: Array,  # (room, NAMES + 2) written to; the last two are scratch
) -> Array:
    bounds, places, count = np.zeros(len(word_edges), np.int64), np.empty(len(sizes), np.int64), 0
    for row in range(len(word_edges) - 1):
        words = word_edges[row + 1] - word_edges[row]
        for word in range(word_edges[row], word_edges[row + 1]):
            for like in range(like_edges[word], like_edges[word + 1]):
                other, cosine = like_words[like], cosines[like]
                idf, length = vocabulary[other]
                for posting in range(posting_edges[other], posting_edges[other + 1]):
                    item, times = posting_items[posting], posting_counts[posting]
                    entry, count = entry_of(item, bounds[row], count, places, items, values)
                    own = values[entry]
                    own[0] += cosine * lengths[word] * length * np.sqrt(times) / sizes[item, 0]
                    if own[-2] != word + 1:
                        own[-2], own[-1] = word + 1, 0
                    gain = max(0, cosine - own[-1])  # a query's word counts by its best match
                    own[-1] += gain
                    own[1] += gain * word_weights[word]
                    own[2] += gain / words
                    own[3] += gain * (word == word_edges[row + 1] - 1)
                    own[4] += gain * idf / sizes[item, 1]
                    if other == same[word]:
                        for setting in range(len(BM25_SETTINGS)):
                            k1, b = BM25_SETTINGS[setting]
                            own[5 + setting] += idf * times * (k1 + 1) / (times + k1 * (1 - b + b * sizes[item, 2]))
        bounds[row + 1] = count
    return bounds


class Words:
    def __init__(self, documents: Documents) -> None:
        self.count = len(documents.ids)
        (title_rows, titles), (detail_rows, details) = _words(documents.titles), _words(documents.details)
        words = pa.concat_arrays([titles, details]).dictionary_encode()
        keys = digests(words.dictionary)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        weights = np.repeat(np.array([1, DETAILS_WEIGHT], np.float32), [len(titles), len(details)])
        ends = np.asarray(words.indices), np.append(title_rows, detail_rows).astype(np.int32)
        self.postings = sparse.csr_array((weights, ends), shape=(len(keys), self.count))
        holders = np.diff(self.postings.indptr)

        grams = bags(words.dictionary)
        self._grams, columns = np.unique(grams.keys, return_inverse=True)
        gram_holders = np.bincount(columns, np.repeat(holders, np.diff(grams.starts)), len(self._grams))
        self._gram_idf = 1 + np.log((self.count + 1) / (1 + np.append(gram_holders.clip(max=self.count), 0)))
        vectors, lengths = self._gram_vectors(words.dictionary)
        self._by_gram = vectors.T.tocsr()
        idf = self._idf(holders)
        self.vocabulary = np.column_stack([idf, lengths]).astype(np.float32)
        totals = self.postings.T @ np.column_stack([lengths**2, idf, np.ones(len(idf))])
        sizes = np.sqrt(totals[:, 0]), totals[:, 1], totals[:, 2] * self.count / max(1e-9, totals[:, 2].sum())
        self.sizes = np.column_stack(sizes).astype(np.float32)

    def _idf(self, holders: Array) -> Array:
        return np.asarray(np.log1p((self.count - holders + 0.5) / (holders + 0.5)))

    def _gram_vectors(self, words: pa.Array) -> tuple[sparse.csr_array, Array]:
        """(words, n-grams) unit vectors, and their lengths before. N-grams that no item has count in the length."""
        grams = bags(words)
        rows = np.repeat(np.arange(len(words)), np.diff(grams.starts))
        columns = sorted_positions(grams.keys, self._grams)
        weights, known = self._gram_idf[columns], columns >= 0
        lengths = np.sqrt(np.bincount(rows, weights**2, len(words)))
        entries = (weights / lengths[rows]).astype(np.float32)[known], (rows[known], columns[known])
        return sparse.csr_array(entries, shape=(len(words), len(self._grams))), lengths

    def scores(self, queries: pa.Array) -> tuple[Scores, dict[str, Array]]:
        """For normalised queries; and (queries,) figures of each query as a whole."""
        rows, words = _words(queries)
        first = np.arange(len(rows)) - np.searchsorted(rows, rows) < QUERY_WORDS
        rows, words = rows[first], words.filter(first)
        vectors, lengths = self._gram_vectors(words)
        cosines = vectors @ self._by_gram
        cosines.data = np.where(cosines.data < LEAST_LIKENESS, 0, cosines.data.clip(max=1))
        cosines.eliminate_zeros()
        same = np.append(self._order, -1)[sorted_positions(digests(words), self._keys)]
        holders = np.where(same >= 0, self.postings.indptr[same + 1] - self.postings.indptr[same], 0)
        idf, counts = self._idf(holders), np.bincount(rows, minlength=len(queries))
        room = min(len(queries) * self.count, int(np.diff(self.postings.indptr)[cosines.indices].sum()))
        items, values = np.empty(room, np.int64), np.empty((room, len(NAMES) + 2), np.float32)
        edges = _match(
            np.append(0, counts.cumsum()),
            idf / np.bincount(rows, idf)[rows],
            same,
            lengths / np.sqrt(np.bincount(rows, lengths**2))[rows],
            cosines.indptr.astype(np.int64),
            cosines.indices.astype(np.int64),
            cosines.data,
            self.postings.indptr,
            self.postings.indices,
            self.postings.data,
            self.vocabulary,
            self.sizes,
            items,
            values,
        )
        whole = {"query words": counts, "unknown words": np.bincount(rows, same < 0, len(queries))}
        return Scores(NAMES, edges, items[: edges[-1]], values[: edges[-1], : len(NAMES)]), whole
