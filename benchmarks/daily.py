"""Daily operation: a replay with a changing catalog."""

import tempfile

import numpy as np
import pandas as pd
from common import BEST_BUY_COLUMNS, row, run_parts, sidflow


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


if __name__ == "__main__":
    run_parts(__doc__, replay)
