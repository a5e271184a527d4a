"""Check the IDs before they are published."""

from itertools import chain
from typing import Any

import pyarrow as pa

from sidflow.lib.arrays import to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.release.findings import Code, Finding, hold
from sidflow.run import Run
from sidflow.runners import ROW_BYTES, Source, by_text
from sidflow.storage.records import Data, Ids
from sidflow.tasks.expectations import failures, id_problems


def validate_ids(run: Run, data: Data, ids: Ids) -> list[Finding]:
    """One ID for each item of the catalog, all distinct, with codes in range; read back from the stored table."""
    runner, table, sizes = run.runner(ids.items), run.at(ids.folder, "sids"), ids.scheme.sizes
    buckets = run.buckets(runner, ids.items * ROW_BYTES)

    def by_item(_: int, sids: pa.Table, catalog: pa.Table) -> list[str]:
        columns = {f"level {n}": codes for n, codes in enumerate(to_matrix(sids["codes"], len(sizes)).T, 1)}
        columns["catalog row"] = positions(sids[Columns.ITEM], catalog[Columns.ITEM])

        def checks(expect: Any) -> dict[str, Any]:
            ranges = {
                f"{name} is out of range": expect.ExpectColumnValuesToBeBetween(
                    column=name, min_value=0, max_value=size - 1
                )
                for name, size in zip(columns, [*sizes, max(1, len(catalog))], strict=True)
            }
            return ranges | {"the IDs are not one for each item": expect.ExpectTableRowCountToEqual(value=len(catalog))}

        return [*failures(pa.table(columns), checks), *id_problems(sids, Columns.ITEM)]

    sources = [
        Source.of(table, columns=[Columns.ITEM, "codes"]),
        Source.of(run.at(data.catalog.folder, "rows"), columns=[Columns.ITEM]),
    ]
    found = runner.grouped(by_item, by_text(Columns.ITEM), sources, buckets, "validate")
    distinct = Source.of(table, columns=["sid"])
    found += runner.grouped(lambda _, sids: id_problems(sids, "sid"), by_text("sid"), [distinct], buckets, "validate")
    return [
        hold(Code.INVALID_IDS, f"The IDs failed validation: {problem}.") for problem in dict.fromkeys(chain(*found))
    ]
