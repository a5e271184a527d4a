import numpy as np
import pytest

from sidflow.lib.index import exact
from sidflow.lib.models.common.paging import paged
from sidflow.lib.models.common.requests import Ranked


@pytest.mark.parametrize("seed", range(5))
def test_pages_add_up_to_one_order_though_the_ranker_changes_its_mind_with_the_depth(seed):
    rng = np.random.default_rng(seed)
    sizes, k = np.array([0, 3, 4, 16, 17, 70]), int(rng.integers(1, 9))

    def rank(rows, depth):
        ranked = Ranked.nothing(len(rows), min(depth, 70))
        for place, row in enumerate(rows):
            items = np.random.default_rng([seed, row, depth]).permutation(sizes[row])[:depth]
            ranked.items[place, : len(items)], ranked.scores[place, : len(items)] = items, -np.arange(len(items))
        return ranked

    whole = paged(rank, np.zeros(len(sizes), int), 100, 4)
    for items, scores, size in zip(*whole, sizes, strict=True):
        assert sorted(items[:size]) == list(range(size)) and (items[size:] == -1).all()
        assert (np.diff(scores[:size]) <= 0).all()
    for _ in range(30):
        offsets = rng.integers(80, size=len(sizes))
        expected = np.take_along_axis(whole.items, offsets[:, None] + np.arange(k), 1)
        assert (paged(rank, offsets, k, 4).items == expected).all()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_the_nearest_allowed_items_are_those_of_a_full_sort(share, rng, monkeypatch):
    monkeypatch.setattr(exact, "ITEMS_AT_ONCE", 32)
    monkeypatch.setattr(exact, "QUERIES_AT_ONCE", 2)
    queries, items = (rng.standard_normal((count, 8), np.float32) for count in (3, 300))
    allowed = rng.random(300) < share
    order = np.argsort(-np.where(allowed, queries @ items.T, -np.inf))[:, : min(10, allowed.sum())]
    among = None if share == 1 else np.flatnonzero(allowed)
    assert exact.nearest(queries, items, 10, among)[1].tolist() == order.tolist()
