"""The time budget, the stream of a long log, and the optimiser of large tables."""

from itertools import islice

import numpy as np
import pytest
import torch

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import recall
from sidflow.lib.models import SPECS
from sidflow.lib.models.ciess import model as ciess
from sidflow.lib.models.common import layers, sequential
from sidflow.lib.models.common.stream import Older, passes
from sidflow.lib.training import schedule as schedules
from sidflow.lib.training.loop import seeded, train
from sidflow.lib.training.optimizers import Muon
from sidflow.lib.training.schedule import Schedule
from sidflow.spark.runner import SparkRunner
from sidflow.spark.session import Cluster

CATALOG = catalog_of(range(120))


class Clocked(torch.nn.Linear):
    """Each batch is the seconds that its step takes."""

    now = 0.0

    def forward(self, seconds):
        self.now += seconds
        self.rates.append(self.optimizer.param_groups[0]["lr"])
        return self.weight.square().sum()


def clocked(monkeypatch, seconds, steps, budget):
    model = Clocked(1, 1)
    model.optimizer, model.rates = torch.optim.SGD(model.parameters(), 0.1), []
    monkeypatch.setattr(schedules, "time", type("Clock", (), {"monotonic": lambda: model.now}))
    history = train(model, [model.optimizer], iter(seconds), Schedule.of(steps, 5, budget), "test", lambda: model.now)
    return model, history


def test_a_training_that_would_overrun_ends_on_time_with_its_rate_run_down(monkeypatch):
    model, history = clocked(monkeypatch, [1] * 9999, 1_000_000, 300)
    assert 298 <= model.now <= 301 and len(history.scores) == 5 and history.share_of_plan < 0.001
    assert max(model.rates) > 0.09 and model.rates[-1] < 0.002


def test_slow_first_steps_change_nothing_in_a_training_that_fits(monkeypatch):
    free, hurried = (clocked(monkeypatch, [9] * 3 + [4] * 10 + [1] * 999, 200, budget) for budget in (np.inf, 400))
    assert free[0].rates == hurried[0].rates and hurried[1].share_of_plan == 1


def test_even_no_time_gives_a_model(monkeypatch):
    assert clocked(monkeypatch, [1] * 99, 1000, 1e-9)[1].steps == schedules.SETTLING_STEPS + 1


@pytest.mark.parametrize(("room", "wanted"), [(1, "0"), (3, "210"), (4, "3210"), (6, "103210"), (8, "32103210")])
def test_the_stream_goes_from_old_to_new_and_ends_with_the_latest(room, wanted):
    logs, left = [str(age) * 100 for age in range(4)], [100 * room]
    older, seen = [Older(100, lambda log=log: log) for log in logs[1:]], ""
    for log in islice(passes(logs[0], older, lambda: left[0]), room):
        seen, left[0] = seen + log[0], left[0] - 100
    assert seen == wanted


def fitted(name, log, older=(), **settings):
    method = SPECS[name].method(QUICK[name] | settings)
    model = method.build(CATALOG, method.usable(log).training(), method.default_plan(CATALOG, log))
    model.older = older
    return model, model.fit(seeded(0), model.validator(method.usable(log)))


def quality(model, log):
    return recall(Cases.held_out(log).ranks(model), 10).mean()


@pytest.mark.parametrize("name", ["retriever", "automlp"])
def test_a_model_learns_from_older_stretches_what_the_latest_cannot_teach(name, rng):
    old = log_of([(start + 7 * np.arange(8)) % 120 for start in rng.integers(120, size=900)], CATALOG)
    latest = log_of(list(rng.integers(120, size=(60, 8))), CATALOG)
    older = [Older(len(old), old.training)]
    alone, streamed = (fitted(name, latest, each, max_steps=200)[0] for each in ((), older))
    assert quality(streamed, old) > 0.5 > 2 * quality(alone, old)


@pytest.mark.parametrize("name", ["retriever", "automlp", "dhe"])
def test_a_large_catalogs_sparse_steps_and_sampled_validation_learn_as_well(name, rng, monkeypatch):
    log = log_of(topical_histories(rng), CATALOG)
    dense = fitted(name, log)[0]
    monkeypatch.setattr(layers, "SPARSE_FROM", 0)
    monkeypatch.setattr(sequential, "MANY_ITEMS", 0)
    monkeypatch.setattr(sequential, "VALIDATING_USERS", 200)
    sparse, history = fitted(name, log)
    assert quality(sparse, log) > 0.9 * quality(dense, log)
    assert name == "dhe" or history.scores[0] < history.scores[-1] < 0


def test_an_item_that_training_never_met_does_not_swamp_a_large_catalogs_validation(rng, monkeypatch):
    monkeypatch.setattr(sequential, "MANY_ITEMS", 0)
    monkeypatch.setattr(sequential, "VALIDATING_USERS", 200)
    histories = topical_histories(rng, items=114)
    for history in histories[::10]:
        history[-1] = 119
    log = log_of(histories, CATALOG, query=["kettle", None] * (4 * len(histories)))
    assert min(fitted("retriever", log)[1].scores) > -30


def test_a_step_of_a_large_table_touches_only_its_rows_and_keeps_three_numbers_for_each(monkeypatch):
    monkeypatch.setattr(layers, "SPARSE_FROM", 0)
    table = layers.Table(np.arange(50, dtype=np.uint64), 16, may_be_sparse=True)
    before, optimizer = table.weight.detach().clone(), layers.adam(table, 0.01, 0.1)[1]
    table(torch.tensor([3, 7, 3])).sum().backward()
    optimizer.step()
    assert (table.weight != before).any(1).nonzero().flatten().tolist() == [3, 7]
    assert optimizer.state[table.weight]["rows"].shape == (50, 3)


def test_ciess_narrows_its_largest_size_where_rows_are_many_and_still_loads_wider_ones(rng, monkeypatch):
    log = log_of(topical_histories(rng), CATALOG)
    wide = fitted("ciess", log)[0]
    monkeypatch.setattr(ciess, "MOST_VALUES", 360 * 5)
    narrow = fitted("ciess", log)[0]
    assert narrow.users.weight.shape[1] == narrow.users.sizes.max() == 5 and quality(narrow, log) > 0.4
    narrow.load_state_dict(wide.state_dict())
    assert quality(narrow, log) == quality(wide, log)


def test_two_workers_end_with_one_model_that_is_as_good_though_tables_are_sparse(site, spark, rng):
    log, settings = log_of(topical_histories(rng), CATALOG), QUICK["retriever"]
    catalog = catalog_of(range(120))

    def work(rank, group):
        from sidflow.lib.models.common import layers

        usual, layers.SPARSE_FROM = layers.SPARSE_FROM, 0  # Spark keeps its workers for later tests
        try:
            model = SPECS["retriever"].method(settings).build(catalog, log.training(), {})
            history = model.fit(seeded(rank), model.validator(log))
        finally:
            layers.SPARSE_FROM = usual
        own = np.concatenate([each.detach().numpy().ravel() for each in model.parameters()])
        ranks = Cases.held_out(log).ranks(model)
        return history.workers, np.abs(group.total(own) / group.size - own).max(), recall(ranks, 10).mean()

    workers, spread, together = SparkRunner(Cluster(site.workspace().config.spark)).together(work)
    assert workers > 1 and spread < 1e-6 and together > 0.9 * quality(fitted("retriever", log)[0], log)


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_muon_takes_the_steps_of_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    optimizers = Muon([ours], 0.02, 0.05), torch.optim.Muon([theirs], 0.02, 0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()
