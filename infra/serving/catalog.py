"""A model's catalog, from the same parts in a workspace and in the registry."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.catalog import Catalog
from sidflow.storage import store


def read_vectors(table: str, item_ids: pa.Array) -> Array:
    """In the order of `item_ids`. A row group at a time, since one copy of them may take most of the memory."""
    pieces, rows = store.pieces(table), positions(store.read_table(table, [Columns.ITEM])[Columns.ITEM], item_ids)
    vectors = np.empty((0, 0), np.float32)
    for piece, places in zip(
        pieces, np.split(rows, np.cumsum([piece.rows for piece in pieces[:-1]], dtype=int)), strict=True
    ):
        part = to_matrix(piece.read(["embedding"])["embedding"])
        vectors = vectors if len(vectors) else np.empty((len(item_ids), part.shape[1]), np.float32)
        vectors[places] = part
    return vectors


def read_catalog(parts: Mapping[str, str], columns: list[str]) -> Catalog:
    """A recommender has the part `catalog`; the retriever has `sids`, `vectors`, `texts` and perhaps `encoder`."""
    if "catalog" in parts:
        return Catalog(store.read_table(parts["catalog"]).combine_chunks(), columns)
    sids = store.read_table(parts["sids"], [Columns.ITEM, "tokens"]).sort_by(Columns.ITEM).combine_chunks()
    matrix = read_vectors(parts["vectors"], sids[Columns.ITEM])
    catalog = Catalog(pa.table({Columns.ITEM: sids[Columns.ITEM]}), [], sids["tokens"].combine_chunks(), matrix)
    if "texts" in parts:
        catalog.searched = store.read_table(parts["texts"])
    if "encoder" in parts:
        with store.fetched(parts["encoder"]) as folder:
            catalog.encoder = Encoder.load(folder)
    return catalog
