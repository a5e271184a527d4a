"""The published catalog, users or vectors beside the new ones. Only the ids and a sample are held in memory."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.evaluation.paired import FEWEST_CASES
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.profiles import as_columns
from sidflow.lib.release.feeds import Ending
from sidflow.run import Run
from sidflow.runners import Source
from sidflow.storage import store
from sidflow.storage.records import Snapshot


class SnapshotPair:
    def __init__(self, run: Run, key: str, old: Snapshot, new: Snapshot) -> None:
        self.key = key
        self.old = old
        self.new = new
        self.old_rows = run.at(old.folder, "rows")
        self.new_rows = run.at(new.folder, "rows")
        self._orders = run.at(old.folder, "order"), run.at(new.folder, "order")

    @cached_property
    def old_ids(self) -> pa.Array:
        return store.read_table(self.old_rows, [self.key])[self.key].combine_chunks()

    @cached_property
    def new_ids(self) -> pa.Array:
        return store.read_table(self.new_rows, [self.key])[self.key].combine_chunks()

    def _rows(self, table: str, ids: pa.Array) -> pa.Table:
        """Those of these ids, in their order. Each attribute of a user's profile becomes a column."""
        source = Source.of(table)
        rows = source.joined([part.filter(positions(part[self.key], ids) >= 0) for part in source.tables()])
        rows = rows.take(positions(ids, rows[self.key]))
        return as_columns(rows)

    def sample(self, most: int) -> tuple[pa.Table, pa.Table]:
        """The old and the new rows of the same ids."""
        kept = self.old_ids.filter(positions(self.old_ids, self.new_ids) >= 0)
        ids = kept.take(np.random.default_rng(0).choice(len(kept), min(most, len(kept)), replace=False))
        return self._rows(self.old_rows, ids), self._rows(self.new_rows, ids)

    def _is_shortened(self, last: pa.Array, following: pa.Array) -> bool:
        """`last` has the id of a file's last row, and `following` those that came after it in the published file."""
        if len(following) and following[0].as_py().startswith(last[0].as_py()):  # the id itself is the last field
            return True
        if positions(last, self.old_ids)[0] < 0:
            return False
        old, new = (self._rows(table, last).to_pylist()[0] for table in (self.old_rows, self.new_rows))
        values = ((old.get(name) or "", value or "") for name, value in new.items())
        return any(was != now and was.startswith(now) for was, now in values)

    def _following(self, order: pa.Table, ids: pa.Array) -> pa.Array:
        """The ids that came after the last of `ids` in its published file, if all of them are gone."""
        places = positions(ids[-2:], order[self.key])  # a row that is cut short may have an unknown id
        if not (places >= 0).any():
            return ids[:0]
        place = places[places >= 0][-1]
        later = order[place:].filter(pc.field("part") == order["part"][place])[self.key].unique()
        later = later.filter(positions(later, ids[-2:]) < 0)
        return later if (positions(later, self.new_ids) < 0).all() else ids[:0]

    def endings(self, named: pa.Array) -> Iterator[Ending]:
        """Of each new file. `named` has the id that each recent event names."""
        if not self.new.readings or not store.table_files(self._orders[1]):
            return
        new_order = store.read_table(self._orders[1])
        # An implied catalog has no order, and nor has one that was read before format 3.
        old_order = store.read_table(self._orders[0]) if store.table_files(self._orders[0]) else new_order[:0]
        was_open = any(reading.ends_open for reading in self.old.readings)
        was_broken = any(reading.ends_broken for reading in self.old.readings)
        for part, reading in enumerate(self.new.readings):
            ids = new_order.filter(pc.field("part") == part)[self.key].combine_chunks()
            lost = self._following(old_order, ids.unique())
            yield Ending(
                reading.source,
                is_open=reading.ends_open,
                was_open=was_open or not len(old_order),
                is_broken=reading.ends_broken,
                was_broken=was_broken,
                is_shortened=reading.ends_open and len(ids) > 0 and self._is_shortened(ids[-1:], lost),
                lost_rows=len(lost),
                share_of_rows=len(lost) / max(1, self.old.rows),
                share_of_events=float(np.mean(positions(named, lost) >= 0)) if len(named) >= FEWEST_CASES else None,
            )
