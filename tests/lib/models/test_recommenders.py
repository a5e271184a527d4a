import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from safetensors.torch import save
from torch import nn

from planted import QUICK, catalog_of, log_of, topical_histories
from sidflow import DeepHashEmbedding
from sidflow.config import Config
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.ranking import ndcg, ndcg_of_hits, recall
from sidflow.lib.models import SPECS
from sidflow.lib.models.automlp.config import AutoMlpConfig
from sidflow.lib.models.automlp.mixers import CausalStack
from sidflow.lib.models.automlp.model import AutoMlp, search_length
from sidflow.lib.models.baselines.neural import GRU4Rec, SASRec
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.ciess.method import CiessMethod
from sidflow.lib.models.ciess.model import Ciess, fitted
from sidflow.lib.models.ciess.size_search import IMITATING_UPDATES, walked
from sidflow.lib.models.ciess.td3 import Agent
from sidflow.lib.models.common.rounding import packed, restored, rounded, unpacked
from sidflow.lib.models.common.windows import window_batches
from sidflow.lib.models.dhe.baselines import baselines, learned_bytes, parameters
from sidflow.lib.models.dhe.config import DheConfig
from sidflow.lib.models.dhe.hashing import hash_constants, universal_hashes
from sidflow.lib.models.dhe.model import Dhe
from sidflow.lib.models.erasure import without_users
from sidflow.lib.settings import validated
from sidflow.lib.training.loop import seeded
from sidflow.overrides import assignments

CATALOG = catalog_of(range(120))
LOG = log_of(topical_histories(np.random.default_rng(0)), CATALOG)


def learned(model):
    model.fit(seeded(0))
    return recall(Cases.held_out(LOG).ranks(model), 10).mean()


@pytest.mark.parametrize("encoding", ["uniform", "gaussian"])
def test_the_encoding_is_unique_equally_similar_high_dimensional_and_high_in_entropy(encoding):
    ids = torch.cat([torch.arange(1000), 2**63 - 1 - torch.arange(1000)])
    codes = DeepHashEmbedding(8, 50_000, encoding=encoding).encode(ids)
    distances = torch.pdist(codes)
    assert distances.min() / distances.mean() > 0.8 and distances.max() / distances.mean() < 1.2
    assert torch.linalg.matrix_rank(codes.double()) == 1024
    even = (codes + 1) / 2 if encoding == "uniform" else torch.special.ndtr(codes)
    shares = torch.stack([column.histc(16, 0, 1) / len(ids) for column in even.T])
    assert torch.special.entr(shares).sum(1).quantile(0.02) > 0.99 * np.log(16)


def test_hashes_match_exact_arithmetic_and_are_the_same_in_another_process():
    constants, big = hash_constants(8, 0), 2**63 - 5
    assert universal_hashes(np.array([big]), constants, 1000)[0].tolist() == [
        (a * big + b) % p % 1000 for a, b, p in constants.T.tolist()
    ]
    assert all(pow(3, prime - 1, prime) == 1 for prime in constants[2].tolist())
    script = "from sidflow.lib.encoder.ngrams import *; print(digests(pa.array(['商品 1']))[0])"
    assert (
        len({subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}) for seed in "12"})
        == 1
    )


def test_it_stands_in_for_an_embedding_within_its_budget():
    torch.manual_seed(0)
    model, ids = nn.Sequential(DeepHashEmbedding(4, 30_000), nn.Linear(4, 1)), 10**15 + torch.arange(64).view(8, 8)
    assert 28_000 < parameters(model[0]) <= 30_000 and model[0](ids).shape == (8, 8, 4)
    optimizer, wanted = torch.optim.Adam(model.parameters(), 0.01), torch.randn(8, 8, 1)
    for _ in range(100):
        optimizer.zero_grad()
        (loss := (model(ids) - wanted).square().mean()).backward()
        optimizer.step()
    assert loss < 0.05


