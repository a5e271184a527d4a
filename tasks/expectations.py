"""Checks on a table, with Great Expectations."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from sidflow.environment import prepare_environment
from sidflow.lib.errors import some


def failures(table: pa.Table, checks: Callable[[Any], Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """The result of each named expectation that the table fails. `checks` is handed GX's expectations module."""
    prepare_environment()
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("source").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": table.to_pandas()})
    results = {name: batch.validate(expectation) for name, expectation in checks(gx.expectations).items()}
    return {name: result.result or result.exception_info for name, result in results.items() if not result.success}


def id_problems(table: pa.Table, column: str) -> list[str]:
    def checks(expect: Any) -> dict[str, Any]:
        return {
            "missing": expect.ExpectColumnValuesToNotBeNull(column=column),
            "repeated": expect.ExpectColumnValuesToBeUnique(column=column),
        }

    failed = failures(table.select([column]), checks) if len(table) else {}
    return [
        f"{column} is {name}: {some(result.get('partial_unexpected_list', [result]))}"
        for name, result in failed.items()
    ]
