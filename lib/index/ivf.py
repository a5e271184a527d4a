"""A faiss index that proposes items: lists of similar ones, each item coded in one bit a dimension."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from sidflow.lib.arrays import Array
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.vectors import ItemVectors, Vectors
from sidflow.lib.kernels import kernel
from sidflow.lib.quantize.packing import round_up

CODE_BITS, CODE_WIDTH = 4, 4  # for that many dimensions
SAMPLES_A_LIST = 48
CODE_SAMPLES = 4096
ROWS_AT_ONCE = 16_384


class Effort(NamedTuple):
    scanned: int  # items, in the lists whose centroids score best
    rescored: int  # items, for the best ten


class Clusters(NamedTuple):
    centroids: Array  # (lists, width)
    lists: Array  # (items,) int32


def _blocks(vectors: ItemVectors) -> Iterator[tuple[slice, Array]]:
    for start in range(0, vectors.shape[0], ROWS_AT_ONCE):
        yield slice(start, start + ROWS_AT_ONCE), vectors[start : start + ROWS_AT_ONCE]


def sample_rows(count: int, most: int, rng: np.random.Generator) -> Array:
    return rng.choice(count, min(count, most), replace=False)


def cluster(vectors: ItemVectors, rng: np.random.Generator) -> Clusters:
    from sidflow.lib.quantize.estimators import KMeans

    count = vectors.shape[0]
    lists = int(2 * np.sqrt(count))
    sample = vectors[np.sort(sample_rows(count, SAMPLES_A_LIST * lists, rng))]
    means = KMeans(lists, seed=int(rng.integers(1 << 31))).fit(sample)
    return Clusters(means.centroids, np.concatenate([means.assign(block) for _, block in _blocks(vectors)]))


def _padded(vectors: Array) -> Array:
    """With zeros, to whole codes."""
    padded = np.zeros((len(vectors), round_up(vectors.shape[1], CODE_WIDTH)), np.float32)
    padded[:, : vectors.shape[1]] = vectors
    return padded


@kernel
def _probes(orders: Array, passing: Array, scanned: int) -> Array:
    """(queries, any) lists or -1: the first of each query's `orders` that hold enough (lists,) `passing` items."""
    probes = np.empty(orders.shape, np.int64)
    widest = 1
    counts = np.zeros(len(orders), np.int64)
    for query in range(len(orders)):
        wanted = scanned
        for number in orders[query]:
            if wanted <= 0:
                break
            if passing[number]:
                probes[query, counts[query]] = number
                counts[query] += 1
                wanted -= passing[number]
        widest = max(widest, counts[query])
    for query in range(len(orders)):
        probes[query, counts[query] : widest] = -1
    return np.ascontiguousarray(probes[:, :widest])


class _Selection(NamedTuple):
    passing: Array  # (lists,) counts
    selector: Any  # faiss's; None for everything