@pytest.mark.parametrize(
    "settings",
    [{"distil": 0, "loss": "bce", "epochs": 60}, {"backbone": "mlp", "encoding": "gaussian"}],
    ids=["published", "mlp"],
)
def test_dhe_learns_in_its_other_forms(settings):
    assert learned(Dhe(CATALOG, LOG.training(), DheConfig(**QUICK["dhe"] | settings), 0)) > 0.5


def test_dhe_places_an_item_that_it_never_saw_by_its_text():
    model = Dhe(CATALOG, LOG.where(LOG.items >= 12), DheConfig(**QUICK["dhe"]), 0)
    model.fit(seeded(0))
    assert Cases.held_out(LOG.where(~LOG.held_out | (LOG.items < 12))).auc(model).mean() > 0.7


def test_dhes_baselines_are_as_large_as_it_is():
    catalog = catalog_of(range(6000))
    model = Dhe(catalog, LOG, DheConfig(hashes=64, side_features=False), 50_000)
    shares = [learned_bytes(each) / learned_bytes(model) for _, each in baselines(model, model.config)]
    assert shares == pytest.approx([1] * 6, abs=0.03)


def test_dhes_codes_and_networks_share_its_budget_and_hold_what_its_teacher_learned():
    catalog, method = catalog_of(range(6000)), SPECS["dhe"].method({"hashes": 64, "side_features": False, "distil": 1})
    model = method.build(catalog, LOG.training(), method.default_plan(catalog, LOG))
    assert 0.23 < learned_bytes(model) / (4 * 32 * (6000 + len(LOG.keys))) <= 0.25
    assert learned(model) > 0.9 * recall(Cases.held_out(LOG).ranks(model.teacher[0]), 10).mean() > 0.5
    state, removed = without_users(load(save(model.state_dict())), lambda keys: keys == keys[0])
    assert removed == 1 and len(state["users.codes"]) == len(state["users.steps"]) == len(LOG.keys) - 1


@pytest.mark.parametrize(("bits", "error"), [(4, 0.11), (8, 0.007)])
def test_rounding_keeps_rows_of_any_length(bits, error):
    vectors = torch.randn(500, 33, generator=torch.Generator().manual_seed(0)) * torch.logspace(-9, 9, 500)[:, None]
    codes, steps = rounded(torch.cat([vectors, torch.zeros(1, 33)]), bits)
    *near, nothing = restored(unpacked(packed(codes), 33) if bits == 4 else codes, steps, bits)
    assert ((torch.stack(near) - vectors).norm(dim=1) / vectors.norm(dim=1)).mean() < error and not nothing.any()


@pytest.mark.parametrize("seed", range(10))
def test_fitted_sizes_use_the_budget_and_never_pass_it(seed):
    rng = np.random.default_rng(seed)
    wanted, sparsity = rng.integers(1, 129, 300), rng.uniform(0.1, 0.99)
    sizes = fitted(wanted, CiessConfig(precision="float32"), sparsity)
    assert 0 <= (1 - sparsity) * 128 * 300 - sizes.sum() < 2 and 1 <= sizes.min() <= sizes.max() <= 128
    assert (np.diff(sizes[np.argsort(wanted)]) >= -1).all()


@pytest.mark.parametrize(
    ("backbone", "loss"), [("mf", "bpr"), ("lightgcn", "bpr"), ("ngcf", "softmax"), ("ncf", "bce")]
)
def test_every_backbone_learns_reads_no_masked_value_and_is_stored_ragged(backbone, loss):
    config, sizes = CiessConfig(width=16, backbone=backbone, loss=loss, epochs=30), np.arange(360) % 5 + 6
    torch.manual_seed(0)
    model = Ciess(CATALOG, LOG.training(), config, sizes)
    assert learned(model) > 0.5
    before, state = model.rank(LOG.requests_of(np.arange(9)), 5).scores, model.state_dict()
    assert (
        model.stored_bytes()
        == sum(state[f"{side}.{name}"].nbytes for side in ("users", "items") for name in ("values", "sizes", "steps"))
        == sizes.sum() + 3 * 360
    )
    model.users.weight.data[:, 10:] = model.items.weight.data[:, 10:] = 99
    np.testing.assert_allclose(model.eval().rank(LOG.requests_of(np.arange(9)), 5).scores, before, atol=1e-5)


