"""The recommenders in a catalog that is large enough to have an index, scaled down."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow.lib import lazy_rows
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.models import SPECS
from sidflow.lib.models.blend.fit import fit_combiners
from sidflow.lib.models.stored import Description, Stored, save
from sidflow.lib.training.loop import seeded

ITEMS, CHOSEN = 900, 600  # the others have no events
FORMS = [("dhe", {}), ("dhe", {"side_features": False}), ("ciess", {}), ("automlp", {}), ("automlp", {"own_rows": 50})]


@pytest.fixture(scope="module", params=FORMS, ids=str)
def stored(request, tmp_path_factory):
    (name, own), catalog, folder = request.param, catalog_of(range(ITEMS)), tmp_path_factory.mktemp("model")
    method, rng = SPECS[name].method(QUICK[name] | own), seeded(0)
    log = method.usable(log_of(topical_histories(rng, 600, CHOSEN), catalog))
    plan = method.default_plan(catalog, log)
    model = method.build(catalog, log.training(), plan)
    model.fit(rng)
    model.build_index(0.99, rng)
    combiners = fit_combiners(log, catalog.texts, model.opinion, SPECS[name].questions(), rng)
    description = Description(name=name, settings=QUICK[name] | own, columns=catalog.columns, profile_columns=[])
    save(folder, description, plan, model, combiners, log.training())
    return Stored(folder)


def later_catalog():
    """Twelve items have gone, twelve have come, and one has another title."""
    catalog = catalog_of(range(ITEMS + 11, 11, -1))
    titles = catalog.table["title"].to_pylist()
    titles[-1] = "helmet helmet"
    return replace(catalog, table=catalog.table.set_column(1, "title", pa.array(titles)))


def with_a_stranger(requests):
    is_known = np.arange(len(requests)) > 0
    return replace(requests, users=np.where(is_known, requests.users, -1), histories=requests.histories.only(is_known))


@pytest.mark.parametrize("share", [1, 0.5, 0.02])
@pytest.mark.parametrize("k", [10, 999])
def test_the_index_gives_the_scores_of_the_scan_on_a_later_catalog(stored, share, k, rng):
    catalog = later_catalog()
    indexed, scanned = stored.published(catalog).network, stored.on(catalog)
    assert indexed.index and not scanned.index and len(indexed.index.vectors.directions.added) == 13
    allowed = None if share == 1 else Allowed(rng.random(ITEMS) < share)
    requests = replace(with_a_stranger(indexed.log.requests_of(np.arange(60))), allowed=allowed)
    found, best = (model.rank(requests, k) for model in (indexed, scanned))
    assert (found.items[0] == best.items[0]).all() or np.array_equal(found.scores[0], best.scores[0])
    spread = np.ptp(best.scores[1:][best.scores[1:] > -1000])
    assert np.isclose(found.scores, best.scores, rtol=0.02, atol=0.01 * spread).mean() > 0.97
    assert ((found.items >= 0).sum(1) == (best.items >= 0).sum(1)).all()


def test_the_blend_answers_without_scoring_every_item(stored, monkeypatch):
    model = stored.published(catalog_of(range(ITEMS)))
    monkeypatch.setattr(type(model.network), "scores", None)
    found = model.rank(with_a_stranger(model.log.requests_of(np.arange(300))), 10).items
    assert (found >= 0).all() and (found % 6 == np.arange(300)[:, None] % 6).mean() > 0.8


def test_only_the_most_frequent_items_get_rows_and_a_warm_start_keeps_their_values():
    catalog, method = catalog_of(range(120)), SPECS["retriever"].method(QUICK["retriever"] | {"own_rows": 6})
    histories = topical_histories(seeded(0))
    model = method.build(catalog, log_of([*histories, *[range(6)] * 60], catalog), {})
    model.mark_learned()
    later = method.build(catalog, log_of([*histories, *[range(5)] * 60, *[[99]] * 200], catalog), {})
    later.load_state_dict(model.state_dict())
    later.mark_learned()
    assert (later.ids.places >= 0).nonzero().flatten().tolist() == [0, 1, 2, 3, 4, 99]
    assert (later.ids.weight[:5] == model.ids.weight[:5]).all() and not later.ids(later.tensor(np.array([5]))).any()


def test_lazy_rows_past_their_room_are_worked_out_again(monkeypatch, rng):
    monkeypatch.setattr(lazy_rows, "KEPT_BYTES", 4 * 3 * 10)
    monkeypatch.setattr(lazy_rows, "ROWS_AT_ONCE", 4)
    matrix, asked = rng.random((50, 3), np.float32), []
    lazy = lazy_rows.LazyRows(50, 3, lambda rows: asked.extend(rows) or matrix[rows])
    for rows in rng.integers(50, size=(20, 15)):
        assert (lazy[rows] == matrix[rows]).all()
    asked.clear()
    assert (lazy[np.arange(50)] == matrix).all() and len(asked) == 40
