"""A catalog that is large enough to have an index, scaled down, from day to day."""

import numpy as np
import pandas as pd
import pytest

from planted import SETTINGS
from sidflow.storage import store
from sidflow.tasks.models.parts import stored_model

pytestmark = pytest.mark.usefixtures("spark")
USER = "U000001"
ASKING = [
    ("encoder", {"query": "kettle"}, {}),
    ("encoder", {"query": "kettle"}, {"counts": False}),
    ("retriever", {"query": "kettle", "user_id": USER}, {}),
    *(("retriever", {"user_id": USER}, {"mode": mode, "counts": False}) for mode in ("hybrid", "generative", "dense")),
    *((name, {"item_id": "P000399"}, {}) for name in ("encoder", "retriever")),
]


def publish(site, items, *settings):
    site.items = items
    items.assign(price=np.arange(len(items))).to_csv(site.folder / "items.csv")
    return site.run_flow("sids", "refit=never", *settings).release


@pytest.fixture(scope="module")
def shop(new_site, shop_files, spark):
    """The retriever was trained before three items went, three came, and one got another title."""
    site, items = new_site(), pd.read_csv(shop_files["items"], index_col="item_id")
    items.to_csv(site.folder / "items.csv")
    inputs = shop_files | {"items": site.folder / "items.csv"}
    site.first = site.run_flow(
        "retriever", *SETTINGS, "index.min_items=256", "storage.keep_releases=2", **inputs
    ).release
    items.loc["P000010", "title"] = "Quokka kettle KX-4410B"
    site.second = publish(site, pd.concat([items[3:], items[:3].rename(index="new {}".format)]))
    return site


def test_a_days_changes_keep_the_index_and_write_only_their_own_vectors(shop):
    first, second = shop.first, shop.second
    assert min(first.index.recalls.values()) > 0.95 and first.models["retriever"].metrics["index_recall_dense"] > 0.95
    assert second.index.base == first.index.base and second.lenders == [first.vectors]
    rows = shop.home / second.vectors / "rows"
    assert sum(piece.rows for file in store.table_files(str(rows)) for piece in store.file_pieces(file)) == 4
    assert sorted(store.read_table(str(rows))["item_id"].to_pylist()) == sorted(shop.items.index)
    assert second.drift["changed_share"] == 4 / len(shop.items)
    for name in "encoder", "retriever":
        found = shop.model(name).predict({"query": ["kx4410b", "new P000001"]})["item_ids"]
        assert [own[0] for own in found] == ["P000010", "new P000001"]
        assert shop.model(name).predict({"item_id": ["new P000001"]})["item_ids"][0]


@pytest.mark.parametrize(("name", "row", "params"), ASKING, ids=str)
def test_pages_reach_every_current_item_that_passes_and_no_other(shop, name, row, params):
    model, ids = shop.model(name), shop.items.index
    for where, passing in ("", ids), ("price >= 200", ids[200:]), ("price < 4", ids[:4]):
        pages = [row | {"where": where, "offset": offset} for offset in range(0, len(ids), 40)]
        found = model.predict(pages, params | {"k": 40, "exclude_seen": False})["item_ids"].sum()
        assert sorted(found) == sorted(set(passing) - {row.get("item_id")})


@pytest.mark.parametrize("name", ["encoder", "retriever"])
def test_a_batch_that_is_shared_among_threads_gets_each_rows_own_answer(shop, name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model, asked = shop.model(name), pd.DataFrame({"query": [*shop.items["title"].str[-14:]] * 2})
    together = model.predict(asked)["scores"]
    for row in range(0, len(asked), 97):
        assert model.predict(asked[row : row + 1])["scores"][row] == pytest.approx(together[row], abs=1e-3)


def test_the_retrievers_indexes_give_the_answers_of_its_scan(shop):
    def both_ways(run):
        with stored_model(run, shop.second, "retriever") as (_, model):
            requests = model.log.requests_of(np.arange(50))
            indexed = model.rank(requests, 10, counts=False, mode="dense")
            assert model.network.index
            model.network.eval()  # which drops it
            return indexed, model.rank(requests, 10, counts=False, mode="dense")

    indexed, scanned = shop.run(flow=both_ways)
    np.testing.assert_allclose(np.diff(indexed.scores), np.diff(scanned.scores), atol=0.03)
    np.testing.assert_allclose(indexed.scores, scanned.scores, atol=0.1)  # the softmax's total is an estimate


def test_the_tokenizer_gives_an_items_vector_to_eight_bits(shop):
    stored = store.read_table(str(shop.home / shop.second.vectors / "rows")).to_pandas()
    found = shop.model("tokenizer").predict(stored[["item_id"]])
    np.testing.assert_allclose(found["embedding"].tolist(), stored["embedding"].tolist(), atol=0.002)


def test_pruning_keeps_what_is_borrowed_and_many_changes_build_the_index_again(shop):
    for count in 1, 2, 3:
        release = publish(shop, shop.items[:-1].rename(index={f"P00002{count}": f"later {count}"}))
    assert release.index.base == shop.first.index.base and not (shop.home / "releases/1.json").exists()
    repriced = publish(shop, shop.items[::-1])
    assert (repriced.index, repriced.ids.folder) == (release.index, release.ids.folder)
    items = shop.items.copy()
    items.iloc[:30, 0] += " deluxe"
    release = publish(shop, items)
    assert release.index.base != shop.first.index.base and release.ids.items == len(items)
    assert [any("index was built" in note for note in each.notes) for each in (repriced, release)] == [False, True]
    assert "deluxe" in items.loc[shop.model("encoder").predict({"query": ["deluxe"]})["item_ids"][0][0], "title"]


def test_a_user_is_forgotten_and_the_index_can_be_given_up(shop, cli):
    assert publish(shop, shop.items[1:]).lenders
    cli("forget", USER, "--home", shop.home)
    forgotten, stranger = shop.model("retriever").predict({"user_id": [USER, "nobody"]})["item_ids"]
    assert forgotten == stranger
    release = publish(shop, shop.items[::-1], "index.min_items=1000")
    assert not release.index and not release.lenders
    for name in "encoder", "retriever":
        assert shop.model(name).predict({"query": ["kx4410b"]})["item_ids"][0][0] == "P000010"


def test_your_own_vectors_are_indexed_and_keep_their_lengths(site, rng):
    vectors = (rng.normal(size=(300, 10)) * 10 * rng.random((300, 1))).astype(np.float32)
    table = pd.DataFrame({"item_id": [f"i{n}" for n in range(300)], "embedding": list(vectors)})
    for count in 295, 300:
        table[:count].to_parquet(site.folder / "vectors.parquet")
        release = site.run_flow("sids", "index.min_items=256", vectors=site.folder / "vectors.parquet").release
    assert release.index.base != release.index.changes
    found = np.array(site.model("tokenizer").predict(table[["item_id"]])["embedding"].tolist())
    assert (np.linalg.norm(found - vectors, axis=1) < 0.01 * np.linalg.norm(vectors, axis=1)).all()
