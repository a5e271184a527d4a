"""Filters, pages and similar items: in the registered models, the commands, the exports and the server."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from planted import MODELS, SETTINGS
from servers import background, wait_until
from sidflow.lib.errors import InputError
from sidflow.serving.http.guard import MAX_BYTES
from sidflow.tasks.exports import rankings
from support import SIDFLOW

pytestmark = pytest.mark.usefixtures("spark")
USER, MARKUP = "U000001", "<img src=x onerror=document.title=1> kettle"
TOKEN = "a-secret-for-the-test"
WAYS = [
    *((name, {"user_id": USER}, {}) for name in MODELS),
    ("ciess", {"user_id": USER}, {"counts": False}),
    *(("encoder", {"query": "kettle"}, {"counts": counts}) for counts in (True, False)),
    *(("retriever", {"query": "kettle"}, {"mode": mode}) for mode in ("hybrid", "generative", "dense")),
    ("retriever", {"history": ["P000002"]}, {"counts": False}),
    *((name, {"item_id": "P000399"}, {}) for name in ("encoder", "retriever")),
]


@pytest.fixture(scope="module")
def shop(new_site, shop_files, spark):
    site, items = new_site(), pd.read_csv(shop_files["items"])
    items.loc[5, "title"] = MARKUP
    site.items = items.assign(price=items.index + 0.5, in_stock=items.index % 2 == 0).set_index("item_id")
    site.items.to_csv(site.folder / "items.csv")
    inputs = shop_files | {"items": site.folder / "items.csv"}
    site.run_flow("daily", *SETTINGS, f"exports.folder={site.folder / 'out'}", "exports.where=in_stock", **inputs)
    return site


@pytest.mark.parametrize(("name", "row", "params"), WAYS, ids=str)
def test_a_filter_is_exact_and_fills_the_page_and_pages_never_repeat_or_skip(shop, name, row, params):
    model, items = shop.model(name), shop.items
    passing = {
        "in_stock": items.index[items["in_stock"]],
        "in_stock AND price < 24": items.index[:24:2],
        "price = 7.5": ["P000007"],
        "price < 0": [],
    }
    found = model.predict(pd.DataFrame([row | {"where": where} for where in passing]), params)["item_ids"]
    for own, allowed in zip(found, passing.values(), strict=True):
        assert set(own) <= set(allowed) and len(set(own)) == min(10, len(allowed))
    pages = [row | {"where": "in_stock", "offset": offset} for offset in range(0, 210, 7)]
    joined = [item for page in pages for item in model.predict([page], params | {"k": 7})["item_ids"][0]]
    assert sorted(joined) == list(passing["in_stock"]) and set(joined[:10]) == set(found[0])


@pytest.mark.parametrize("name", ["encoder", "retriever"])
def test_similar_items_are_of_the_same_kind_and_never_the_item_itself(shop, name):
    model, kinds = shop.model(name), shop.items["category"]
    found = model.predict({"item_id": [*kinds.index, "unknown"]}, {"k": 3})["item_ids"].tolist()
    assert found.pop() == [] and not any(item in own for item, own in zip(kinds.index, found, strict=True))
    assert np.mean([kinds[own[0]] == kind for kind, own in zip(kinds, found, strict=True)]) > 0.5  # chance has 0.05
    with pytest.raises(InputError, match="both a `query` and an `item_id`"):
        model.predict([{"query": "tent", "item_id": "P000001"}])


@pytest.mark.parametrize("name", ["retriever", "automlp"])
def test_recent_items_go_at_the_end_of_the_stored_history(shop, name):
    model, params = shop.model(name), {"k": 999, "exclude_seen": True}
    (unseen,) = model.predict([{"user_id": USER}], params)["item_ids"]
    rows = [{"user_id": USER, "recent": unseen[-2:]}, {"recent": unseen[-2:]}, {"history": unseen[-2:]}]
    known, guest, session = model.predict(pd.DataFrame(rows), params)["item_ids"]
    assert set(known) == set(unseen[:-2]) and guest == session and len(guest) == 398


def test_an_answer_names_its_release_and_has_attributes_and_ids_on_request(shop):
    release = shop.manifest().release
    (answer,) = shop.model("encoder").predict({"query": ["P000004"]}, {"attributes": True}).to_dict("records")
    assert answer["release"] == 1 and shop.model("automlp").predict({"user_id": [USER]})["release"][0] == release.number
    assert answer["sids"] == [shop.sids()[item] for item in answer["item_ids"]]
    assert answer["attributes"] == shop.items.loc[answer["item_ids"]].to_dict("records")
    for offset in -1, 1.5, 10_001:
        with pytest.raises(InputError, match="`offset` must be a whole number"):
            shop.model("dhe").predict([{"user_id": USER, "offset": offset}])


def test_integer_ids_may_stand_beside_a_gap_while_no_digit_is_lost(shop):
    model = shop.model("dhe")
    assert len(model.predict(pd.DataFrame({"user_id": [7, None, 2**53 - 1]}))) == 3
    for ids in pd.Series([2**53 + 1, None]), pd.Series([2**24 + 1, None], dtype="float32"):
        with pytest.raises(InputError, match="floats lose digits"):
            model.predict(ids.to_frame("user_id"))


def test_the_commands_take_the_same_requests(shop, cli):
    def ids(*arguments):
        return [item["item_id"] for item in cli(*arguments, "--home", shop.home)["items"]]

    def predicted(name, **row):
        return shop.model(name).predict([row])["item_ids"][0]

    options, row = ("--where", "in_stock", "--offset", 3), {"where": "in_stock", "offset": 3}
    assert ids("similar", "P000001", *options) == predicted("retriever", item_id="P000001", **row)
    assert ids("search", "tent", "--model", "encoder", *options) == predicted("encoder", query="tent", **row)
    assert ids("recommend", "--history", "P000001", "P000002") == predicted("retriever", history=["P000001", "P000002"])
    assert "has no item" in cli("similar", "unknown", "--home", shop.home, status=2)["error"]


@pytest.mark.parametrize("distribute", ["never", "always"])
def test_exports_have_every_user_or_item_with_the_registered_models_answer(
    shop, shop_files, cli, distribute, monkeypatch
):
    monkeypatch.setattr(rankings, "RESULTS_A_TASK", 300)
    monkeypatch.setattr(rankings, "TASKS_AT_ONCE", 2)
    users = pd.read_csv(shop_files["events"]).query("event_type != 'impression'")["user_id"].dropna()
    everyone = {"user_id": sorted(set(users)), "item_id": list(shop.items.index)}
    for kind, key, name in ("recommendations", "user_id", "ciess"), ("similar", "item_id", "encoder"):
        out, options = shop.folder / "own.parquet", ("--set", f"spark.distribute={distribute}", "--model", name)
        cli("export", kind, "--home", shop.home, "--out", out, "-k", 3, "--where", "price > 100", *options)
        table = pd.read_parquet(out)
        expected = shop.model(name).predict(table[[key]].assign(where="price > 100"), {"k": 3})
        assert list(table[key]) == everyone[key]
        assert table["item_ids"].map(list).equals(expected["item_ids"])
    assert (
        "columns are"
        in cli("export", "similar", "--home", shop.home, "--out", out, "--where", "x", *options, status=2)["error"]
    )
    assert pd.read_parquet(out)[key].equals(table[key])


def sold_out(shop, *item_ids):
    """Publish a change of stock."""
    shop.items.loc[list(item_ids), "in_stock"] = False
    shop.items.to_csv(shop.folder / "items.csv")
    return shop.run_flow("sids").release


def test_a_change_of_stock_embeds_and_trains_nothing_and_reaches_the_models_and_the_daily_exports(shop):
    def exported():
        return set(pd.read_parquet(shop.folder / "out/recommendations.parquet")["item_ids"].explode())

    before, gone = shop.manifest().release, min(exported())
    release = sold_out(shop, gone)
    assert (release.vectors, release.drift["changed_share"]) == (before.vectors, 0)
    assert gone not in shop.model("encoder").predict([{"query": gone, "where": "in_stock"}])["item_ids"][0]
    outcome = shop.run_flow("daily")
    assert not outcome.retrained and gone not in exported() and (shop.folder / "out/similar.parquet").exists()
    assert not shop.run_flow("daily").notes
    assert "columns are" in str(shop.run_flow("daily", "exports.where=in_stok").failures["exports"])
    assert shop.workspace().config.exports.where == "in_stock"


@contextmanager
def served(site, **environment):
    arguments = [SIDFLOW, "serve", "--home", site.home, "--port", 0, "--json"]
    with background(arguments, site.folder / "serve.log", stdout=subprocess.PIPE, env=os.environ | environment) as up:
        with httpx.Client(base_url=json.loads(up.stdout.readline())["url"], trust_env=False, timeout=60) as client:
            yield client
        up.send_signal(signal.SIGTERM)
        assert up.wait(30) == 0


@pytest.fixture(scope="module")
def server(shop):
    with served(shop) as client:
        yield client


def test_the_server_answers_as_the_registered_models_do(shop, server):
    for path, name, row in (
        ("search", "retriever", {"query": "tent", "user_id": USER, "where": "in_stock", "offset": 2}),
        ("recommend", "automlp", {"user_id": USER, "recent": ["P000001", "P000002"]}),
        ("similar", "encoder", {"item_id": "P000001"}),
    ):
        fields = row | {"model": name, "attributes": True}
        answer, expected = server.get(path, params=fields).json(), shop.model(name).predict([row]).iloc[0]
        assert answer == server.post(path, json=fields).json() and answer["release"] == shop.manifest().release.number
        assert [item["item_id"] for item in answer["items"]] == expected["item_ids"]
        assert [item["score"] for item in answer["items"]] == pytest.approx(expected["scores"], abs=1e-4)
        assert all(item["title"] == item["attributes"]["title"] for item in answer["items"])
    assert len(server.post("recommend", json={"user_id": 7}).json()["items"]) == 10

    sids = shop.sids()
    assert server.get("item", params={"item_id": "P000001"}).json()["sid"] == sids["P000001"]
    prefix = sids["P000001"].partition(">")[0] + ">"
    branch = server.get("prefix", params={"prefix": prefix, "k": 1000}).json()
    assert {item["item_id"] for item in branch["items"]} == {item for item in sids if sids[item].startswith(prefix)}
    assert branch["count"] == sum(child["count"] for child in branch["children"]) == len(branch["items"])
    assert {"/search", "/similar", "/health"} < set(server.get("openapi.json").json()["paths"])
    assert 'sidflow_request_seconds_count{path="/similar",status="200"} 2.0' in server.get("metrics").text


def test_the_server_refuses_with_the_cause_and_one_bad_request_fails_no_other(server):
    for response, status, words in (
        (server.get("search", params={"query": "tent", "were": "x"}), 400, "`were`"),
        (server.get("search", params={"query": "x" * 1001}), 400, "at most 1000"),
        (server.get("recommend", params={"k": 1001}), 400, "`k`"),
        (server.get("search", params={"query": "tent", "model": "dhe"}), 400, "no input `query`"),
        (server.get("item", params={"item_id": "unknown"}), 404, "no item"),
        (server.get("prefix", params={"prefix": "<a_1"}), 400, "whole tokens"),
        (server.post("search", content=b" " * (MAX_BYTES + 1)), 413, "at most"),
        (server.post("search", content=iter([b"{}"])), 411, "Content-Length"),
        (server.get("recommend", headers={"Host": "shop.example"}), 403, "SIDFLOW_SERVE_TOKEN"),
    ):
        assert response.status_code == status and words in response.json()["error"]
    with ThreadPoolExecutor(8) as pool:
        conditions = ["in_stock", "no_such_column"] * 20
        responses = pool.map(lambda where: server.get("recommend", params={"where": where}), conditions)
        assert [response.status_code for response in responses] == [200, 400] * 20


def test_the_page_asks_pages_and_browses_and_shows_a_title_as_text(shop, server, page):
    page.goto(str(server.base_url))
    page.get_by_label("Query").fill("P000005")
    page.keyboard.press("Enter")
    results = page.locator("#results li")
    expect(results.first).to_contain_text(MARKUP)
    page.get_by_role("button", name="More").click()
    expect(results).to_have_count(20)
    page.get_by_label("Filter").fill("price < 3")
    results.first.get_by_role("button", name="similar").click()
    expect(results).to_have_count(3)
    page.get_by_label("Filter").fill("prize < 3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("columns are")
    token = shop.sids()["P000005"].partition(">")[0] + ">"
    page.locator("#tree summary").filter(has_text=token).click()
    expect(page.locator("#tree")).to_contain_text(MARKUP)
    assert page.title() == "sidflow" and not page.locator("img").count()


def test_the_server_follows_a_release_a_rollback_and_an_erasure_and_drops_no_request(shop, server, cli):
    stop, first = threading.Event(), shop.manifest().release.number

    def offers():
        answer = server.get("search", params={"query": "P000010", "where": "in_stock"}).json()
        return answer["release"], answer["items"][0]["item_id"] == "P000010"

    def keep_asking():
        seen = set()
        while not stop.wait(0.05):
            seen.add(offers())
        return seen

    def as_for_a_guest():
        return server.get("recommend", params={"user_id": USER}).json() == server.get("recommend").json()

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            second = sold_out(shop, "P000010").number
            wait_until(lambda: offers() == (second, False))
            cli("rollback", "--home", shop.home)
            wait_until(lambda: offers() == (first, True))
            assert not as_for_a_guest()
            cli("forget", USER, "--home", shop.home)
            wait_until(as_for_a_guest)
        finally:
            stop.set()
    assert set().union(*(client.result() for client in clients)) == {(first, True), (second, False)}


def test_a_server_with_a_token_waits_for_the_first_release_and_only_such_a_one_may_be_reached(site, cli):
    assert "SIDFLOW_SERVE_TOKEN" in cli("serve", "--home", site.home, "--host", "0.0.0.0", status=2)["error"]
    with served(site, SIDFLOW_SERVE_TOKEN=TOKEN) as client:
        assert client.get("health").status_code == 503
        site.run_vectors(range(50))
        wait_until(lambda: client.get("health").json() == {"status": "ok", "release": 1})
        for path in "prefix", "metrics":
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert client.get("prefix").json()["count"] == 50
        assert "Train one with" in client.get("recommend").json()["error"]
