"""Writing the files of an `ItemIndex`."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.texts import IndexedTexts, Texts
from sidflow.lib.digests import column_digests, combined, row_digests
from sidflow.lib.idmap import sorted_positions
from sidflow.lib.index import items as files
from sidflow.lib.index.items import Tunings
from sidflow.lib.index.ivf import ROWS_AT_ONCE, Ivf, cluster, sample_rows
from sidflow.lib.index.layout import Layout
from sidflow.lib.index.search import QUERIES, tune
from sidflow.lib.index.vectors import Vectors, compact

Blocks = Iterable[tuple[pa.Table, Array]]  # of a catalog: the table that `Texts` takes, and the (items, width) vectors


class Searches(NamedTuple):
    """To tune an index on."""

    queries: pa.Array  # normalised
    vectors: Array


class _Compact(NamedTuple):
    values: Array
    scales: Array
    lengths: Array
    stamps: Array

    @classmethod
    def of(cls, vectors: Array, stamps: Array) -> Self:
        return cls(*compact(vectors), np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), stamps)


def _stamps(texts: pa.Table, vectors: Array) -> Array:
    """(items,) hashes of all that the index holds of each."""
    return combined(row_digests(vectors), *map(column_digests, texts.columns))


def _copy_rows(values: Array, order: Array, file: Path) -> Array:
    target = np.lib.format.open_memmap(file, "w+", values.dtype, values.shape)
    for start in range(0, len(order), ROWS_AT_ONCE):
        target[start : start + ROWS_AT_ONCE] = values[order[start : start + ROWS_AT_ONCE]]
    target.flush()
    return np.asarray(target)


def write_base(
    folder: Path, blocks: Blocks, searches: Searches | None, recall: float, rng: np.random.Generator
) -> Tunings:
    tables = []
    figures = []
    with tempfile.TemporaryFile(dir=folder) as unordered:
        for table, block in blocks:
            own = _Compact.of(block, _stamps(table, block))
            unordered.write(own.values.data)
            tables.append(table)
            figures.append((own.scales, own.lengths, own.stamps))
        unordered.flush()
        scales, lengths, stamps = map(np.concatenate, zip(*figures, strict=True))
        values = np.asarray(np.memmap(unordered, np.int8, "r+")).reshape(len(scales), -1)
        clusters = cluster(Vectors.of(values, scales), rng)
        order = np.argsort(clusters.lists, kind="stable")
        vectors = Vectors.of(_copy_rows(values, order, folder / files.VALUES), scales[order])
        del values

    ivf = Ivf.of(vectors, clusters._replace(lists=clusters.lists[order]), rng)
    ivf.save(folder / files.IVF)
    texts = Texts(pa.concat_tables(tables).take(order))
    ids = texts.items.select([Columns.ITEM])
    with pa.ipc.new_file(str(folder / files.IDS), ids.schema) as writer:
        writer.write_table(ids)
    entries = {"keys": texts.keys, "scales": vectors.scales, "lengths": lengths[order], "stamps": stamps[order]}
    save_file(entries, folder / files.ENTRIES)
    words = texts.word_index()
    names = texts.name_index()
    layout = Layout.of(len(order))
    save_file(words.tensors() | names._asdict(), folder / files.TEXTS)

    tunings = Tunings(similar=tune(vectors, ivf, vectors[sample_rows(len(order), QUERIES, rng)], recall), queries=None)
    if searches:
        indexed = IndexedTexts.extending(words, names, Texts(texts.items[:0]), layout, ids[Columns.ITEM])
        tunings.queries = tune(vectors, ivf, searches.vectors, recall, indexed.hints(searches.queries))
    (folder / files.TUNINGS).write_text(tunings.model_dump_json())
    return tunings


def _save_changes(folder: Path, dropped: Array, parts: list[tuple[pa.Table, _Compact]]) -> None:
    added = _Compact(*map(np.concatenate, zip(*(own for _, own in parts), strict=True)))
    save_file(added._asdict() | {"dropped": dropped.astype(np.int32)}, folder / files.CHANGES)
    pq.write_table(pa.concat_tables(table for table, _ in parts), folder / files.ADDED_TEXTS, compression="zstd")


def write_no_changes(folder: Path, layout: pa.Schema, width: int) -> None:
    nothing = _Compact.of(np.empty((0, width), np.float32), np.empty(0, np.uint64))
    _save_changes(folder, np.empty(0), [(layout.empty_table(), nothing)])


def write_changes(folder: Path, stamps: Array, blocks: Blocks, most: int) -> bool:
    """Of a catalog against a base with these `stamps`. It gives up if over `most` items have been added, or dropped."""
    order = np.argsort(stamps)
    ordered = stamps[order]
    is_current = np.zeros(len(stamps), bool)
    parts = []
    added = 0
    for table, block in blocks:
        own = _stamps(table, block)
        entries = sorted_positions(own, ordered)
        is_current[order[entries[entries >= 0]]] = True
        added += int(np.count_nonzero(entries < 0))
        if added > most:
            return False
        parts.append((table.filter(entries < 0), _Compact.of(block[entries < 0], own[entries < 0])))
    if np.count_nonzero(~is_current) > most:
        return False
    _save_changes(folder, np.flatnonzero(~is_current), parts)
    return True
