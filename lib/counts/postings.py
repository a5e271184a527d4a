"""Which items hold each word, and which words each item holds."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.counts.lexicon import Lexicon, Rarity
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import DETAILS_WEIGHT, chunks
from sidflow.lib.encoder.ngrams import split_words, word_bags, word_keys
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.ragged import Ragged


def inverse_frequency(holders: Array, items: int) -> Array:
    return np.asarray(np.log1p((items - holders + 0.5) / (holders + 0.5)))


class Postings(NamedTuple):
    word_edges: Array  # (words + 1,) between their `word_items`
    word_items: Array  # those in which the word counts for most come first
    item_edges: Array  # this and the next two: the (items, words) counts, as a CSR matrix
    item_words: Array
    item_counts: Array
    vocabulary: Array  # (words, 2) IDF, and the length of the n-gram vector
    sizes: Array  # (items, 3) the length of the n-gram vector, the sum of IDF, and words against the mean


def _spellings(parts: list[Ragged]) -> Ragged:
    values = np.concatenate([np.empty(0, np.uint32), *(part.pairs()[1] for part in parts)])
    return Ragged.of_lengths(values, np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)]))


def _word_counts(documents: Documents) -> tuple[sparse.csr_array, Array, Ragged]:
    """(items, words) counts; and the words' sorted keys and their code points."""
    parts = []
    keys = [np.empty(0, np.uint64)]
    spellings = []
    for chunk in chunks(documents):
        title_rows, titles = split_words(chunk.titles)
        detail_rows, details = split_words(chunk.details)
        words = _spellings([titles, details])
        own, first, columns = np.unique(word_keys(words), return_index=True, return_inverse=True)
        weights = np.repeat(np.array([1, DETAILS_WEIGHT], np.float32), [len(titles), len(details)])
        ends = np.append(title_rows, detail_rows).astype(np.int32), columns.astype(np.int32)
        parts.append(sparse.csr_array((weights, ends), shape=(len(chunk.ids), len(own))))
        keys.append(own)
        spellings.append(_spellings([words.take(first)]))
    known, first = np.unique(np.concatenate(keys), return_index=True)
    widened = [sparse.csr_array((0, len(known)), dtype=np.float32)]
    for part, own in zip(parts, keys[1:], strict=True):
        columns = np.searchsorted(known, own).astype(np.int32)[part.indices]
        widened.append(sparse.csr_array((part.data, columns, part.indptr), shape=(part.shape[0], len(known))))
    return sparse.vstack(widened, "csr"), known, _spellings(spellings).take(first)


class WordIndex(NamedTuple):
    rarity: Rarity
    lexicon: Lexicon
    postings: Postings
    mean_words: float  # of an item

    @classmethod
    def of(cls, documents: Documents, base: WordIndex | None = None) -> Self:
        """Items that are added to a `base` are weighed as if they were in it."""
        counts, keys, spellings = _word_counts(documents)
        by_word = counts.tocsc()
        bags = word_bags(spellings)
        items = counts.shape[0]
        holders = np.diff(by_word.indptr)
        if base:
            rarity = base.rarity
            mean = base.mean_words
            idf = inverse_frequency(holders + base.holders(keys), items + base.item_count)
        else:
            rarity = Rarity.of(bags, holders, items)
            mean = max(1e-9, float(counts.sum())) / max(1, items)
            idf = inverse_frequency(holders, items)
        vectors = rarity.vectors(bags)
        totals = counts @ np.column_stack([vectors.lengths**2, idf, np.ones(len(idf))])
        sizes = np.column_stack([np.sqrt(totals[:, 0]), totals[:, 1], totals[:, 2] / mean]).astype(np.float32)
        slightness = sizes[by_word.indices, 0] / np.sqrt(by_word.data)  # positive floats sort as their bits do
        order = np.argsort(np.repeat(np.arange(len(keys)), holders) << 32 | slightness.view(np.int32), kind="stable")
        postings = Postings(
            by_word.indptr.astype(np.int64),
            by_word.indices[order].astype(np.int32),
            counts.indptr.astype(np.int64),
            counts.indices.astype(np.int32),
            counts.data,
            np.column_stack([idf, vectors.lengths]).astype(np.float32),
            sizes,
        )
        return cls(rarity, Lexicon.of(keys, vectors), postings, mean)

    @property
    def item_count(self) -> int:
        return len(self.postings.sizes)

    def holders(self, keys: Array) -> Array:
        """The number of items with each of these words."""
        words = sorted_positions(keys, self.lexicon.word_keys)
        edges = self.postings.word_edges
        return np.where(words >= 0, edges[words + 1] - edges[words], 0)

    def tensors(self) -> dict[str, Array]:
        parts = self.rarity._asdict() | self.lexicon._asdict() | self.postings._asdict()
        return parts | {"mean_words": np.array([self.mean_words])}

    @classmethod
    def of_tensors(cls, tensors: dict[str, Array]) -> Self:
        rarity, lexicon, postings = ([tensors[name] for name in kind._fields] for kind in (Rarity, Lexicon, Postings))
        return cls(Rarity(*rarity), Lexicon(*lexicon), Postings(*postings), float(tensors["mean_words"][0]))
