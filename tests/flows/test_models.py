"""The flows that train models, with Spark and MLflow, without Prefect. The tests share one workspace, in order."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from planted import MODELS, SETTINGS, backward_combiners
from sidflow.flows import models as models_flow
from sidflow.flows.study import run_study
from sidflow.lib.errors import InputError
from sidflow.storage import store
from sidflow.tracking.client import connect
from support import ROOT, python_examples

pytestmark = pytest.mark.usefixtures("spark")


@pytest.fixture(scope="module")
def shop(new_site, shop_files, spark):
    site = new_site()
    site.outcome = site.run_flow("daily", "as_of=2026-03-23", *SETTINGS, **shop_files)
    site.first = site.outcome.release
    site.titles = pd.read_csv(shop_files["items"], index_col="item_id")["title"]
    return site


def test_one_run_publishes_every_model_and_a_rerun_publishes_nothing(shop):
    assert (shop.first.number, shop.outcome.retrained) == (5, MODELS) and shop.aliases_agree()
    assert shop.run_flow("daily", "as_of=2026-03-23").status == "unchanged"
    metrics = {}
    for release in shop.outcome.published:
        metrics |= shop.client().get_run(release.mlflow_run).data.metrics
    assert metrics["retriever_search_ndcg_10"] > max(0.6, metrics["retriever_search_baseline_ndcg_10"])
    for name in MODELS:
        assert metrics[f"{name}_next_visit_ndcg_10"] > 0.9 * metrics[f"{name}_next_visit_baseline_ndcg_10"] > 0
    assert {path.suffix for path in (shop.home / "artifacts").glob("models/*/artifacts/artifacts/model/*")} == {
        ".json",
        ".parquet",
        ".safetensors",
    }


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_row_for_row_and_refuses_what_it_cannot_read(shop, name):
    model = shop.model(name)
    request = pd.DataFrame(
        {
            "user_id": ["U000001", "stranger", None, 7, "U000001"],
            "candidates": [None, None, None, [], ["P000002", "?"]],
        },
        index=list("vwxyz"),
    )
    answer = model.predict(request, params={"k": 3, "exclude_seen": False})
    assert list(answer.index) == list("vwxyz") and list(map(len, answer["item_ids"])) == [3, 3, 3, 0, 1]
    assert answer["item_ids"]["w"] == answer["item_ids"]["x"] != answer["item_ids"]["v"]
    assert sorted(answer["scores"]["v"], reverse=True) == answer["scores"]["v"]
    everything, unseen = (
        model.predict(request[:1], params={"k": 999, "exclude_seen": choice})["item_ids"].iloc[0]
        for choice in (False, True)
    )
    by_default = model.predict(request[:1], params={"k": 999})["item_ids"].iloc[0]
    assert len(by_default) == len(everything) == 400 > len(unseen)  # this shop's users come back for items
    assert model.predict(request[:0]).shape == (0, 3)
    for bad, message in ({"user": ["U000001"]}, "Did you mean `user_id`"), ({"user_id": [1.5]}, "floats lose digits"):
        with pytest.raises(InputError, match=message):
            model.predict(pd.DataFrame(bad))


def test_the_retriever_takes_any_of_query_history_and_profile(shop):
    model = shop.model("retriever")
    rows = [
        {"query": "KETTLE!"},
        {"history": ["P000001", "gone", None]},
        {"age": "50+", "gender": "male"},
        {"query": "?", "history": []},
        {"age": "unheard of"},
    ]
    for mode in "hybrid", "generative", "dense":
        found = model.predict(pd.DataFrame(rows), params={"mode": mode, "exclude_seen": True})["item_ids"]
        assert shop.titles[found[0]].str.contains("kettle").sum() >= 3  # by chance, none would be
        assert "P000001" not in found[1]
        assert found[2] != found[3] == found[4] and all(len(row) == 10 for row in found)
    assert "kettle" in shop.titles[model.predict({"query": ["ketle"]})["item_ids"][0][0]]
    with pytest.raises(InputError, match="`mode` must be one of"):
        model.predict(pd.DataFrame(rows), params={"mode": "fast"})


def test_the_retriever_serves_as_a_spark_udf_with_null_and_empty_lists(shop, spark):
    import mlflow
    from pyspark.sql import functions as f

    connect(shop.workspace())
    frame = spark.createDataFrame(
        [("tent", None), (None, []), (None, ["P000001"])], "query string, history array<string>"
    )
    ask = mlflow.pyfunc.spark_udf(spark, "models:/sidflow-retriever@champion")
    assert [len(row[0].item_ids) for row in frame.coalesce(1).select(ask(f.struct("query", "history"))).collect()] == [
        10
    ] * 3


def test_search_and_recommend_print_titles(shop, cli):
    assert "tent" in cli("search", "tent", "--home", shop.home, "--user", "U000001")["items"][0]["title"]
    answer = cli("recommend", "U000001", "--home", shop.home, "--model", "ciess", "-k", 3)
    assert [item["title"] for item in answer["items"]] == [shop.titles[item["item_id"]] for item in answer["items"]]
    assert (answer["model"], len(answer["items"])) == ("sidflow-ciess", 3)


@pytest.mark.parametrize("name", ["encoder", "retriever"])
def test_an_id_or_a_title_finds_its_item_first_and_a_query_that_matches_nothing_scores_low(shop, name):
    model, titles = shop.model(name), shop.titles.drop_duplicates(keep=False)
    for queries in titles.index, titles:
        assert [row[0] for row in model.predict({"query": list(queries)})["item_ids"]] == list(titles.index)
    best = [row[0] for row in model.predict({"query": ["ketle", "wool scarf", "washing machine", "xq"]})["scores"]]
    assert min(best[:2]) > max(best[2:])


def test_evaluate_scores_models_baselines_and_own_rankings_alike_and_ingests_nothing(shop, shop_files, cli):
    events = pd.read_csv(shop_files["events"])
    later = events[(events["timestamp"] >= "2026-03-23") & (events["event_type"] == "click")]
    later.to_csv(shop.folder / "later.csv", index=False)
    wanted = later.groupby("user_id")["item_id"].agg(set)
    own = shop.model("ciess").predict(pd.DataFrame({"user_id": wanted.index})).assign(user_id=wanted.index)
    own[["user_id", "item_ids"]].to_parquet(shop.folder / "own.parquet")
    later[["user_id", "item_id"]].to_csv(shop.folder / "oracle.csv", index=False)
    before, against = shop.manifest(), [f"--against={shop.folder / name}" for name in ("own.parquet", "oracle.csv")]
    rows = cli("evaluate", "--home", shop.home, "--events", shop.folder / "later.csv", *against)["scores"]
    scores = {(row["task"], row["name"]): row for row in rows}
    assert shop.manifest() == before and len(scores) == len(rows)
    assert {name for task, name in scores if task == "search"} == {"bm25", "click counts", "encoder", "retriever"}
    recommended = {name: row["ndcg"] for (task, name), row in scores.items() if task == "recommend"}
    assert set(recommended) == {"trending", "buy again", "next item", "own.parquet", "oracle.csv", *MODELS}
    assert recommended["oracle.csv"] == pytest.approx(1) and recommended["own.parquet"] == recommended["ciess"]

    known = wanted.index.isin(events["user_id"][events["timestamp"] < "2026-03-23"])
    recalls = [len(items & set(found)) / len(items) for items, found in zip(wanted, own["item_ids"], strict=True)]
    assert scores["recommend", "ciess"]["recall"] == pytest.approx(np.mean(np.array(recalls)[known]))
    for row in rows:
        assert row["ndcg_low"] <= row["ndcg"] <= row["ndcg_high"] and (row["kind"] != "model" or row["gain_high"] > 0)
    pd.DataFrame({"user_id": ["stranger"], "item_id": ["P000001"]}).to_csv(shop.folder / "none.csv", index=False)
    assert (
        "nothing to ask"
        in cli("evaluate", "--home", shop.home, "--events", shop.folder / "none.csv", status=2)["error"]
    )


def test_transformers_trains_on_the_export_and_the_tokens_round_trip(shop, cli):
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    counts = cli("export", "sft", "--home", shop.home, "--out", shop.folder / "sft")
    chats = [json.loads(line)["messages"] for line in (shop.folder / "sft/train.jsonl").read_text().splitlines()]
    assert len(chats) == counts["train"] > 10 * counts["validation"] > 0
    base = ByteLevelBPETokenizer()
    base.train_from_iterator(shop.titles, 400, show_progress=False)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=base._tokenizer, pad_token="[pad]", chat_template=template)
    assert tokenizer.add_tokens(json.loads((shop.folder / "sft/tokens.json").read_text())) == counts["tokens"]
    sids = list(shop.sids().values())
    encoded = tokenizer(sids)["input_ids"]
    assert {len(ids) for ids in encoded} == {4} and tokenizer.batch_decode(encoded) == sids

    torch.manual_seed(0)
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    )
    optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
    for start in range(30):
        batch = tokenizer.apply_chat_template(chats[start :: len(chats) // 7], padding=True, return_tensors="pt")
        loss = model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < 0.6 * losses[0]


def test_the_manuals_examples_fine_tune_a_model_that_evaluate_scores(shop, shop_files, cli, monkeypatch):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    monkeypatch.chdir(shop.folder)
    cli("export", "sft", "--home", shop.home, "--out", "sft")
    cli("export", "sids", "--home", shop.home, "--out", "sids.parquet", "--titles")
    assert set(pq.read_table("sids.parquet")["title"].to_pylist()) <= set(shop.titles)
    base = ByteLevelBPETokenizer()
    base.train_from_iterator([*map(str.lower, shop.titles), *["Query:\nID:"] * 99], 600, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=base._tokenizer, eos_token="[end]")
    tokenizer.save_pretrained("tiny")
    shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **shape)).save_pretrained("tiny")
    later = pd.read_csv(shop_files["events"]).tail(300).assign(timestamp="2030-01-01")
    later.to_csv("later.csv", index=False)
    language_model, ranker = python_examples("docs/own-models.md")
    names = {}
    exec(language_model.replace('"distilbert/distilgpt2", 1000', '"tiny", 200').replace("5e-4", "1e-2"), names)
    exec(ranker, names)
    scores = cli("evaluate", "--home", shop.home, "--events", "later.csv", "--against", "rankings.parquet")["scores"]
    (own,) = (each for each in scores if each["name"].startswith("rankings") and each["task"] == "search")
    assert own["recall"] > 0.1 and names["scores"].shape == (1, len(shop.sids()) + 1)


def test_a_release_and_diagnose_both_find_that_the_prefixes_have_meaning(shop, shop_files, cli):
    coherence = cli("status", "--home", shop.home)["diagnosis"]["coherence"]
    cli("export", "sids", "--home", shop.home, "--out", shop.folder / "ids.csv")
    files = "--items", shop_files["items"], "--events", shop_files["events"]
    for found in coherence, cli("diagnose", shop.folder / "ids.csv", *files)["coherence"]:
        assert {each["kind"] for each in found["agreements"] if each["is_clear"]} == {"attribute", "behaviour"}


def test_a_release_of_ids_alone_brings_every_champion_up_to_its_catalog(shop, shop_files):
    items = pd.read_csv(shop_files["items"], dtype=str)
    newcomer = pd.DataFrame([{"item_id": "new", "title": "Zanzibar alpine tent ZT-4410, red", "brand": "Zanzibar"}])
    pd.concat([items[10:], newcomer]).to_csv(shop.folder / "items.csv", index=False)
    release = shop.run_flow("sids", "as_of=2026-03-23", items=shop.folder / "items.csv").release
    assert not release.retrained and shop.aliases_agree()
    for name in MODELS:
        offered = shop.model(name).predict(pd.DataFrame({"user_id": ["U000001"]}), params={"k": 999})["item_ids"][0]
        assert "new" in offered and not set(items["item_id"][:10]) & set(offered)
    for name in "encoder", "retriever":
        found = shop.model(name).predict({"query": ["zanzibar tent", "ZT-4410", "new"]})["item_ids"]
        assert "new" in found[0] and found[1][0] == found[2][0] == "new"
    offered = shop.model("retriever").predict({"user_id": [None, *(f"U{n:06}" for n in range(99))]})["item_ids"]
    assert "new" not in offered[0] and sum("new" in row for row in offered) < 5


def test_the_next_day_starts_warm_reuses_the_searches_and_is_judged(shop):
    outcome = shop.run_flow("daily", "as_of=2026-03-24", "gates.tolerance=0.5")
    release = outcome.release
    for name in MODELS:
        model, first = release.models[name], shop.first.models[name]
        assert model.metrics["warm_start"] and model.search == first.search
        assert model.metrics["gain_low"] <= model.metrics["gain"] <= model.metrics["gain_high"]
        assert first.trained_until.day == 22 and model.trained_until.day == 23
    assert "The new retriever against the champion: no worse" in " ".join(outcome.published[1].notes)


def test_a_worse_challenger_is_held_while_the_days_ids_are_published(shop, cli, monkeypatch):
    monkeypatch.setattr("sidflow.tasks.models.train.fit_combiners", backward_combiners)
    champion = shop.manifest().release.models["retriever"]
    held = shop.run_flow("retriever", "as_of=2026-03-25", "retriever.max_steps=1", "retriever.learning_rate=1e-9")
    published = shop.manifest().release
    assert held.status == "held" and "retriever against the champion: worse" in held.release.held[0]
    assert (published.data.as_of.day, published.models["retriever"].folder) == (25, champion.folder)
    challenger = connect(shop.workspace()).get_model_version_by_alias("sidflow-retriever", "challenger")
    assert int(challenger.version) == held.release.models["retriever"].version

    shop.run_flow("sids", "as_of=2026-03-25T12:00")
    cli("promote", held.release.number, "--home", shop.home)
    assert shop.manifest().release.models["retriever"].folder == held.release.models["retriever"].folder
    cli("rollback", "--home", shop.home)
    assert shop.manifest().release.models["retriever"].folder == champion.folder and shop.aliases_agree()
    cli("promote", shop.manifest().release.number, "--home", shop.home)
    shop.run_flow("sids", "as_of=2026-03-25T12:00", *SETTINGS, "reset=retriever.learning_rate")


def test_a_long_search_neither_blocks_the_daily_run_nor_undoes_it(shop, monkeypatch):
    real, items = models_flow.search, pd.read_csv(shop.folder / "items.csv", dtype=str)
    items[1:].to_csv(shop.folder / "newer.csv", index=False)

    def search(*arguments):
        daily = partial(shop.run_flow, "sids", "as_of=2026-03-26", items=shop.folder / "newer.csv")
        with FileLock(shop.home / "locks/release", blocking=False):  # as another process would take it
            pass
        assert daily().status == "published"
        return real(*arguments)

    monkeypatch.setattr(models_flow, "search", search)
    outcome = shop.run_flow(
        "weekly",
        "daily.models=automlp",
        "as_of=2026-03-25T12:00",
        "gates.tolerance=1",
        items=shop.folder / "items.csv",
    )
    release = outcome.release
    assert (release.data.as_of.day, release.ids.items, outcome.retrained) == (26, len(items) - 1, ["automlp"])
    assert release.models["automlp"].search != shop.first.models["automlp"].search
    config = shop.workspace().config
    assert (Path(config.inputs.items[0]).name, config.daily.models) == ("newer.csv", MODELS)


def test_a_new_generation_is_published_only_with_a_retriever_trained_on_it(shop, cli):
    before = shop.manifest().release
    held = shop.run_flow(
        "sids", "as_of=2026-03-26", "ids.behaviour=0.4", "ids.popularity=4", "ids.recency=2", "ids.remove=top"
    )
    assert held.status == "held" and held.release.retrained == ["retriever"] and shop.manifest().release == before
    pd.read_csv(shop.folder / "items.csv", dtype=str).to_csv(shop.folder / "newer.csv", index=False)
    shop.run_flow("sids", "as_of=2026-03-26")
    cli("promote", held.release.number, "--home", shop.home)

    release, sids = shop.manifest().release, shop.sids()
    assert release.generation.number == held.release.generation.number and shop.aliases_agree()
    assert release.models["retriever"].folder == held.release.models["retriever"].folder
    assert release.models["dhe"].folder == before.models["dhe"].folder
    assert sids.items() > shop.sids(held.release).items() and all(
        "<pop_" in sid and "<rec_" in sid for sid in sids.values()
    )
    found = shop.model("retriever").predict(pd.DataFrame({"query": ["kettle"]}), params={"mode": "generative"})
    assert shop.titles[found["item_ids"][0]].str.contains("kettle").sum() >= 3  # by chance, none would be
    assert len(shop.model("tokenizer").predict(pd.DataFrame({"title": ["steel kettle"]}))["codes"][0]) == 3


def test_the_study_compares_every_remedy_and_its_report_reads_in_a_browser(shop, page):
    settings = "study.effort=0.3", "study.top_shares=0.1", "features.validation_share=0.3", "as_of=2026-03-26"
    result = shop.run(*settings, flow=run_study).details["study"]
    kinds, head, order = ({row["name"]: row["values"] for row in section["rows"]} for section in result["sections"][:3])
    assert len(kinds) == 12 and kinds["balanced"]["NDCG@10"] > kinds["random IDs"]["NDCG@10"]
    assert head["head"]["events"] + head["tail"]["events"] == head["all"]["events"]
    assert order["first token given"]["Recall@10"] > order["plain"]["Recall@10"]
    assert "On long-tailed vectors the hourglass was reproduced" in result["sections"][4]["text"]
    page.set_content(store.read_bytes(result["report"]).decode())
    assert page.locator(".verdict").first.inner_text() == result["verdict"] and page.locator("svg").count() > 6


def test_daily_passes_over_models_that_the_log_cannot_train_and_their_own_flows_say_why(site):
    queries = np.array(["tent", "lamp", "scarf"])[np.arange(300) % 3]
    pd.DataFrame({"query": queries, "item_id": np.arange(300) % 3}).to_csv(site.folder / "log.csv", index=False)
    outcome = site.run_flow("daily", *SETTINGS, "features.validation_share=0.001", events=site.folder / "log.csv")
    assert outcome.retrained == ["retriever"]
    assert "The dhe model was not trained: it needs events with a user_id." in outcome.notes
    assert [row[0] for row in site.model("retriever").predict({"query": queries[:3]})["item_ids"]] == ["0", "1", "2"]
    assert site.run_flow("daily").status == "unchanged"
    with pytest.raises(InputError, match="ciess model cannot be trained"):
        site.run_flow("ciess")


def test_the_encoder_learns_what_a_query_leads_to_by_the_next_daily_run(site, shop_files):
    logs = site.folder / "logs"
    logs.mkdir()
    shutil.copy(shop_files["events"], logs)
    first = site.run_flow("daily", *SETTINGS, "daily.models=[]", events=logs, items=shop_files["items"]).release
    asked = {"query": ["the one from the advert"]}
    assert site.model("encoder").predict(asked)["item_ids"][0][0] != "P000007"
    day = pd.read_csv(shop_files["events"]).query("timestamp >= '2026-03-29' and timestamp < '2026-03-30'")
    day["timestamp"] = day["timestamp"].str.replace("03-29", "03-30")
    day.loc[day.index[::20], ["query", "item_id"]] = asked["query"][0], "P000007"
    day.to_csv(logs / "later.csv", index=False)
    outcome = site.run_flow("daily", "daily.models=[]")
    assert [each.kind for each in outcome.published] == ["ids", "counts"] and site.aliases_agree()
    assert outcome.release.generation.encoder == first.generation.encoder
    assert site.model("encoder").predict(asked)["item_ids"][0][0] == "P000007"
    assert site.run_flow("daily", "daily.models=[]").status == "unchanged"


def test_after_a_log_with_no_queries_the_retriever_still_finds_what_a_query_says(site, shop_files):
    pd.read_csv(shop_files["events"]).drop(columns="query").to_csv(site.folder / "log.csv", index=False)
    site.run_flow("retriever", *SETTINGS, events=site.folder / "log.csv", items=shop_files["items"])
    titles, queries = pd.read_csv(shop_files["items"], index_col="item_id")["title"], ["kettle", "tent", "shampoo"]
    found = site.model("retriever").predict({"query": queries, "user_id": ["U000001"] * 3})["item_ids"]
    assert all(query in titles[row[0]] for query, row in zip(queries, found, strict=True))


def test_a_workspace_of_format_2_opens_whole_and_goes_on(site, cli):
    """Never rewrite this fixture: it stands for what users have stored."""
    import mlflow

    shutil.unpack_archive(ROOT / "tests/fixtures/format-2.tar.xz", site.home)
    expected = json.loads((ROOT / "tests/fixtures/format-2.json").read_text())
    assert site.sids() == expected["sids"]
    for name in MODELS:
        answer = mlflow.pyfunc.load_model(str(site.home / "models" / name)).predict({"user_id": ["U000001"]})
        assert answer["scores"][0] == pytest.approx(expected[name], abs=1e-3)
        champion = cli("recommend", "U000001", "--model", name, "--home", site.home)["items"]
        assert [item["score"] for item in champion] == pytest.approx(expected[name], abs=1e-3)
    assert (
        site.workspace().config.retriever.width
        == json.loads((site.home / "last-run.json").read_text())["retriever"]["width"]
    )
    remembered = site.workspace().config.model_dump(exclude={"inputs"})
    inputs = {name: site.home / f"inputs/{name}.csv" for name in ("events", "items", "users")}
    release = site.run_flow("daily", "gates.unjudged=promote", **inputs).release
    assert site.manifest().format == 3 and site.workspace().config.model_dump(exclude={"inputs"}) == remembered
    assert site.sids() == expected["sids"]
    assert all((site.home / release.models[name].folder / "model/blend.json").exists() for name in MODELS)
