"""The whole flow with Spark and a trained encoder, without Prefect."""

import numpy as np
import pandas as pd
import pytest

from sidflow.lib.errors import InputError
from sidflow.spark.runner import SparkRunner
from sidflow.spark.session import Cluster
from sidflow.storage import store
from sidflow.tasks.sids.assign import assign
from sidflow.tracking.client import connect
from support import vector_table

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture(scope="module")
def shop(new_site, shop_files, spark):
    site = new_site()
    site.first = site.run("as_of=2026-03-23", **shop_files).release
    return site


def test_the_encoder_finds_items_and_answers_row_for_row(shop, shop_files):
    titles = pd.read_csv(shop_files["items"], index_col="item_id")["title"]
    request = pd.DataFrame({"query": ["ketle", None, "tent", "tent"], "candidates": [None, None, ["P000003", "?"], []]})
    answer = shop.model("encoder").predict(request, params={"k": 2})
    assert all("kettle" in titles[item] for item in answer["item_ids"][0])
    assert answer["item_ids"][1:].tolist() == [[], ["P000003"], []]
    assert answer["scores"][0][0] >= answer["scores"][0][1]
    with pytest.raises(InputError, match="`k` must be"):
        shop.model("encoder").predict(request, params={"k": 0})


def test_mlflow_has_the_settings_the_metrics_the_fingerprint_and_the_report(shop):
    client = connect(shop.workspace())
    run = client.get_run(shop.first.mlflow_run)
    assert run.data.params["quantizer.balance"] == "True"
    assert run.data.metrics["level_2_gini"] == shop.first.diagnosis.levels[1].gini
    assert run.data.metrics["encoder_recall_10"] > 0.8
    assert client.get_model_version("sidflow-tokenizer", "1").tags["data_fingerprint"] == shop.first.data.fingerprint
    assert "hourglass.html" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]


def test_models_serve_as_spark_udfs_with_null_and_empty_lists(shop, spark):
    import mlflow
    from pyspark.sql import functions as f

    connect(shop.workspace())
    rows = [("tent", None, "P000001"), ("tent", [], "new"), (None, ["P000001"], None)]
    frame = spark.createDataFrame(rows, "query string, candidates array<string>, item_id string").coalesce(1)
    search, tokenize = (
        mlflow.pyfunc.spark_udf(spark, f"models:/sidflow-{name}@champion") for name in ("encoder", "tokenizer")
    )
    found = frame.select(
        search(f.struct("query", "candidates")).alias("a"), tokenize(f.struct("item_id")).alias("b")
    ).collect()
    assert [len(row.a.item_ids) for row in found] == [10, 0, 0]
    assert [row.b.sid for row in found] == [shop.sids()["P000001"], None, None]


def test_later_days_keep_ids_place_new_items_and_judge_a_refit(shop, shop_files):
    before, items = shop.sids(), pd.read_csv(shop_files["items"], dtype=str)
    newcomer = pd.DataFrame([{"item_id": "new", "title": "Acme alpine tent 1, red", "brand": "Acme"}])
    foreseen = shop.model("tokenizer").predict(newcomer)["codes"][0]
    items.loc[1, "title"] = "something else entirely"
    pd.concat([items[1:], newcomer, pd.DataFrame({"item_id": ["blank"]})]).to_csv(
        shop.folder / "items.csv", index=False
    )
    (shop.folder / "more.csv").write_text("item_id,query,timestamp\nblank,teapot,2026-03-24\n")

    day = shop.run("as_of=2026-03-25", items=shop.folder / "items.csv", events=shop.folder / "more.csv").release
    assert (day.generation.number, day.changes) == (1, {"added": 2, "retired": 1, "moved": 0})
    assert all(before[item] == sid for item, sid in shop.sids().items() if item in before)
    assert day.drift["recent_recall_10"] > 0.8
    assert shop.model("tokenizer").predict(newcomer)["codes"][0] == foreseen
    asked = pd.DataFrame({"query": ["teapot", items["title"][0]]})
    found = shop.model("encoder").predict(asked, params={"k": 999, "counts": False})["item_ids"]
    assert found[0][0] == "blank" and "P000000" not in found[1]

    worse = shop.run("refit=always", "encoder.width=8", "encoder.epochs=0")
    assert worse.status == "held" and "encoder against the champion: worse" in worse.release.held[0]
    better = shop.run("refit=always", "encoder.width=null", "encoder.epochs=null")
    assert better.status == "published" and "no worse" in " ".join(better.release.notes)


def test_executors_train_with_ddp_and_assign_as_one_process_does(site, shop_files):
    release = site.run("spark.distribute=always", "ids.separator=false", **shop_files).release
    assert release.generation.metrics["encoder_recall_10"] > 0.8
    assert max(level.gini for level in release.diagnosis.levels) < 0.1
    assert len(store.table_files(site.workspace().at(release.ids.folder, "sids"))) == 2

    store.delete(site.workspace().at("steps"))
    store.delete(site.workspace().at("ledgers"))
    local = site.run(flow=lambda run: assign(run, release.generation, release.vectors, None))
    assert site.sids(release.model_copy(update={"ids": local})) == site.sids(release)


def test_a_member_with_no_rows_and_one_with_all_fit_as_one_process_does(site):
    from sidflow import ResidualQuantizer
    from sidflow.runners import LocalRunner
    from sidflow.tasks.sids.codebooks import fit_on_pieces

    table = vector_table(range(3000))
    x, errors = np.array(table["embedding"].to_pylist(), np.float32), []
    store.write_table(str(site.folder / "vectors"), table)
    for runner in LocalRunner(), SparkRunner(Cluster(site.workspace().config.spark)):
        quantizer = fit_on_pieces(
            runner, ResidualQuantizer((16, 16), False), store.pieces(str(site.folder / "vectors"))
        )
        errors.append(((quantizer.decode(quantizer.encode(x)) - x) ** 2).sum())
    assert errors[1] == pytest.approx(errors[0], rel=0.005)


def test_a_log_of_bare_ids_publishes_and_an_empty_one_does_not(site):
    (site.folder / "log.csv").write_text("item_id\n")
    with pytest.raises(InputError, match="log is empty"):
        site.run(events=site.folder / "log.csv")
    (site.folder / "log.csv").write_text("item_id\n1\n2\n3\n")
    site.run(events=site.folder / "log.csv")
    assert len(set(site.sids().values())) == 3
