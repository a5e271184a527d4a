"""The manual's commands, run as written. Those that name a server are in tests/system, with real ones."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from planted import QUICK, SETTINGS
from sidflow.flows.cli import runs
from sidflow.flows.cli.answer import Answer
from sidflow.flows.daily import run_daily
from sidflow.flows.study import run_study
from sidflow.run import Run
from support import shell_examples, vector_table

pytestmark = pytest.mark.usefixtures("spark")
NEEDS_A_SERVER = re.compile(r"^sidflow (up|serve)|spark://|s3://")
FIRST_RUN = re.compile(r"^sidflow run .*--(events|vectors) ")
BRIEF = QUICK | {"encoder": {"max_steps": 10}, "study": {"effort": 0.02, "top_shares": [0.1]}}


def examples():
    """Commands that follow on from one another. A run that names its input begins anew."""
    found = []
    for block in shell_examples():
        for number, line in enumerate(line for line in block if not NEEDS_A_SERVER.search(line)):
            found += [[]] if number == 0 or FIRST_RUN.match(line) else []
            found[-1].append(line)
    return found


@pytest.fixture(scope="module")
def files(tmp_path_factory, shop_files):
    folder = tmp_path_factory.mktemp("files")
    events, items, users = (pd.read_csv(shop_files[name]) for name in ("events", "items", "users"))
    items = items.assign(price=items.index % 50 + 0.99, in_stock=items.index % 3 > 0)
    (folder / "logs").mkdir()
    for name, table in {
        "logs/day.csv": events,
        "logs/bots.csv": events[:20].assign(user_id="bot"),
        "clicks.csv": events,
        "rankings.csv": events[["user_id", "item_id"]],
        "catalog.csv": items,
        "profiles.csv": users,
        "log.csv": events.replace({"event_type": {"purchase": "buy", "impression": "scroll"}}),
        "ratings.csv": events[["query"]].assign(product_uid=events["item_id"], relevance=events.index % 3 + 1),
    }.items():
        table.to_csv(folder / name, index=False)
    users.to_parquet(folder / "profiles.parquet")
    vectors = vector_table(range(len(items)))
    pq.write_table(vectors, folder / "embeddings.parquet")
    np.save(folder / "embeddings.npy", vectors["embedding"].to_pylist())
    pd.DataFrame({"item_id": items["item_id"], "sid": [f"{n % 7}-{n // 7}" for n in items.index]}).to_parquet(
        folder / "sids.parquet"
    )
    (folder / "leavers.txt").write_text("U000009\n")
    (folder / "ids.txt").write_text("\n".join(items["item_id"]))
    pd.Series([[f"<a_{n % 7}>", f"<b_{n // 7}>"] for n in range(70)]).to_json(folder / "Beauty.index.json")
    return folder


@pytest.fixture(scope="module")
def used_workspace(new_site, files, spark):
    """Two runs that published, with every model, and a third whose release, the seventh, is held."""
    site, items = new_site(), pd.read_csv(files / "catalog.csv")
    site.run_flow("daily", *SETTINGS, events=files / "logs", items=files / "catalog.csv", users=files / "profiles.csv")
    for count, status in (399, "published"), (300, "held"):
        items[:count].to_csv(site.folder / f"{count}.csv", index=False)
        assert site.run(items=site.folder / f"{count}.csv").status == status
    return site.home


def without_prefect(flow, workspace):
    with Run(workspace, flow) as run:
        return Answer({"status": (run_study(run) if flow == "study" else run_daily(run)).status}, [])


@pytest.mark.parametrize("lines", examples(), ids=lambda lines: lines[0][8:60])
def test_the_commands_work(lines, files, used_workspace, new_site, tmp_path, cli, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    shutil.copytree(used_workspace, tmp_path / ".sidflow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "start_flow", without_prefect)
    if "item_id=sku" in "".join(lines):
        for path in tmp_path.rglob("*.csv"):
            path.write_text(path.read_text().replace("item_id", "sku", 1))
    if "--events clicks.csv --set ids." in lines[0]:  # the vectors of a bare .npy have row numbers for ids
        (tmp_path / "clicks.csv").write_text(re.sub(r",\"?P0*(\d+)\"?,", r",\1,", (files / "clicks.csv").read_text()))
    for line in lines:
        arguments = shlex.split(line, comments=True)[1:]
        if arguments[0] == "withdraw":  # the workspace knows a log by where it was ingested from
            arguments[1] = files / arguments[1]
        home = tmp_path / (arguments[arguments.index("--home") + 1] if "--home" in arguments else ".sidflow")
        if "--out" in arguments and arguments[arguments.index("--out") + 1] == "sids.parquet":
            (tmp_path / "sids.parquet").unlink()
        if FIRST_RUN.match(line):
            shutil.rmtree(home, ignore_errors=True)
            new_site().home.rename(home)
        if arguments == ["run", "study"]:
            (home / "config.yaml").write_text(yaml.safe_dump({"inputs": {"items": "catalog.csv"}} | BRIEF))
        elif arguments[0] == "run":
            (home / "config.yaml").write_text(yaml.safe_dump(BRIEF))
        answer = cli(*arguments)
        assert answer.get("status") != "held"
        assert "--out" not in arguments or (tmp_path / arguments[arguments.index("--out") + 1]).exists()