def test_the_walk_takes_short_steps_more_often_and_stays_in_range(rng):
    visited = walked(np.repeat([1, 64], 5000), 5, 128, rng)
    counts = np.bincount(np.abs(np.diff(visited[:, 5000:], axis=0)).ravel())
    assert (
        visited.min() == 1 and counts[0] == 0 and counts[1:] / counts[1] == pytest.approx(1 / np.arange(1, 6), rel=0.1)
    )


def test_ndcg_with_several_targets_is_the_share_of_the_best_gain():
    hits = np.array([[0, 1, 0], [1, 1, 0], [1, 0, 1]], bool)
    second = ndcg(np.array([2]), 2)[0]
    assert ndcg_of_hits(hits, np.array([1, 5, 2]), 2) == pytest.approx([second, 1, 1 / (1 + second)])
    assert ndcg_of_hits(hits, np.array([1, 2, 2]), 10) == pytest.approx([second, 1, 1.5 / (1 + second)])


def test_td3_finds_the_best_action_for_each_state():
    torch.manual_seed(0)
    agent, states, actions = Agent(0.01), 2 * torch.rand(4000, 3) - 1, 2 * torch.rand(4000) - 1
    agent.learn(states, actions, -((actions - states[:, 0] / 2) ** 2), states[torch.randperm(4000)], 300)
    assert (agent.act(states) - states[:, 0] / 2).abs().mean() < 0.15


def test_whichever_sizes_win_are_used():
    method = CiessMethod(CiessConfig(**QUICK["ciess"] | {"episodes": 2, "sparsity": [0.875, 0.5]}))
    plan, sections = method.search(CATALOG, LOG, seeded(0))
    winner = next(row for row in sections[0].rows if row.ours)
    assert len(sections) == 2 and sections[0].text.startswith(winner.name.capitalize())
    assert method.build(CATALOG, LOG, plan).stored_bytes() == winner.values["stored bytes"] == 360 * (8 + 1)
    sizes = {row.name: row.values["stored bytes"] for row in sections[0].rows}
    assert sizes["sizes from the actors"] == sizes["magnitude pruning"] == 360 * (8 + 1)


def test_ciess_in_float32_is_told_of_the_table_that_does_better_in_8_bits():
    method = CiessMethod(CiessConfig(**QUICK["ciess"] | {"precision": "float32", "sparsity": [0.9]}))
    assert "--set ciess.precision=int8" in method.search(CATALOG, LOG, seeded(0)).sections[0].text


def test_an_actor_starts_from_the_sizes_that_it_is_shown():
    torch.manual_seed(0)
    agent, states = Agent(0.01), 2 * torch.rand(4000, 3) - 1
    agent.imitate(states, 0.8 * states[:, 1], IMITATING_UPDATES)
    assert (agent.act(states) - 0.8 * states[:, 1]).abs().mean() < 0.05


