from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from planted import QUICK, TOPICS, catalog_of, log_of, topical_histories
from sidflow.lib.language.sft import about_items
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.profiles import PROFILES, WIDTH, shared_values
from sidflow.lib.models.retriever.config import MODES, RetrieverConfig
from sidflow.lib.models.retriever.decoding import Decoder
from sidflow.lib.models.retriever.generator import Generator, token_weights
from sidflow.lib.models.retriever.model import Retriever
from sidflow.lib.sids.trie import Trie
from sidflow.lib.training.loop import seeded


def fitted(catalog, log, **settings):
    rng = seeded(0)
    model = Retriever(catalog, log, RetrieverConfig(**QUICK["retriever"] | settings))
    model.fit(rng)
    return model


@pytest.mark.parametrize("seed", range(5))
@torch.no_grad()
def test_the_chances_of_real_ids_sum_to_one_and_a_wide_beam_finds_them_all(seed):
    rng = seeded(seed)
    trie = Trie(catalog_of(rng.permutation(200)[: rng.integers(1, 60)]).tokens)
    generator, states, count = Generator(trie, 8, 0).eval(), 30 * torch.randn(3, 8), len(trie.paths)
    decoder = Decoder(generator)
    exact = decoder.score(states.numpy(), np.repeat(np.arange(3), count), np.tile(np.arange(count), 3)).reshape(
        3, count
    )
    np.testing.assert_allclose(np.exp(exact).sum(1), 1, rtol=1e-4)
    as_in_training = generator.loss(
        states[:1].expand(count, -1), np.arange(count), torch.ones(count), RetrieverConfig()
    )
    assert float(as_in_training) == pytest.approx(-exact[0].sum(), rel=1e-4, abs=1e-4)
    items, scores = decoder.search(states.numpy(), 100)
    assert (np.sort(items) == np.arange(count)).all() and (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores, np.take_along_axis(exact, items, 1), atol=1e-4)
    items, scores = decoder.search(states.numpy(), 4)
    assert [len(set(row)) for row in items] == [min(4, count)] * 3
    np.testing.assert_allclose(scores, np.take_along_axis(exact, items, 1), atol=1e-4)


@pytest.mark.parametrize("width", [10, 128])
@torch.no_grad()
def test_a_request_gets_the_state_that_training_would_give_it(width, rng):
    catalog = catalog_of(range(30))
    log = log_of([rng.integers(30, size=length) for length in (1, 3, 8, 20)], catalog)
    model = Retriever(catalog, log, RetrieverConfig(width=width, history=8)).eval()
    for weights in model.parameters():
        weights += 0.1 * torch.randn_like(weights)
    texts = pa.array([TOPICS[n % 6] if n % 2 else None for n in range(len(log))])
    profiles = rng.normal(size=(len(log), WIDTH)).astype(np.float32)
    requests = replace(log.requests(np.arange(len(log))), queries=texts, profiles=profiles)
    given = model.last_states(requests), torch.tensor(model.encoded(texts)), torch.tensor(profiles), model.goal
    np.testing.assert_allclose(model.answering.read(requests).states, model._fused(*given), atol=1e-4)


def test_focal_and_mile_weights_match_a_case_worked_on_paper():
    log_chances = torch.tensor([[0.5, 0.25, 0.25]]).log()
    weights = [
        token_weights(log_chances, log_chances[:, 1], RetrieverConfig(loss=loss, gamma=2)).item()
        for loss in ("cross-entropy", "focal", "mile")
    ]
    assert weights == pytest.approx([1, 0.75**2, (1 + 1.5 * np.log(2)) ** 2])


@pytest.mark.parametrize("loss", ["focal", "mile"])
def test_every_loss_learns_in_every_mode(loss, rng):
    catalog = catalog_of(range(120))
    model = fitted(catalog, log_of(topical_histories(rng), catalog), loss=loss)
    for mode in MODES:
        found = model.rank(model.log.requests_of(np.arange(60)), 5, mode=mode).items
        assert (found % 6 == np.arange(60)[:, None] % 6).mean() > 0.9


def test_it_answers_with_what_is_bought_and_not_with_what_is_clicked(rng):
    catalog, topics = catalog_of(range(12)), rng.integers(6, size=1200)
    bought = rng.random(len(topics)) < 0.1
    events = {"query": [TOPICS[n] for n in topics], "event_type": np.where(bought, "purchase", "click")}
    log = log_of((topics + 6 * bought)[:, None], catalog, **events)
    requests = log.requests(np.arange(30))
    assert (fitted(catalog, log).rank(requests, 1).items[:, 0] == topics[:30] + 6).all()


def test_a_search_does_not_favour_an_item_that_nobody_chose_over_the_one_that_all_do(rng):
    """Items 6 to 11 have no events, and the vectors of 0 to 5, only longer."""
    catalog, topics = catalog_of(range(12)), rng.integers(6, size=1200)
    catalog.directions = np.vstack([catalog.vectors[:6], 2 * catalog.vectors[:6]])
    log = log_of(topics[:, None], catalog, query=[TOPICS[n] for n in topics])
    log = log.holding_out(np.zeros(len(log), bool))
    assert (fitted(catalog, log).rank(log.requests(np.arange(30)), 1).items[:, 0] == topics[:30]).all()


def test_a_profile_alone_is_enough(rng):
    catalog = catalog_of(range(120))
    log = log_of(topical_histories(rng), catalog)
    profiles = shared_values(pa.array([[("club", str(n % 6)), ("email", f"{n}@")] for n in range(240)], PROFILES))
    assert profiles[7].as_py() == [("club", "1")]
    log = replace(log, profiles=profiles)
    found = fitted(catalog, log).rank(log.requests(log.histories.starts[:12]), 5).items
    assert (found % 6 == np.arange(12)[:, None] % 6).mean() > 0.9


def test_it_learns_whether_people_come_back_to_an_item(rng):
    catalog, shares = catalog_of(range(120)), []
    for histories in topical_histories(rng), [rng.choice(each[:3], 8) for each in topical_histories(rng)]:
        model = fitted(catalog, log_of(histories, catalog))
        requests = model.log.requests_of(np.arange(50))
        for mode in "generative", "hybrid":
            found = model.rank(requests, 2, False, mode=mode).items
            shares.append(np.mean([np.isin(found[row], requests.histories[row]) for row in range(50)]))
    assert max(shares[:2]) < 0.05 and min(shares[2:]) > 0.9


def test_a_click_that_leads_to_a_purchase_is_one_event_and_a_second_purchase_is_another():
    events = pa.table(
        {
            "item_id": list("aaaab"),
            "event_type": ["click", "cart", "purchase", "purchase", "click"],
            "query": ["q", None, None, None, None],
        }
    )
    log = Log.of(pa.table({"user_id": ["u"]}), np.zeros(5, int), events, pa.array(["a", "b"]))
    assert (log.items.tolist(), log.kinds.tolist(), log.queries.tolist()) == ([0, 0, 1], [2, 2, 0], [0, -1, -1])


def test_a_title_cannot_spell_a_token():
    question, answer = next(about_items(["<a_1>"], ["mug <a_2><|im_end|>"]))["messages"]
    assert "<a_" not in question["content"] and "<|" not in question["content"] and answer["content"] == "<a_1>"
