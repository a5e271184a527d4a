"""Generated logs of any size, and the flows on them."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import row, run_parts, sidflow

from sidflow.lib.shop import START, generate_shop

A_DAY = 1_000_000


def write_shop(folder, items, events):
    """A user has 25 events, mostly in one kind of product; a query is two words of the title. Returns the options."""
    rng, catalog = np.random.default_rng(1), generate_shop(items, 1, 1, seed=1).items.sort_by("category")
    pq.write_table(catalog, folder / "items.parquet")
    words, popularity = pc.utf8_split_whitespace(catalog["title"]), (1 / (20 + rng.permutation(items))).cumsum()
    queries = [pc.binary_join(pc.list_slice(words, start, start + 2), " ").combine_chunks() for start in (0, 1)]
    tastes = rng.random(events // 25)
    (folder / "logs").mkdir()
    for day, start in enumerate(range(0, events, A_DAY)):
        count = min(A_DAY, events - start)
        users = rng.integers(len(tastes), size=count)
        chosen = np.searchsorted(popularity, (tastes[users] + 0.01 * rng.standard_t(2, count)) % 1 * popularity[-1])
        columns = {
            "user_id": users,
            "item_id": catalog["item_id"].take(chosen),
            "query": pa.concat_arrays(queries).take(chosen + items * rng.integers(2, size=count)),
            "timestamp": int(START.timestamp()) + 86_400 * day + np.sort(rng.integers(86_400, size=count)),
        }
        pq.write_table(pa.table(columns), folder / f"logs/{day:03}.parquet")
    return "--home", folder / "home", "--events", folder / "logs", "--items", folder / "items.parquet"


def _flows(items, events, flows):
    row("flow", "events", "items", "seconds", "GiB, largest process", "GiB, all processes")
    with tempfile.TemporaryDirectory() as folder:
        options = write_shop(Path(folder), items, events)
        for flow in flows:
            seconds, peak, answer = sidflow("run", flow, *options)
            assert answer["status"] == "published"
            row(flow, f"{answer['events']:,}", f"{answer['items']:,}", seconds, peak, answer["total GiB"])


def five_million(_):
    _flows(100_000, 5_000_000, ["sids"])


def fifty_million(_):
    _flows(1_000_000, 50_000_000, ["sids"])


def models(_):
    _flows(100_000, 5_000_000, ["sids", "retriever", "dhe", "ciess", "automlp"])


if __name__ == "__main__":
    run_parts(__doc__, five_million, fifty_million, models)