MODELS = {
    "causal": lambda config: AutoMlp(CATALOG, LOG.training(), config, [1, 4]),
    "long-term alone": lambda config: AutoMlp(CATALOG, LOG.training(), config, []),
    "SASRec": lambda config: SASRec(CATALOG, LOG.training(), config),
    "GRU4Rec": lambda config: GRU4Rec(CATALOG, LOG.training(), config),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_no_state_depends_on_a_later_input_and_serving_computes_the_same(name):
    model, inputs = MODELS[name](AutoMlpConfig(width=8, history=150)).eval(), torch.randn(3, 150, 8)
    states, changed = model.states(inputs), inputs.clone()
    changed[:, 70:] = torch.randn(3, 80, 8)
    torch.testing.assert_close(model.states(changed)[:, :70], states[:, :70])
    assert not torch.allclose(model.states(changed)[:, 70], states[:, 70])
    last = torch.tensor([0, 70, 149])
    torch.testing.assert_close(model.states_at(inputs, last), states[torch.arange(3), last], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layers", [1, 2, 3])
@torch.no_grad()
def test_the_short_term_module_reads_exactly_its_length(layers):
    stack = AutoMlp(CATALOG, LOG, AutoMlpConfig(width=8, layers=layers), [8]).eval().shorts[0]
    inputs = torch.randn(1, 20, 8)
    changes = [
        not torch.equal(
            stack(inputs + torch.randn(8) * (torch.arange(20) == place)[:, None])[0, -1], stack(inputs)[0, -1]
        )
        for place in range(20)
    ]
    assert changes == [False] * 12 + [True] * 8


def test_no_target_is_among_its_own_inputs_and_an_epoch_has_each_event_once(rng):
    catalog = catalog_of(range(3000))
    log = log_of(np.split(rng.permutation(3000), np.sort(rng.choice(2999, 200, replace=False)) + 1), catalog)
    events, batches = [], window_batches(log, 10, 64, 16, rng)
    while len(events) < len(log):
        batch = next(batches)
        real, follows = batch.events >= 0, batch.inputs >= 0
        assert (batch.items[batch.targets][real] == log.items[batch.events[real]]).all()
        assert (batch.items[batch.inputs][follows] == log.items[batch.events[follows] - 1]).all()
        assert (log.users[batch.events[follows]] == log.users[batch.events[follows] - 1]).all()
        events += batch.events[real].tolist()
    assert sorted(events) == list(range(len(log)))


@pytest.mark.parametrize(
    "settings", [{"causal": False, "loss": "bce", "layers": 2, "mixer_width": 16, "history": 8}], ids=["published"]
)
def test_automlp_learns_in_its_published_form(settings):
    assert learned(AutoMlp(CATALOG, LOG.training(), AutoMlpConfig(**QUICK["automlp"] | settings), [2])) > 0.5


def share_of_the_longer(length, rng):
    """Of the lengths 1 and 4, where the next item is a partner of one of the last `length`, or else a random one."""
    catalog = catalog_of(range(60))
    histories, partners = rng.integers(60, size=(1500, 30)), rng.permutation(60)
    for step in range(length, 30):
        sources = histories[np.arange(1500), step - 1 - rng.integers(length, size=1500)]
        histories[:, step] = np.where(rng.random(1500) < 0.7, partners[sources], histories[:, step])
    settings = {"width": 64, "layers": 1, "history": 30, "epochs": 99, "max_steps": 2000, "batch": 512}
    config = AutoMlpConfig(**settings, lengths=[1, 4], attributes=False, learning_rate=0.008)
    return search_length(catalog, log_of(histories, catalog), config, rng)[1]


def test_the_search_favours_a_longer_window_where_one_is_needed(monkeypatch):
    """The long-term stack is silenced. It would learn the pattern by itself, and leave the choice to chance."""
    forward = CausalStack.forward
    monkeypatch.setattr(CausalStack, "forward", lambda self, *given: forward(self, *given) * (self.reach < 30))
    needless, needed = (share_of_the_longer(length, seeded(0)) for length in (1, 4))
    assert needed > max(0.5, needless)


def test_dhes_report_counts_its_side_features_and_names_a_simpler_model_that_trains(rng):
    catalog, method = catalog_of(range(120)), SPECS["dhe"].method(QUICK["dhe"] | {"baselines": True})
    log = method.usable(log_of(topical_histories(rng), catalog))
    model = method.build(catalog, log.training(), method.default_plan(catalog, log))
    model.mark_learned()  # so that it is compared as it is, with no training
    (section,) = method.compare(model.eval(), Cases.held_out(log), rng)
    own = section.rows[0].values
    assert own["bytes to serve"] > 4 * own["parameters"] + catalog.attributes[np.arange(120)].nbytes
    settings = validated(Config, assignments(re.findall(r"--set ([\w.=]+)", section.text))).model_settings("ciess")
    simpler = SPECS["ciess"].method(settings).build(catalog, log.training(), {})
    simpler.fit(rng)
    assert recall(Cases.held_out(log).ranks(simpler), 10).mean() > own["Recall@10"]
