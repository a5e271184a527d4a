"""What the retriever and every recommender promise. They train on a CUDA device where there is one."""

from types import SimpleNamespace

import numpy as np
import pytest

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import recall
from sidflow.lib.models import SPECS
from sidflow.lib.models import stored as methods
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.blend.fit import fit_combiners
from sidflow.lib.training.loop import seeded


def trained(name, catalog, log):
    method, rng = SPECS[name].method(QUICK[name]), seeded(0)
    log = method.usable(log)
    plan = method.search(catalog, log, rng).plan
    model = method.build(catalog, log.training(), plan).to(training_device())
    model.fit(rng)
    return method, plan, model


@pytest.fixture(scope="module", params=list(SPECS))
def made(request, tmp_path_factory):
    name, catalog, folder = request.param, catalog_of(range(120)), tmp_path_factory.mktemp("model")
    log = log_of(topical_histories(np.random.default_rng(0)), catalog)
    method, plan, model = trained(name, catalog, log)
    description = methods.Description(name=name, settings=QUICK[name], columns=catalog.columns, profile_columns=[])
    combiners = fit_combiners(log, catalog.texts, model.opinion, SPECS[name].questions(), seeded(0))
    methods.save(folder, description, plan, model, combiners, log.training())
    requests = model.log.requests_of(np.arange(40))
    return SimpleNamespace(
        name=name,
        catalog=catalog,
        log=log,
        method=method,
        plan=plan,
        model=model,
        stored=methods.Stored(folder),
        requests=requests,
    )


def test_it_learns_what_popularity_cannot(made):
    cases = Cases.held_out(made.log)
    assert (
        recall(cases.ranks(made.model), 10).mean()
        > 0.55
        > 3 * recall(cases.ranks(Popularity(made.catalog, made.model.log)), 10).mean()
    )


def test_saving_and_loading_changes_nothing(made):
    before, after = made.model.rank(made.requests, 10), made.stored.on(made.catalog).rank(made.requests, 10)
    assert (before.items == after.items).all()
    np.testing.assert_allclose(before.scores, after.scores, atol=1e-4)


def test_the_same_seed_gives_the_same_model(made):
    assert (
        trained(made.name, made.catalog, made.log)[2].rank(made.requests, 10).items
        == made.model.rank(made.requests, 10).items
    ).all()


def test_a_row_does_not_depend_on_the_rows_beside_it(made):
    requests = made.log.requests(np.arange(30))
    alone = [made.model.rank(requests.take(np.array([row])), 5).scores[0] for row in range(len(requests))]
    np.testing.assert_allclose(alone, made.model.rank(requests, 5).scores, atol=1e-3)


def test_seen_items_and_candidates_bound_the_answer(made):
    requests = made.requests.take(np.arange(3))
    everything = made.model.rank(requests, 999).items
    assert [set(row) - {-1} for row in everything] == [
        set(range(120)) - set(requests.histories[row]) for row in range(3)
    ]
    found = made.model.rank(requests, 4, False, [requests.histories[0][:2], np.empty(0, int), None]).items
    assert (set(found[0]), set(found[1]), (found[2] >= 0).all()) == ({*requests.histories[0][:2], -1}, {-1}, True)


def test_on_a_later_catalog_it_knows_the_same_items_and_offers_no_retired_one(made):
    later = catalog_of(list(range(130, 11, -1)))
    model = made.stored.on(later)
    found = later.table["item_id"].to_numpy()[model.rank(model.log.requests_of(np.arange(40)), 3).items]
    topics = np.vectorize(lambda item: int(item[1:]) % 6)(found)
    assert (topics == np.arange(40)[:, None] % 6).mean() > 0.85


def test_a_warm_start_learns_new_users_and_items(made):
    later, rng = catalog_of(range(132)), seeded(1)
    log = log_of(topical_histories(rng, 300, 132), later)
    model = made.method.caught_up(made.stored.on(later, log.training()).state_dict(), later, log, made.plan, rng)[0]
    found = model.rank(log.requests_of(np.arange(240, 300)), 10).items
    assert (found % 6 == np.arange(240, 300)[:, None] % 6).mean() > 0.7
    assert (found >= 120).any()


def test_many_daily_refreshes_do_not_wear_a_model_out(made):
    log, cases = made.method.usable(made.log.training()), Cases.held_out(made.log)
    model, rng = made.stored.on(made.catalog, log).to(training_device()), seeded(2)
    for day in range(8):
        model.refresh(log.users % 50 == day, rng)
    assert recall(cases.ranks(model), 10).mean() > 0.9 * recall(cases.ranks(made.model), 10).mean()


def test_the_blend_keeps_what_the_network_learned_and_the_bounds_of_an_answer(made):
    model, cases = made.stored.published(made.catalog), Cases.held_out(made.log)
    requests = model.log.requests_of(np.arange(240))
    ranked = model.rank(requests, 10)
    assert (ranked.items == made.log.items[made.log.held_out, None]).any(1).mean() > 0.9 * recall(
        cases.ranks(made.model), 10
    ).mean()
    for row in range(3):
        one = requests.take(np.array([row]))
        np.testing.assert_allclose(model.rank(one, 10).scores[0], ranked.scores[row], atol=1e-3)
        assert set(model.rank(one, 999).items[0]) - {-1} == set(range(120)) - set(one.histories[0])
    found = model.rank(requests.take(np.arange(3)), 4, False, [requests.histories[0][:2], np.empty(0, int), None]).items
    assert (set(found[0]), set(found[1]), (found[2] >= 0).all()) == ({*requests.histories[0][:2], -1}, {-1}, True)


def test_on_a_later_catalog_the_blend_counts_the_same_items(made):
    later = catalog_of(list(range(130, 11, -1)))
    before, after = (made.stored.published(catalog).blend.counts.trends.values() for catalog in (made.catalog, later))
    assert (after[::-1][:108] == before[12:]).all() and before[12:].any() and not after[:11].any()


@pytest.mark.parametrize("name", list(SPECS))
@pytest.mark.parametrize(
    "histories", [[[0, 0]], [[0], [1], [2, 0]], [[0, 1, 2] * 400]], ids=["one item", "short", "long"]
)
def test_tiny_logs_train_and_answer(name, histories):
    catalog = catalog_of(range(1 + max(map(max, histories))))
    method = SPECS[name].method(QUICK[name] | {"max_steps": 3})
    log, rng = log_of([*histories, [0, 0]], catalog), seeded(0)
    log = method.usable(log.where(~log.held_out))
    model = method.build(catalog, log, method.search(catalog, log, rng).plan).to(training_device())
    model.fit(rng)
    ranked = model.rank(log.requests_of(np.array([0])), 10, False)
    assert sorted(ranked.items[0]) == list(range(len(catalog))) and np.isfinite(ranked.scores).all()
