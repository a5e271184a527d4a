"""Great Expectations: our suites, the user's own, and their Data Docs."""

import json

import great_expectations as gx
import pandas as pd
import pytest

from sidflow.lib.errors import InputError
from support import vector_table

expect = gx.expectations


def suite(site, table, *expectations):
    path = site.folder / f"{table}.json"
    path.write_text(json.dumps(gx.ExpectationSuite(name="mine", expectations=list(expectations)).to_json_dict()))
    return f"validation.suites.{table}={path}"


def run(site, *settings, prices=(5,) * 40, **inputs):
    pd.DataFrame({"item_id": vector_table(range(40))["item_id"], "price": prices}).to_csv(
        site.folder / "items.csv", index=False
    )
    return site.run_vectors(range(40), *settings, items=site.folder / "items.csv", **inputs)


def test_a_users_suite_holds_a_release_and_its_results_belong_to_that(site, cli, page):
    own = suite(site, "items", expect.ExpectColumnValuesToBeBetween(column="price", min_value=1))
    with pytest.raises(InputError, match="fails for 40 of 40 rows"):
        run(site, own, prices=[0] * 40)
    assert run(site, own).status == "published"
    held = run(site, own, prices=[5] * 37 + [0] * 3).release
    assert "fails for 3 of 40 rows" in held.held[0] and site.manifest().release.number == 1
    report = site.home / held.reports["input"]
    assert [each["success"] for each in json.loads(report.with_name("results.json").read_text())] == [True, False]
    page.goto(report.as_uri())
    assert "Made for release 2" in page.inner_text("body") and "holds the release" in page.inner_text(".verdict.bad")
    assert "must be greater than or equal to 1" in " ".join(page.inner_text(".suite >> nth=1").split())
    assert cli("promote", 2, "--home", site.home)["status"] == "published"


def test_a_warning_holds_nothing_and_a_check_that_cannot_run_does(site):
    run(site)
    mild = suite(site, "sids", expect.ExpectColumnValuesToBeInSet(column="level_1", value_set=[0], severity="warning"))
    outcome = site.run_vectors(range(41), mild, "reset=inputs.items")
    assert outcome.status == "published" and any("your suite of IDs" in text for text in outcome.release.notes)
    lacking = suite(site, "items", expect.ExpectColumnValuesToNotBeNull(column="colour"))
    assert "could not be checked" in " ".join(run(site, lacking, prices=[6] * 40).release.held)


def test_a_suite_of_users_has_their_own_columns(site):
    (site.folder / "users.csv").write_text("user_id,age\nu1,30\nu2,300\nu3,\n")
    own = suite(site, "users", expect.ExpectColumnValuesToBeBetween(column="age", max_value=120))
    with pytest.raises(InputError, match="fails for 1 of 3 rows"):
        run(site, own, users=site.folder / "users.csv")


NAN_BOUND = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "price", "min_value": float("nan")}}


@pytest.mark.parametrize(
    "content", ["", "[]", *(json.dumps({"expectations": each}) for each in ([], [{"type": "nonsense"}], [NAN_BOUND]))]
)
def test_a_file_that_is_no_suite_is_refused_at_once(site, content):
    (site.folder / "suite.json").write_text(content)
    with pytest.raises(InputError, match=r"suite\.json"):
        run(site, f"validation.suites.items={site.folder}/suite.json")
    assert not (site.home / "data").exists()


def test_our_suites_remark_on_a_lost_column_and_no_result_holds_a_value(site, page):
    def write(name, **columns):
        pd.DataFrame({"item_id": "i1", "user_id": [f"secret{n}" for n in range(9)]} | columns).to_csv(
            logs / name, index=False
        )

    (logs := site.folder / "logs").mkdir()
    write("1.csv", query="kettle")
    run(site, events=logs)
    write("2.csv", timestamp=pd.Timestamp.now() + pd.Timedelta(days=9))
    nobody = {"column": "user_id", "value_set": ["<img src=x>"], "severity": "warning"}
    own = suite(
        site,
        "events",
        expect.ExpectColumnValuesToBeInSet(**nobody),
        expect.ExpectColumnDistinctValuesToBeInSet(**nobody),
    )
    release = run(site, own, prices=[6] * 40).release
    notes = " ".join(release.notes)
    assert "not_be_null of query" in notes and "No event is in the future" in notes and "of user_id" in notes
    report = site.home / release.reports["input"]
    assert "secret" not in report.read_text() + report.with_name("results.json").read_text()
    page.goto(report.as_uri())
    assert page.locator("img, script").count() == 0 and "<img src=x>" in page.inner_text("body")
