"""The index against the exact scan, before and after the catalog changes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from sidflow.lib import mapped
from sidflow.lib.arrays import unit_rows
from sidflow.lib.counts import texts as texts_module
from sidflow.lib.counts.texts import Texts
from sidflow.lib.encoder.documents import Documents
from sidflow.lib.encoder.dssm import sketch
from sidflow.lib.idmap import positions
from sidflow.lib.index import items as files
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.building import Searches, write_base, write_changes, write_no_changes
from sidflow.lib.index.items import ItemIndex
from sidflow.lib.index.ivf import Ivf, cluster
from sidflow.lib.index.search import VectorSearch, recall, tune
from sidflow.lib.index.vectors import SideBySide, Vectors, compact
from sidflow.lib.mapped import mapped_tensors
from sidflow.lib.ragged import Ragged
from sidflow.lib.shop import generate_shop
from sidflow.lib.text import normalize_queries

COUNT, WIDTH = 6000, 62  # not a whole number of codes


def embedded(table):
    return table, sketch(Documents.of_items(table, ["title"]), WIDTH)


@pytest.fixture(scope="module")
def shop():
    return generate_shop(COUNT + 100, 10, 600)


@pytest.fixture(scope="module")
def queries(shop):
    asked = normalize_queries(shop.events["query"].combine_chunks())
    return Searches(asked, sketch(Documents.of_queries(asked), WIDTH))


@pytest.fixture(scope="module")
def base(shop, queries, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("index"), shop.items.select(["item_id", "title"])
    blocks = embedded(table[:2500]), embedded(table[2500:COUNT])
    assert write_base(folder, blocks, queries, 0.98, np.random.default_rng(0)).queries.recall > 0.96
    write_no_changes(folder, table.schema, WIDTH)
    return folder


@pytest.fixture(scope="module")
def later(shop, base, tmp_path_factory):
    """The first 100 items are retired, 100 are new, and one has another title."""
    table, folder = shop.items.select(["item_id", "title"])[100:], tmp_path_factory.mktemp("changes")
    table = table.set_column(1, "title", pa.array(["Zyxx quokka KX-4410B", *table["title"][1:].to_pylist()]))
    stamps = mapped_tensors(base / files.ENTRIES)["stamps"]
    assert not write_changes(folder, stamps, [embedded(table)], 100)
    assert write_changes(folder, stamps, [embedded(table)], 101)
    index = ItemIndex.load(base, folder)
    assert sorted(index.texts.items["item_id"].to_pylist()) == table["item_id"].to_pylist()
    return index, table.take(positions(index.texts.items["item_id"], table["item_id"]))


def test_a_byte_a_dimension_keeps_a_vectors_direction_and_products_are_those_of_the_rows(rng):
    floats = rng.normal(size=(50, 70)).astype(np.float32) * rng.random((50, 1), np.float32)
    floats[7] = 0
    vectors = SideBySide(Vectors.of(*compact(floats)), Vectors.of(floats).times(2))
    np.testing.assert_allclose(vectors[:], np.hstack([unit_rows(floats), 2 * floats]), atol=0.003)
    asked, rows, items = rng.normal(size=(3, 140)), rng.integers(3, size=200), rng.integers(-1, 50, size=200)
    expected = np.where(items < 0, -np.inf, (asked @ vectors[:].T)[rows, items])
    np.testing.assert_allclose(vectors.products(asked, rows, items), expected, atol=1e-4)


@pytest.mark.parametrize("share", [1, 0.5, 0.1, 0.01, 0.001])
@pytest.mark.parametrize("is_clustered", [False, True])
def test_it_finds_what_the_scan_finds_under_any_filter(later, queries, share, is_clustered, rng):
    index = later[0]
    draws = np.arange(COUNT) / COUNT if is_clustered else rng.permutation(COUNT) / COUNT
    allowed = None if share == 1 else Allowed(draws < share)
    queries, hints = queries.vectors, index.texts.hints(queries.queries, allowed)
    found, best = (each.nearest(queries, 10, allowed, hints) for each in (index.by_query, VectorSearch(index.vectors)))
    assert all(len(set(row)) == len(row) for row in found.items.tolist())
    assert found.items.shape == best.items.shape and (draws[found.items] < share).all() and (found.items >= 0).all()
    assert recall(found.scores, best.scores) > 0.96
    assert index.by_query.nearest(queries[:1], 10, allowed, hints[:1]).scores == pytest.approx(
        found.scores[:1], abs=1e-5
    )


def test_a_large_file_is_mapped_and_has_the_same_tensors(base, monkeypatch):
    copied = mapped_tensors(base / files.TEXTS)
    monkeypatch.setattr(mapped, "LEAST_MAPPED_BYTES", 0)
    for name, values in mapped_tensors(base / files.TEXTS).items():
        assert not values.flags.owndata
        np.testing.assert_array_equal(values, copied.pop(name), strict=True)
    assert not copied


def test_a_higher_target_takes_more_effort_and_gives_more(rng):
    vectors = Vectors.of(rng.normal(size=(3000, 32)).astype(np.float32))
    ivf, asked = Ivf.of(vectors, cluster(vectors, rng), rng), rng.normal(size=(500, 32)).astype(np.float32)
    low, high = (tune(vectors, ivf, asked, target) for target in (0.6, 0.97))
    assert low.effort.scanned < high.effort.scanned and 0.55 < low.recall < 0.9 and high.recall > 0.95


def test_new_and_changed_items_are_found_by_vector_word_and_name_and_retired_ones_never(later, shop):
    index, table = later
    np.testing.assert_allclose(index.vectors[:], embedded(table)[1], atol=0.005)
    newest = np.arange(COUNT - 101, COUNT)
    assert (index.by_item.nearest(index.vectors[newest], 1).scores > 0.9999).all()
    changed = pc.index(table["item_id"], "P000100").as_py()
    asked = normalize_queries(pa.array(["kx4410b", "P000100", "P000099", shop.items["title"][100].as_py()]))
    named = index.texts.names.scores(asked)
    assert named.edges.tolist() == [0, 1, 2, 2, 2] and named.items.tolist() == [changed] * 2
    assert index.texts.words.scores(pa.array(["quoka"]))[0].best("tf-idf", 1, Ragged.empty(1)).tolist() == [[changed]]


def test_words_score_as_in_an_index_built_afresh_and_few_postings_find_the_best(later, shop):
    (index, table), asked = later, normalize_queries(shop.events["query"].combine_chunks()[:100])
    rows, items = np.divmod(np.arange(len(asked) * COUNT), COUNT)
    own, afresh = (texts.words.scores(asked)[0] for texts in (index.texts, Texts(table)))
    exact = afresh.at(rows, items)
    for name, values in own.at(rows, items).items():
        assert np.abs(values - exact[name]).mean() < 0.03 * exact[name].mean(), name
    scores, proposed = exact["tf-idf"].reshape(-1, COUNT), own.best("tf-idf", 20, Ragged.empty(len(asked)))
    assert recall(np.sort(np.take_along_axis(scores, proposed, 1))[:, -10:], -np.sort(-scores)[:, :10]) > 0.95
    assert own.holders.lengths.max() <= texts_module.PROPOSED_BY_WORDS + 101
