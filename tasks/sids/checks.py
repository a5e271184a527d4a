"""Check the IDs before they are published."""

import pyarrow as pa

from sidflow.lib.arrays import to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.release.findings import Code, hold, note
from sidflow.run import Run
from sidflow.runners import ROW_BYTES, Source, by_text
from sidflow.storage import store
from sidflow.storage.records import Data, Ids
from sidflow.tasks.expectations import Result, failures, great_expectations, read_suite, validate, write_results
from sidflow.tasks.ingest.suites import Checked


def _levels(sids: pa.Table, count: int) -> dict[str, pa.Array]:
    return {f"level_{n}": pa.array(codes) for n, codes in enumerate(to_matrix(sids["codes"], count).T, 1)}


def _telling(results: list[Result]) -> list[Result]:
    """Of a large table's buckets: the first that failed, or else the first."""
    return [min(results, key=lambda each: each["success"])]


def validate_ids(run: Run, data: Data, ids: Ids) -> Checked:
    """One ID for each item of the catalog, all distinct, with codes in range; read back from the stored table."""
    runner = run.runner(ids.items)
    table = run.at(ids.folder, "sids")
    sizes = ids.scheme.sizes
    buckets = run.buckets(runner, ids.items * ROW_BYTES)
    part = f", in one of {buckets} parts" if buckets > 1 else ""

    def by_item(_: int, sids: pa.Table, catalog: pa.Table) -> Result:
        expect = great_expectations().expectations
        levels = _levels(sids, len(sizes))
        known = {"in_catalog": positions(sids[Columns.ITEM], catalog[Columns.ITEM]) >= 0}
        suite = [
            expect.ExpectTableRowCountToEqual(value=len(catalog), description="There is one ID for each item"),
            expect.ExpectColumnValuesToBeUnique(column=Columns.ITEM),
            expect.ExpectColumnValuesToBeInSet(column="in_catalog", value_set=[True]),
        ]
        for name, size in zip(levels, sizes, strict=True):
            suite.append(expect.ExpectColumnValuesToBeBetween(column=name, min_value=0, max_value=size - 1))
        return validate(f"the items' codes{part}", pa.table({Columns.ITEM: sids[Columns.ITEM]} | known | levels), suite)

    def by_id(_: int, sids: pa.Table) -> Result:
        expect = great_expectations().expectations
        suite = [expect.ExpectColumnValuesToNotBeNull(column="sid"), expect.ExpectColumnValuesToBeUnique(column="sid")]
        return validate(f"the IDs{part}", sids, suite)

    sources = [
        Source.of(table, columns=[Columns.ITEM, "codes"]),
        Source.of(run.at(data.catalog.folder, "rows"), columns=[Columns.ITEM]),
    ]
    results = _telling(runner.grouped(by_item, by_text(Columns.ITEM), sources, buckets, "validate"))
    results += _telling(runner.grouped(by_id, by_text("sid"), [Source.of(table, columns=["sid"])], buckets, "validate"))
    findings = [hold(Code.INVALID_IDS, f"The IDs failed validation. {each.text}") for each in failures(results)]
    if location := run.config.validation.suites.get("sids"):
        sids = store.read_table(table, [Columns.ITEM, "sid", "codes"])
        whole = pa.table({name: sids[name] for name in (Columns.ITEM, "sid")} | _levels(sids, len(sizes)))
        results.append(validate("your suite of IDs", whole, read_suite(location)))
        findings += [
            hold(Code.OWN_SUITE, each.text) if each.holds else note(each.text) for each in failures(results[-1:])
        ]
    folder = run.workspace.new_folder("id-checks")
    run.workspace.use(folder)
    write_results(run.at(folder), "Checks on the IDs", results)
    return Checked(report=f"{folder}/report.html", findings=findings)
