"""Each count, against its plain definition."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from planted import timed_log
from sidflow.lib.counts.clicks import Clicks
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.habits import habits
from sidflow.lib.counts.neighbours import Neighbours
from sidflow.lib.counts.rewind import rewound
from sidflow.lib.counts.texts import Texts, searched_columns
from sidflow.lib.counts.trends import Trends
from sidflow.lib.text import normalize, normalize_queries

ITEMS = 12
IDS = pa.array([f"i{n}" for n in range(ITEMS)])


@pytest.fixture(params=range(3))
def log(request):
    rng = np.random.default_rng(request.param)
    rows = [(rng.integers(8), rng.integers(ITEMS), 60 * rng.random(), f"query {rng.integers(4)}") for _ in range(150)]
    return timed_log(rows, IDS)


def matrix(scores, name, items=ITEMS, count=None):
    count = count or len(scores.edges) - 1
    rows, columns = np.divmod(np.arange(count * items), items)
    return scores.at(rows, columns)[name].reshape(count, items)


def texts_of(**columns):
    table = pa.table({"item_id": [f"sku-{n}" for n in range(len(columns["title"]))]} | columns)
    names = searched_columns(table.column_names, ["title"])
    return Texts(pa.table({new: table[old] for new, old in names.items()}))


def asked(*queries):
    return normalize_queries(pa.array(queries))


def test_an_event_counts_half_after_each_half_life(log):
    own = np.zeros((8, ITEMS))
    np.add.at(own, (log.users, log.items), 0.5 ** ((log.end - log.times) / 7))
    scores = habits(log.requests_of(np.arange(8)), log.end)[0]
    np.testing.assert_allclose(matrix(scores, "own 7"), own, rtol=1e-4)
    trending = Trends.of(log, ITEMS).at(np.arange(ITEMS))["trending 7"]
    np.testing.assert_allclose(trending, own.sum(0) / own.sum(0).max(), rtol=1e-4)


def test_a_pause_of_half_an_hour_ends_a_visit():
    minutes = [0, 5, 10, 600, 601, 3000]
    log = timed_log(
        [(0, item, minute / 1440, None) for item, minute in zip([0, 0, 1, 0, 2, 3], minutes, strict=True)], IDS
    )
    scores, whole = habits(log.requests_of(np.array([0])), log.end)
    assert log.visit_starts.tolist() == [0, 0, 0, 3, 3, 5] and whole["visits"].tolist() == [3]
    assert matrix(scores, "share of visits")[0, :4] == pytest.approx([2 / 3, 1 / 3, 1 / 3, 1 / 3])
    assert matrix(scores, "visits since")[0, :4].tolist() == [1, 2, 1, 0]


def test_what_follows_an_item_is_counted_in_other_users_histories_only(log):
    found = matrix(Neighbours(log, ITEMS, log.end).near(log.requests_of(np.arange(8))), "follows at once")
    for user in range(8):
        last = log.histories[user][-1]
        is_pair = (log.items[:-1] == last) & (log.users[:-1] == log.users[1:]) & (log.users[1:] != user)
        expected = np.bincount(log.items[1:][is_pair], minlength=ITEMS)
        np.testing.assert_allclose(found[user] * ((log.items == last).sum() + 3), expected, atol=1e-4)


def test_clicks_go_by_query_whatever_its_spaces(log):
    found = matrix(Clicks.of(log, ITEMS).scores(asked("query1", "Query 2", "unheard of"))[0], "clicks inf")
    counts = Counter(zip(log.texts.take(log.queries).to_pylist(), log.items, strict=True))
    assert found.tolist() == [[counts[query, item] for item in range(ITEMS)] for query in ("query 1", "query 2", "")]


def test_ascii_is_normalised_as_it_is_beside_other_scripts(rng):
    texts = ["".join(map(chr, rng.integers(128, size=rng.integers(12)))) for _ in range(300)] + [None]
    assert normalize(pa.array(texts)[7:]).to_pylist() == normalize(pa.array([*texts, "é"])).to_pylist()[7:-1]


def test_bm25_is_the_textbooks(rng):
    vocabulary = ["tent", "lamp", "steel", "kettle", "red", "wool", "scarf"]
    titles = [list(rng.choice(vocabulary, rng.integers(1, 7))) for _ in range(30)]
    scores = texts_of(title=[" ".join(title) for title in titles]).words.scores(asked("red kettle"))[0]
    expected, mean = np.zeros(30), np.mean(list(map(len, titles)))
    for word in "red", "kettle":
        times = np.array([title.count(word) for title in titles])
        idf = np.log(1 + (30 - (times > 0).sum() + 0.5) / ((times > 0).sum() + 0.5))
        expected += idf * times * 2.2 / (times + 1.2 * (0.25 + 0.75 * np.array(list(map(len, titles))) / mean))
    np.testing.assert_allclose(matrix(scores, "bm25 1.2 0.75", 30, 1)[0], expected, rtol=1e-4)


def test_a_query_names_an_item_by_its_id_title_or_code_but_not_by_a_code_that_many_share():
    titles = ["Kettle KX-4410B", "Tent", *(f"Monitor 1080p size {'x' * n}" for n in range(1, 12))]
    texts = texts_of(title=titles, ean=["4006381333931", *[None] * 12])
    queries = asked("SKU-1", "kx4410b", "KX 4410 B", "4006381333931", " tent!", "1080p", "kettle")
    named = matrix(texts.names.scores(queries), "named", 13)
    assert [np.flatnonzero(row).tolist() for row in named] == [[1], [0], [0], [0], [1], [], []]


def test_trends_at_earlier_moments_are_those_of_the_log_as_it_was_then(log):
    moments = np.sort(log.times)[[0, 20, 21, 90, -1]]
    for moment, trends in zip(moments, Trends.at_moments(log, ITEMS, moments), strict=True):
        np.testing.assert_allclose(
            trends.values(), Trends.of(log.where(log.times <= moment), ITEMS).values(), atol=1e-6
        )


def test_a_request_from_the_past_gets_the_trends_of_its_day_and_a_later_one_the_counts_as_they_are():
    log = timed_log([(10 * day + n, day, day + n / 20, None) for day in range(ITEMS) for n in range(10)], IDS)
    requests = replace(log.requests_of(np.zeros(4, int)), moments=log.end + np.array([-8.2, -3.2, 2, np.nan]))
    counts, hits = Counts.of(log, Texts.of(IDS)), {}
    for rows, then in rewound(counts, log, requests):
        hits |= dict.fromkeys(rows.tolist(), then.trends.at(np.arange(ITEMS))["trending 1"].argmax())
        assert (then is counts) == (rows.tolist() == [2, 3])
    assert hits == {0: 3, 1: 8, 2: 11, 3: 11}
