"""The shortcuts that large inputs take, against the plain way."""

import numpy as np
import pytest
import torch

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow.lib.arrays import numbered, order_by
from sidflow.lib.models import SPECS
from sidflow.lib.models.ciess import method as ciess_method
from sidflow.lib.models.ciess.model import Ciess
from sidflow.lib.models.common.heads import ScannedHead, top
from sidflow.lib.models.common.layers import products
from sidflow.lib.models.common.requests import NEVER
from sidflow.lib.models.factors.model import Factors
from sidflow.lib.training.loop import seeded


@pytest.mark.parametrize("count", [50, 5120, 5183, 40_001])
def test_top_finds_what_topk_finds(count, rng):
    scores = torch.tensor(rng.standard_normal((5, count)))
    scores[1, -3:], scores[2, 3:], scores[3], scores[4, 10:40] = 9, NEVER, 0, scores[4, 10:40] + 9
    values, places = top(scores, 10)
    assert (values == scores.topk(10)[0]).all() and (scores.gather(1, places) == values).all()
    assert all(len(set(row)) == 10 for row in places.tolist())


@pytest.mark.parametrize("rows", [1, 33])
def test_a_large_catalog_gets_the_same_products(rows, rng):
    states, vectors = (torch.tensor(rng.standard_normal((count, 24), np.float32)) for count in (rows, 60_000))
    torch.testing.assert_close(products(states, vectors), states @ vectors.T)


@pytest.mark.parametrize("spread", [0, 1, 4])
def test_a_sampled_softmax_has_nearly_the_whole_one_s_total(spread, rng):
    logits = torch.tensor(spread * rng.standard_normal((8, 400_000), np.float32))
    np.testing.assert_allclose(ScannedHead(logits).log_totals, logits.logsumexp(1), atol=0.1)


@pytest.mark.parametrize("high", [1, 50, 1 << 40, 1 << 62])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_the_packed_sort_is_a_stable_one(high, count, rng):
    values = rng.integers(high, size=count)
    for each in values, values / high - 0.5:
        assert (order_by(each) == np.argsort(each, kind="stable")).all()
    assert all(map(np.array_equal, numbered(values), np.unique(values, return_inverse=True), strict=True))


def test_leaving_out_the_columns_that_no_row_has_changes_no_score(rng):
    catalog, config = catalog_of(range(120)), SPECS["ciess"].method(QUICK["ciess"]).config
    log = log_of(topical_histories(rng), catalog)
    model = Ciess(catalog, log, config, rng.integers(1, 7, 360)).eval()
    users, items = model._spread(Factors._own_vectors(model))
    assert (users.shape[1], model.all_vectors()[0].shape[1]) == (16, 6)
    torch.testing.assert_close(torch.matmul(model.all_vectors()[0], model.all_vectors()[1].T), users @ items.T)


def test_a_search_on_a_sample_gives_every_row_a_size_within_the_budget(monkeypatch, rng):
    monkeypatch.setattr(ciess_method, "LONG_LOG", 1600)
    catalog, method = catalog_of(range(150)), SPECS["ciess"].method(QUICK["ciess"])
    log = method.usable(log_of(topical_histories(rng), catalog))
    plan, sections = method.search(catalog, log, seeded(0))
    assert 20 < len(plan["user_keys"]) < 100 and "of the 1,680 pairs" in sections[0].text
    counts = dict(zip(catalog.keys.view(np.int64), np.bincount(log.training().items, minlength=150), strict=True))
    assert plan["item_counts"].tolist() == [counts[key] for key in plan["item_keys"]]
    model = method.build(catalog, log, plan)
    assert model.stored_bytes() == round((240 + 150) * (0.15 * 4 * 16 + 1))


def test_a_sample_of_a_sparse_log_is_cut_to_its_rows(monkeypatch, rng):
    monkeypatch.setattr(ciess_method, "LONG_LOG", 1600)
    monkeypatch.setattr(ciess_method, "MOST_ROWS", 100)
    catalog = catalog_of(range(150))
    _, log, rows = ciess_method._sample(catalog, log_of(topical_histories(rng), catalog), rng)
    assert 50 < len(rows) == len(log.keys) + log.items.max() + 1 <= 100
