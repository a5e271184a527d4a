"""Suites of Great Expectations on tables, and their results as JSON and Data Docs."""

import json
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from sidflow.environment import prepare_environment
from sidflow.lib.errors import InputError, first_lines
from sidflow.lib.reports.pages import render
from sidflow.storage import store

# Counts, and no values: those may be a user's id or query, and `forget` does not reach into reports.
_FORMAT = {"result_format": "BASIC", "partial_unexpected_count": 0}
_KEPT = {"element_count", "unexpected_count", "unexpected_percent", "missing_count", "missing_percent"}
Result = dict[str, Any]  # of a suite, as JSON


class Failure(NamedTuple):
    text: str
    holds: bool  # its severity is `critical`, which is the default


def great_expectations() -> Any:
    prepare_environment()
    import great_expectations as gx

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)  # its tracebacks are in the results too
    return gx


def _refuse_nan(constant: str) -> float:
    if constant == "NaN":
        raise ValueError("NaN is no bound, since nothing compares with it.")
    return float(constant)


def read_suite(location: str) -> list[Any]:
    """The expectations of a file that `ExpectationSuite.to_json_dict()` gave."""
    gx = great_expectations()
    stored = store.read_bytes(location)
    if stored is None:
        raise InputError(f"The suite {location} does not exist.")
    try:
        listed = json.loads(stored, parse_constant=_refuse_nan)["expectations"]
        expectations = list(gx.ExpectationSuite(name="own", expectations=listed).expectations)
    except Exception as error:  # it raises many kinds
        raise InputError(f"{location} is no suite of Great Expectations, as JSON: {first_lines(error)}") from None
    if not expectations:
        raise InputError(f"The suite {location} has no expectation.")
    return expectations


def _without_values(result: Result) -> Result:
    for each in result["results"]:
        observed = each["result"].get("observed_value")
        each["result"] = {name: value for name, value in each["result"].items() if name in _KEPT}
        if isinstance(observed, int | float):
            each["result"]["observed_value"] = observed
        has_run = not each["exception_info"] or each["exception_info"].get("raised_exception") is False
        each["meta"] = {"has_run": has_run}
        each["exception_info"] = {"raised_exception": False, "exception_message": None, "exception_traceback": None}
    return result


def validate(name: str, table: pa.Table, expectations: Sequence[Any]) -> Result:
    gx = great_expectations()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("sidflow").add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": table.to_pandas()})
    suite = gx.ExpectationSuite(name=name, expectations=[each.copy(update={"id": None}) for each in expectations])
    return _without_values(batch.validate(suite, result_format=_FORMAT).to_json_dict())


def _failure(suite: str, result: Result) -> Failure:
    config = result["expectation_config"]
    found = result["result"]
    what = config.get("description") or " of ".join(filter(None, [config["type"], config["kwargs"].get("column")]))
    if not result["meta"]["has_run"]:
        how = "could not be checked; does the table have that column, of that type?"
    elif {"unexpected_count", "element_count"} <= set(found):
        how = f"fails for {found['unexpected_count']:,} of {found['element_count']:,} rows."
    else:
        how = f"fails, with {found['observed_value']:,.6g}." if "observed_value" in found else "fails."
    return Failure(f'In {suite}, "{what}" {how}', config.get("severity", "critical") == "critical")


def failures(results: Sequence[Result]) -> list[Failure]:
    return [
        _failure(suite["suite_name"], each) for suite in results for each in suite["results"] if not each["success"]
    ]


def write_results(folder: str, title: str, results: Sequence[Result]) -> None:
    """`results.json`, and the Data Docs as `report.html`."""
    great_expectations()
    from great_expectations.core.expectation_validation_result import expectationSuiteValidationResultSchema as schema
    from great_expectations.render.renderer import ValidationResultsPageRenderer
    from great_expectations.render.view import DefaultJinjaSectionView

    store.write_bytes(f"{folder}/results.json", json.dumps(results).encode())
    # Its own page fetches scripts and styles from other hosts, so only its sections are used.
    view = DefaultJinjaSectionView()
    suites = {}
    for result in results:
        sections = ValidationResultsPageRenderer().render(schema.load(result)).to_json_dict()["sections"][1:]
        suites[result["suite_name"]] = [
            view.render({"section": each, "section_loop": {"index": 1}}) for each in sections
        ]
    page = render("data_docs.html", title=title, failures=failures(results), suites=suites)
    store.write_bytes(f"{folder}/report.html", page.encode())
