"""A model's catalog, from the same parts in a workspace and in the registry."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.idmap import positions
from sidflow.lib.index.items import ItemIndex
from sidflow.lib.models.common.catalog import Catalog
from sidflow.storage import store


def read_vectors(table: str, item_ids: pa.Array) -> Array:
    """In the order of `item_ids`. A row group at a time, since one copy of them may take most of the memory."""
    pieces = store.pieces(table)
    rows = positions(store.read_table(table, [Columns.ITEM])[Columns.ITEM], item_ids)
    vectors = np.empty((0, 0), np.float32)
    for piece, places in zip(
        pieces, np.split(rows, np.cumsum([piece.rows for piece in pieces[:-1]], dtype=int)), strict=True
    ):
        part = to_matrix(piece.read(["embedding"])["embedding"])
        vectors = vectors if len(vectors) else np.empty((len(item_ids), part.shape[1]), np.float32)
        vectors[places] = part
    return vectors


def read_index(parts: Mapping[str, str]) -> ItemIndex:
    with store.fetched(parts["index"]) as base, store.fetched(parts["changes"]) as changes:
        return ItemIndex.load(base, changes)


def read_catalog(parts: Mapping[str, str], columns: list[str]) -> Catalog:
    """A recommender has the part `catalog`. The others have `vectors` and perhaps `texts`, or `index` and `changes`;
    and perhaps `sids` and `encoder`."""
    if "catalog" in parts:
        return Catalog(store.read_table(parts["catalog"]).combine_chunks(), columns)
    if "index" in parts:
        index = read_index(parts)
        catalog = Catalog(index.texts.items, [], index=index)
    else:
        ids = store.read_table(parts["vectors"], [Columns.ITEM]).sort_by(Columns.ITEM).combine_chunks()
        catalog = Catalog(ids, [], vectors=read_vectors(parts["vectors"], ids[Columns.ITEM]))
    if "sids" in parts:
        sids = store.read_table(parts["sids"], [Columns.ITEM, "tokens"]).combine_chunks()
        catalog.tokens = (
            sids["tokens"].take(positions(catalog.table[Columns.ITEM], sids[Columns.ITEM])).combine_chunks()
        )
    if "texts" in parts:
        catalog.searched = store.read_table(parts["texts"])
    if "encoder" in parts:
        with store.fetched(parts["encoder"]) as folder:
            catalog.encoder = Encoder.load(folder)
    return catalog
