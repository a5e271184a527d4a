"""Catalogs and users files that are cut off or spoilt, through the flow."""

import gzip

import pandas as pd
import pytest

from sidflow.flows import sids
from sidflow.tasks.outcome import outcome_lines


def codes(outcome):
    return {finding.code for release in outcome.held for finding in release.findings if finding.holds}


def cut(text, line, short_by):
    return "\n".join(text.splitlines()[:line])[:-short_by]


def test_cut_files_are_held_without_any_events_and_an_open_last_line_is_not(site):
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(100)], "title": [f"oak desk {n} red" for n in range(100)]})
    text, users = items.to_csv(index=False), "user_id,tier\n" + "".join(f"u{n},gold\n" for n in range(40))

    def run(name, content, table="items"):
        (site.folder / name).write_bytes(gzip.compress(content.encode()) if ".gz" in name else content.encode())
        return site.run_vectors(range(100), **{table: site.folder / name})

    run("items.csv", text)
    run("users.csv", users, "users")
    for name, content in {
        "in-the-last-field.csv": cut(text, 98, 2),
        "in-a-quote.csv.gz": cut(items.to_csv(index=False, quoting=1), 98, 2),
        "in-the-id.tsv": cut(items[["title", "item_id"]].to_csv(index=False, sep="\t"), 98, 1),
        "in-an-object.jsonl": cut(items.to_json(orient="records", lines=True), 98, 2),
        "at-a-line-end.csv": items[:85].to_csv(index=False),
    }.items():
        assert codes(run(name, content)) == {"cut_feed"}, name
    assert codes(run("cut-users.csv", cut(users, 39, 2), "users")) == {"cut_feed"}
    assert run("whole.csv", items.drop([3, 50, 99]).to_csv(index=False).rstrip()).status == "published"


@pytest.mark.usefixtures("spark")
def test_a_blank_catalog_is_held_gets_no_refit_and_can_be_promoted(site, shop_files, cli, monkeypatch):
    site.run(**shop_files)
    items, feed = pd.read_csv(shop_files["items"], dtype=str), site.folder / "feed.csv"
    before = site.manifest(), site.workspace().config
    monkeypatch.setattr(sids, "refit", lambda *_: pytest.fail("A generation was fitted on a bad feed."))

    items.assign(title="", brand="", category="").to_csv(feed, index=False)
    blank = site.run("refit=always", items=feed)
    assert codes(blank) == {"spoilt_feed", "search_loss"}
    assert "Publish it with" not in " ".join(outcome_lines(site.workspace(), blank))
    best_sellers = pd.read_csv(shop_files["events"])["item_id"].value_counts().index[:15]
    items[~items["item_id"].isin(best_sellers)].to_csv(feed, index=False)
    assert codes(site.run(items=feed)) == {"active_loss", "search_loss"}
    assert (site.manifest(), site.workspace().config) == before

    items[5:].to_csv(feed, index=False)
    assert site.run(items=feed).status == "published"
    items.drop(columns="title").to_csv(feed, index=False)
    held = site.run()
    assert "'title' is blank or gone" in held.release.held[0]
    assert cli("promote", held.release.number, "--home", site.home)["release"] == held.release.number
