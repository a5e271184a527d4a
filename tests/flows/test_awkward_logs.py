"""Logs that break other tools, through every model."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from planted import MODELS, SETTINGS
from sidflow.lib.errors import InputError
from sidflow.serving.requests import MAX_LIST_LENGTH, MAX_ROWS

pytestmark = pytest.mark.usefixtures("spark")
BRIEF = (*SETTINGS, "retriever.max_steps=10", "automlp.max_steps=10", "dhe.distil=1", "dhe.epochs=2", "ciess.epochs=2")
LONG = "12345678901234567890"


def test_one_user_with_a_million_events_others_with_one_and_a_catalog_with_no_text(site, rng):
    """Ids are integers on one day and text on the next, which also has other columns and an item of no catalog."""
    (logs := site.folder / "logs").mkdir()
    users = pa.array([1] * 1_000_000 + list(range(2, 200)), pa.uint64())
    pq.write_table(pa.table({"user_id": users, "item_id": rng.integers(40, size=len(users))}), logs / "1.parquet")
    (logs / "2 (copy).csv").write_text(f"Query;Item ID;User ID\nnull;7;NA\nnan;{LONG};007\n;elsewhere;1\n")
    (site.folder / "items.csv").write_text("item_id,price\n" + "".join(f"{item},9.5\n" for item in [*range(40), LONG]))
    outcome = site.run_flow("daily", *BRIEF, events=logs, items=site.folder / "items.csv")
    assert outcome.retrained == MODELS and len(set(site.sids().values())) == 41
    for name in MODELS:
        model = site.model(name)
        users = pd.DataFrame({"user_id": [1, "NA", "007"]}, dtype=object)
        found = model.predict(users, params={"k": 99, "exclude_seen": True})["item_ids"]
        assert (found[0], {*site.sids()} - {*found[1]}, {*site.sids()} - {*found[2]}) == ([LONG], {"7"}, {LONG})

    assert len(model.predict(pd.DataFrame({"history": [[3] * MAX_LIST_LENGTH]}))["item_ids"][0]) == 10
    refused = {
        "the limit is 1,000,000": ({"user_id": ["1"] * (MAX_ROWS + 1)}, {}),
        "lists of at most": ({"history": [[3] * (MAX_LIST_LENGTH + 1)]}, {}),
        "must hold lists": ({"history": ["3"]}, {}),
        "`k` must be": ({"user_id": ["1"]}, {"k": 10**9}),
    }
    for message, (request, params) in refused.items():
        with pytest.raises(InputError, match=message):
            model.predict(pd.DataFrame(request), params=params)


def test_a_log_of_one_event_trains_every_model(site):
    (site.folder / "log.csv").write_text("user_id,item_id,query,timestamp\nu,i,<b>,2026-01-01\n")
    assert site.run_flow("daily", *BRIEF, events=site.folder / "log.csv").retrained == MODELS
    for name in MODELS:
        assert site.model(name).predict(pd.DataFrame({"user_id": ["u", "v"]}))["item_ids"].tolist() == [[], ["i"]]


def test_a_model_is_never_trained_on_impressions(site):
    (site.folder / "log.csv").write_text("user_id,item_id,event_type\nu,i,impression\nu,j,impression\n")
    with pytest.raises(InputError, match="cannot be trained"):
        site.run_flow("retriever", events=site.folder / "log.csv")
