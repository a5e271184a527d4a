"""The difference between two SID tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions


def changes(old: pa.Table, new: pa.Table) -> pa.Table:
    """Every item of either, with the columns of `new`, `old_sid`, and `change`: added, retired, moved or same."""
    rows = positions(new[Columns.ITEM], old[Columns.ITEM])
    before = old["sid"].take(pa.array(rows, mask=rows < 0))
    kinds = np.where(rows < 0, 0, np.where(pc.equal(before, new["sid"]).fill_null(False), 1, 2))
    present = new.append_column("old_sid", before).append_column(
        "change", pa.array(["added", "same", "moved"]).take(kinds)
    )
    gone = old.filter(positions(old[Columns.ITEM], new[Columns.ITEM]) < 0)
    retired = pa.table(
        {Columns.ITEM: gone[Columns.ITEM], "old_sid": gone["sid"], "change": pa.repeat("retired", len(gone))}
    )
    return pa.concat_tables([present, retired], promote_options="default")
