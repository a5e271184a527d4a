"""The public logs, split as their papers split them, and tables of means over seeds."""

import os
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
from common import read, row

from sidflow.flows.daily import run_daily
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.overrides import assignments, merged
from sidflow.run import Run
from sidflow.storage.workspace import Workspace
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.split import split_events
from sidflow.tasks.models.parts import load_catalog, model_parts

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "0,1,2").split(",")]
PAPERS_SPLIT = "features.split=user", "features.validation_share=0.5"  # every user's last event


def catalog_of(items):
    table = pa.table({name: pa.array(column.tolist(), pa.string()) for name, column in items.items()})
    return Catalog(table, text_columns(table))


def log_of(events, catalog, held_out):
    owners, users = pd.factorize(events["user_id"])
    order = np.lexsort((held_out, owners))
    table = pa.table({"item_id": events["item_id"].tolist(), "role": np.asarray(held_out, np.int8)}).take(order)
    return Log.of(pa.table({"user_id": users.tolist()}), owners[order], table, catalog.table["item_id"])


def is_last(events):
    return ~events.duplicated("user_id", keep="last").to_numpy()


def beauty(data, rng=None):
    """All but each user's last event, and those. `rng` shuffles a user's events of one day."""
    events = read(data / "amazon_beauty/events.csv")
    if rng:
        events = events.iloc[rng.permutation(len(events))]
    events = events.iloc[np.lexsort((events["timestamp"].astype(int), events["user_id"]))]
    return events[~is_last(events)], events[is_last(events)]


def cases_of(test, log, catalog):
    """Each user's test item, given all of that user's events in the log."""
    users = positions(pa.array(test["user_id"].tolist()), log.user_ids)
    targets = positions(pa.array(test["item_id"].tolist()), catalog.table["item_id"])
    return Cases.of_targets(log.requests_of(users[users >= 0]), targets[users >= 0])


def with_ids(folder, events, items, *settings):
    """The catalog and the log that the `retriever` flow would train on."""
    for name, table in ("events", events), ("items", items):
        table.to_csv(folder / f"{name}.csv", index=False)
    inputs = {"inputs": {name: str(folder / f"{name}.csv") for name in ("events", "items")}}
    with Run(Workspace(folder / "home", merged(assignments(["refit=never", *settings]), inputs)), "sids") as run:
        release = run_daily(run).release
        catalog = load_catalog(model_parts(run, release.but(index=None), "retriever"))
        features = split_events(run, release.data)
        log = read_histories(run, release.data, features, catalog.table["item_id"]).log
        # These tables set methods side by side and publish nothing, so no events are kept to judge.
        return catalog, log.holding_out(log.held_out | (log.roles == Role.JUDGE) & (features.split == "user"))


class Means:
    """Prints each seed's row as it comes, and the means at the end."""

    def __init__(self, *columns):
        self.rows = defaultdict(list)
        row("", "seed", *columns)

    def add(self, name, seed, *figures):
        self.rows[name].append([float(np.mean(figure)) for figure in figures])
        row(name, seed, *self.rows[name][-1])

    def show(self):
        for name, rows in self.rows.items() if len(SEEDS) > 1 else ():
            row(name, "mean", *np.mean(rows, 0).tolist())
