"""Monitor the hourglass, and compare a release's IDs with its parent's."""

from collections import Counter
from functools import reduce
from operator import add

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.reports.hourglass import hourglass_report
from sidflow.lib.sids.advice import advise
from sidflow.lib.sids.changes import changes
from sidflow.lib.sids.coherence import Coherence
from sidflow.lib.sids.counts import Counts
from sidflow.lib.sids.diagnosis import Diagnosis, diagnose
from sidflow.run import Run
from sidflow.runners import ROW_BYTES, Source, by_first, by_text
from sidflow.storage import store
from sidflow.storage.records import Generation, Ids

CHANGES = "added", "retired", "moved"


class Monitored(BaseModel):
    report: str
    diagnosis: Diagnosis


class Compared(BaseModel):
    folder: str | None
    counts: dict[str, int]


def monitor(run: Run, ids: Ids, generation: Generation, coherence: Coherence | None) -> Monitored:
    def build(folder: str) -> Monitored:
        runner = run.runner(ids.items)
        sizes = ids.scheme.sizes
        source = Source.of(run.at(ids.folder, "coded"), columns=[Columns.ITEM, "codes", "title"])

        def count(_: int, items: pa.Table) -> Counts:
            items = items.sort_by(Columns.ITEM)
            return Counts.of(to_matrix(items["codes"], len(sizes)), sizes, items["title"])

        buckets = run.buckets(runner, ids.items * ROW_BYTES)
        counts = reduce(add, runner.grouped(count, by_first("codes"), [source], buckets, "monitor"))
        diagnosis = diagnose(counts, ids.items, ids.errors)
        diagnosis.coherence = coherence
        advice = advise(diagnosis, generation.recipe.get("quantizer.balance"), "sidflow run sids")
        page = hourglass_report(counts, diagnosis, f"generation {generation.number}", advice)
        store.write_bytes(run.at(folder, "hourglass.html"), page.encode())
        return Monitored(report=f"{folder}/hourglass.html", diagnosis=diagnosis)

    return run.workspace.step("report", (ids.folder, coherence), Monitored, build)


def compare_ids(run: Run, old: Ids, new: Ids, write_mapping: bool) -> Compared:
    """How many IDs were added, retired and moved; and between generations, the table from old IDs to new."""
    if old.folder == new.folder:
        return Compared(folder=None, counts=dict.fromkeys(CHANGES, 0))

    def build(folder: str) -> Compared:
        runner = run.runner(new.items)
        target = run.at(folder, "rows")

        def compare(bucket: int, before: pa.Table, after: pa.Table) -> Counter[str]:
            table = changes(before, after)
            if write_mapping:
                store.write_table(target, table.select([Columns.ITEM, "old_sid", "sid", "change"]), bucket)
            return Counter({kind["values"]: kind["counts"] for kind in pc.value_counts(table["change"]).to_pylist()})

        sources = [Source.of(run.at(ids.folder, "sids"), columns=[Columns.ITEM, "sid"]) for ids in (old, new)]
        buckets = run.buckets(runner, new.items * ROW_BYTES)
        counts = sum(runner.grouped(compare, by_text(Columns.ITEM), sources, buckets, "compare"), Counter())
        return Compared(
            folder=folder if write_mapping else None,
            counts={kind: counts[kind] for kind in CHANGES},
        )

    return run.workspace.step("changes", (old.folder, new.folder, write_mapping), Compared, build)
