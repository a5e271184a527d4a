"""Daily operation: a replay with a changing catalog, and the cost of a day against the history behind it."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from common import BEST_BUY_COLUMNS, row, run_parts, sidflow

from sidflow.lib.shop import generate_shop


def replay(data):
    """Fourteen days of Best Buy. Each day five items arrive, two go, two are renamed and one comes back.
    On the twelfth, 200 hardware products join the games, and the refit that follows is promoted."""
    items, rng = pd.read_csv(data / "bestbuy/items.csv", dtype=str), np.random.default_rng(0)
    hardware = (
        pd.read_csv(data / "homedepot/items.csv", dtype=str)
        .rename(columns={"item_id": "sku"})
        .sample(200, random_state=0)
    )
    clicks = pd.read_csv(data / "bestbuy/clicks.csv", dtype=str)["sku"].value_counts()
    order = items["sku"][np.argsort(clicks.reindex(items["sku"]).fillna(0).to_numpy(), kind="stable")].tolist()[:200]
    rng.shuffle(order)
    absent, issued = order[:70], {}
    row(
        "as of",
        "status",
        "generation",
        "added",
        "retired",
        "moved within a generation",
        "fit lost",
        "seconds",
        "reason",
    )
    with tempfile.TemporaryDirectory() as folder:
        home = "--home", f"{folder}/home"
        for day, as_of in enumerate(pd.date_range("2011-10-17", periods=14).strftime("%Y-%m-%d")):
            absent = absent[5:] if day else absent
            absent = [*absent[: -1 if day > 1 else None], *order[70 + 2 * day : 72 + 2 * day]]
            items.loc[items["sku"].isin(order[120 + 2 * day : 122 + 2 * day]), "title"] += " Collector's Edition"
            pd.concat([items[~items["sku"].isin(absent)], hardware[: 200 * (day >= 11)]]).to_csv(
                f"{folder}/items.csv", index=False
            )
            inputs = "--events", data / "bestbuy/clicks.csv", "--items", f"{folder}/items.csv", *BEST_BUY_COLUMNS
            cost = sidflow("run", "sids", *home, *inputs, "--as-of", as_of, allowed=(0, 3))
            answer, moved = cost.answer, 0
            for release in sidflow("releases", *home).answer["releases"]:
                for item, sid in pd.read_parquet(release["sids"], columns=["item_id", "sid"]).to_numpy():
                    generation = issued.setdefault(release["generation"], {})
                    moved += generation.setdefault(item, sid) != sid
            assert all(len(set(sids.values())) == len(sids) for sids in issued.values()), "an ID was reused"
            changes = [answer["changes"].get(kind, "") for kind in ("added", "retired")]
            row(
                as_of,
                answer["status"],
                answer["generation"],
                *changes,
                moved,
                answer["drift"].get("fit_loss", ""),
                cost.seconds,
                " ".join(answer["held"]),
            )
            if answer["status"] == "held":
                sidflow("promote", answer["release"], *home)


def history(_):
    """Days of 100,000 events over 20,000 items, drawn from the generated shop's; one file a day."""
    shop, rng = generate_shop(items=20_000, users=50_000, searches=300_000, days=1), np.random.default_rng(0)
    row("events behind", "first run s", "first run driver GiB", "a day s", "a day driver GiB")
    for days in 5, 50:
        with tempfile.TemporaryDirectory() as name:
            folder, seconds = Path(name), []
            (folder / "logs").mkdir()
            for day in range(days + 3):
                events = shop.events.take(np.sort(rng.choice(len(shop.events), 100_000, replace=False)))
                times = pa.array(events["timestamp"].to_numpy() + np.timedelta64(day, "D"))
                pq.write_table(events.set_column(4, "timestamp", times), folder / f"logs/{day:03}.parquet")
                if day >= days - 1:
                    pq.write_table(shop.items[: 19_700 + 100 * (day - days + 1)], folder / "items.parquet")
                    inputs = "--events", folder / "logs", "--items", folder / "items.parquet"
                    cost = sidflow("run", "sids", "--home", folder / "home", *inputs)
                    assert (cost.answer["status"], cost.answer["generation"]) == ("published", 1)
                    seconds.append(cost[:2])
            row(f"{days * 100_000:,}", *seconds[0], *map(float, np.median(seconds[1:], axis=0)))


if __name__ == "__main__":
    run_parts(__doc__, replay, history)
