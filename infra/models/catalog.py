"""A model's catalog, from the same parts in a workspace and in the registry."""

from collections.abc import Mapping

import pyarrow as pa

from sidflow import store
from sidflow.lib.arrays import to_matrix
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.idmap import positions
from sidflow.lib.ranking.catalog import Catalog


def read_catalog(parts: Mapping[str, str], columns: list[str]) -> Catalog:
    """A recommender has the part `catalog`; the retriever has `sids`, `vectors`, and perhaps `encoder`."""
    if "catalog" in parts:
        return Catalog(store.read_table(parts["catalog"]).combine_chunks(), columns)
    sids = store.read_table(parts["sids"], ["item_id", "tokens"]).sort_by("item_id").combine_chunks()
    vectors = store.read_table(parts["vectors"], ["item_id", "embedding"])
    matrix = to_matrix(vectors["embedding"])[positions(sids["item_id"], vectors["item_id"])]
    catalog = Catalog(pa.table({"item_id": sids["item_id"]}), [], sids["tokens"].combine_chunks(), matrix)
    if "encoder" in parts:
        with store.fetched(parts["encoder"]) as folder:
            catalog.encoder = Encoder.load(folder)
    return catalog
