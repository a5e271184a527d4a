"""Small logs with a planted pattern, for the models' tests."""

import numpy as np
import pyarrow as pa

from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.models.blend.combiner import Combiner, Stage
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.overrides import flatten

TOPICS = ("kettle", "tent", "scarf", "puzzle", "lamp", "helmet")
QUICK = {
    "retriever": {"width": 32, "layers": 1, "batch": 256, "max_steps": 150},
    "dhe": {"width": 8, "hashes": 64, "distil": 20, "epochs": 20, "baselines": False},
    "ciess": {"width": 16, "sparsity": 0.85, "epochs": 8, "episodes": 1, "iterations": 2, "finalists": 1},
    "automlp": {"width": 32, "layers": 1, "batch": 256, "max_steps": 100, "baselines": False},
}
MODELS = list(QUICK)
SETTINGS = ["encoder.max_steps=10", *(f"{key}={value}" for key, value in flatten(QUICK).items())]


def catalog_of(numbers):
    """Item `n` is about topic `n % 6`. A third of the IDs lack their second token."""
    table = pa.table({"item_id": [f"i{n}" for n in numbers], "title": [f"{TOPICS[n % 6]} {n}" for n in numbers]})
    tokens = [[f"<a_{n % 6}>", *[f"<b_{n // 6 % 3}>"] * bool(n // 6 % 3), f"<c_{n // 18}>", "<d_0>"] for n in numbers]
    return Catalog(table, ["title"], pa.array(tokens), sketch(Documents.of_items(table, ["title"]), 32))


def log_of(histories, catalog, **columns):
    """Each user's last event is held out."""
    lengths = list(map(len, histories))
    held_out = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    events = pa.table(
        {"item_id": [f"i{n}" for each in histories for n in each], "role": held_out.astype(np.int8)} | columns
    )
    users = pa.table({"user_id": [f"u{n}" for n in range(len(histories))]})
    return Log.of(users, np.repeat(np.arange(len(histories)), lengths), events, catalog.table["item_id"])


def topical_histories(rng, users=240, items=120):
    """User `n` keeps to topic `n % 6`."""
    return [user % 6 + 6 * rng.permutation(items // 6)[:8] for user in range(users)]


def timed_log(rows, item_ids, validation_from=np.inf):
    """From rows of a user, an item, a day and a query."""
    users, items, days, queries = zip(*sorted(rows, key=lambda row: (row[0], row[2])), strict=True)
    times = pa.array((86_400e6 * (20_000 + np.array(days))).astype(np.int64)).cast(pa.timestamp("us", "UTC"))
    roles = (np.array(days) >= validation_from).astype(np.int8)
    events = {"item_id": item_ids.take(pa.array(items)), "timestamp": times, "query": queries, "role": roles}
    user_ids = pa.table({"user_id": [f"u{n}" for n in range(max(users) + 1)]})
    return Log.of(user_ids, np.array(users), pa.table(events), item_ids)


def backward_combiners(log, texts, network, asked, *_):
    """In place of `fit_combiners`, for a bad challenger: counts would make up for a bad network."""
    combiners = {question: Combiner.unfitted(question, True) for question in asked}
    for combiner in combiners.values():
        combiner.policy.stages = [Stage(linear={"log events": -1})]
    return combiners
