"""Measure whether a generation's prefixes mean anything, on its catalog and its held-out events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.digests import digests, uniform
from sidflow.lib.features.roles import Role
from sidflow.lib.sids.coherence import Coherence, chosen_together, measure_coherence
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Ids
from sidflow.tasks.features.split import Features

SAMPLE = 200_000  # items


def _sample(table: str, share: float, also: pa.Array, columns: list[str] | None = None) -> pa.Table:
    parts = []
    for piece in store.pieces(table):
        rows = piece.read(columns)
        ids = rows[Columns.ITEM]
        parts.append(rows.filter((uniform(digests(ids)) < share) | np.asarray(pc.is_in(ids, also))))
    return pa.concat_tables(parts).combine_chunks()


def check_meaning(run: Run, data: Data, features: Features | None, ids: Ids) -> Coherence | None:
    share = SAMPLE / ids.items
    nothing = pa.array([], pa.string())
    pairs = None
    paired = nothing
    if features:
        pairs = chosen_together(store.read_table(run.at(features.table(Role.VALIDATION))))
        paired = pa.concat_arrays([pairs[name].combine_chunks() for name in (Columns.ITEM, Columns.PREVIOUS)])
    table = _sample(run.at(ids.folder, "sids"), share, paired, [Columns.ITEM, "tokens"])
    attributes = _sample(run.at(data.catalog.folder, "rows"), share, nothing)
    return measure_coherence(table[Columns.ITEM], table["tokens"].combine_chunks(), attributes, pairs)
