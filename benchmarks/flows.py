"""The `sids` flow on real logs, each from a new workspace."""

import tempfile

from common import BEST_BUY_COLUMNS, champion, read, row, run_parts, sidflow


def _publish(name, home, *options):
    cost = sidflow("run", "sids", "--home", home, *options)
    answer = cost.answer
    sidflow("export", "sids", "--home", home, "--out", f"{home}/sids.csv")
    exported = read(f"{home}/sids.csv")
    served = champion(home, "tokenizer").predict(exported[["item_id"]])
    ginis = ", ".join(f"{level['gini']:.3f}" for level in answer["diagnosis"]["levels"])
    row(
        name,
        f"{answer['events']:,}",
        f"{answer['items']:,}",
        answer["sizes"],
        ginis,
        cost.seconds,
        cost.driver,
        (served["sid"] == exported["sid"]).all(),
    )
    return answer


def _header():
    row("log", "events", "items", "codes", "Gini", "seconds", "driver GiB", "the champion gives the same IDs")


def bestbuy(data):
    _header()
    with tempfile.TemporaryDirectory() as home:
        _publish(
            "Best Buy",
            home,
            "--events",
            data / "bestbuy/clicks.csv",
            "--items",
            data / "bestbuy/items.csv",
            *BEST_BUY_COLUMNS,
        )


def other_logs(data):
    _header()
    for name in "homedepot", "amazon_beauty", "gowalla":
        items = [f"--items={path}" for path in (data / name).glob("items.csv")]
        with tempfile.TemporaryDirectory() as home:
            _publish(name, home, "--events", data / name / "events.csv", *items)


def peers(data):
    for table in sorted((data / "peer_sids").iterdir()):
        answer = sidflow("diagnose", table).answer
        row(table.name, answer["items"], answer["distinct_ids"], answer["verdict"])


if __name__ == "__main__":
    run_parts(__doc__, bestbuy, other_logs, peers)