class Ivf:
    """An entry is a vector that was added to it. Entries are never removed: one whose item has gone is skipped.

    Vectors and queries may be wider than those that it was built on. It reads their first columns.
    """

    def __init__(self, index: Any, clusters: Clusters, items: Array) -> None:
        """`clusters.lists` and `items` are (entries,): each one's list, and its row of the catalog or -1."""
        self.index = index
        self.centroids, self.lists = clusters
        self.items = items
        self.width = self.centroids.shape[1]

    @cached_property
    def _compact(self) -> Vectors:
        return Vectors.rounded(self.centroids)

    @cached_property
    def _rounded(self) -> Array:
        return self._compact[:]

    @classmethod
    def of(cls, vectors: ItemVectors, clusters: Clusters, rng: np.random.Generator) -> Self:
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        centroids = _padded(clusters.centroids)
        count = vectors.shape[0]
        lists, width = centroids.shape
        quantizer = faiss.IndexFlatL2(width)
        quantizer.add(centroids)
        # Only the plain form takes our own assignments. The fast one loses recall on residuals.
        plain = faiss.IndexIVFPQ(quantizer, width, lists, width // CODE_WIDTH, CODE_BITS, faiss.METRIC_INNER_PRODUCT)
        plain.by_residual = False
        plain.pq.cp.min_points_per_centroid = 1  # or it prints a warning for a small catalog
        plain.train(_padded(vectors[sample_rows(count, CODE_SAMPLES, rng)]))
        for rows, block in _blocks(vectors):
            add_preassigned(plain, _padded(block), clusters.lists[rows].astype(np.int64))
        fast = faiss.IndexIVFPQFastScan(plain)  # it borrows from `plain`, hence the copy
        return cls(faiss.deserialize_index(faiss.serialize_index(fast)), clusters, np.arange(count, dtype=np.int32))

    def save(self, stem: Path) -> None:
        import faiss

        faiss.write_index(self.index, f"{stem}.faiss")
        save_file({"centroids": self.centroids, "lists": self.lists}, f"{stem}.safetensors")

    @classmethod
    def read(cls, stem: Path) -> Self:
        import faiss

        clusters = Clusters(**load_file(f"{stem}.safetensors"))
        return cls(faiss.read_index(f"{stem}.faiss"), clusters, np.arange(len(clusters.lists), dtype=np.int32))

    def on(self, items: Array, vectors: ItemVectors) -> Self:
        """For the catalog of `vectors`, in which its entries are these `items`. It adds the others, in place."""
        index = self.index
        is_new = np.ones(vectors.shape[0], bool)
        is_new[items[items >= 0]] = False
        new = np.flatnonzero(is_new)
        lists = [self.lists]
        for start in range(0, len(new), ROWS_AT_ONCE):
            block = _padded(vectors[new[start : start + ROWS_AT_ONCE]][:, : self.width])
            lists.append(index.quantizer.assign(block, 1)[:, 0])
            index.add(block)
        clusters = Clusters(self.centroids, np.concatenate(lists, dtype=np.int32))
        return type(self)(index, clusters, np.concatenate([items, new], dtype=np.int32))

    def _select(self, mask: Array | None = None) -> _Selection:
        import faiss

        passes = self.items >= 0
        if mask is not None:
            passes &= mask[self.items]
        selector = None if passes.all() else faiss.IDSelectorBitmap(np.packbits(passes, bitorder="little"))
        return _Selection(np.bincount(self.lists[passes], minlength=len(self.centroids)), selector)

    @cached_property
    def _everything(self) -> _Selection:
        return self._select()

    def _orders(self, queries: Array) -> Array:
        """(queries, lists), the most promising first."""
        queries = queries[:, : self.width]
        if len(queries) > 1:
            return np.asarray((-queries @ self._rounded.T).argsort(1))
        # As floats, they would push everything else out of the cache.
        return self._compact.all_products(-queries).argsort(1)

    def depths(self, queries: Array, entries: Array) -> Array:
        """How many items each query must scan to meet each of its (queries, any) entries."""
        orders = self._orders(queries)
        sizes = self._everything.passing[orders]
        depths = np.empty_like(orders)
        np.put_along_axis(depths, orders, sizes.cumsum(1) - sizes + 1, 1)
        return np.take_along_axis(depths, self.lists[entries], 1)

    def propose(self, queries: Array, count: int, scanned: int, allowed: Allowed | None = None) -> Array:
        """(queries, count) items, roughly the best first. There is -1 only where fewer are allowed."""
        import faiss

        passing, selector = self._everything if allowed is None else allowed.kept(self._select)
        probes = _probes(self._orders(queries), passing, max(scanned, count))
        options = faiss.SearchParametersIVF()
        options.nprobe = probes.shape[1]
        options.sel = selector
        asked = _padded(queries[:, : self.width])
        coarse = np.zeros(probes.shape, np.float32)
        scores = np.empty((len(asked), count), np.float32)
        entries = np.empty((len(asked), count), np.int64)
        # `search_preassigned` itself takes no selector.
        arrays = map(faiss.swig_ptr, (probes, coarse, scores, entries))
        self.index.search_preassigned_c(len(asked), faiss.swig_ptr(asked), count, *arrays, False, options)
        return np.where(entries < 0, entries, self.items[entries])
