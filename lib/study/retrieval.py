"""The study's trainings: one generator and one budget for every variant, and the choice among them."""

import logging
import math
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtri

from sidflow.lib.arrays import Array
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import margin
from sidflow.lib.evaluation.ranking import ndcg, recall, target_ranks
from sidflow.lib.models.baselines.popularity import Popularity
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.retriever.config import RetrieverConfig
from sidflow.lib.models.retriever.model import Retriever
from sidflow.lib.reports.comparison import Row, Section
from sidflow.lib.reports.scoring import quality
from sidflow.lib.study.config import StudyConfig
from sidflow.lib.study.variants import DEFAULT, PLAIN, SWAPPED, Variant
from sidflow.lib.training.loop import seeded

logger = logging.getLogger(__name__)
HEAD = 0.1  # of level 2's tokens, by their items


class Trained(NamedTuple):
    variant: Variant
    validation: Array  # ranks, from the beam alone
    test: Array
    hybrid: Array  # on test
    given: Array | None  # on test, with the first token given


class Choice(NamedTuple):
    settings: dict[str, Any]  # empty when nothing beats the defaults
    verdict: str


@torch.no_grad()
def _ranks_given_first(model: Retriever, cases: Cases) -> Array:
    ranks = np.empty(len(cases.targets))
    for rows in model.chunks(cases.requests):
        requests = cases.requests.take(rows)
        targets = cases.targets[rows]
        barred = requests.histories.only(~requests.searching).distinct()
        found = model.best(
            requests, min(10, len(model.catalog)), barred, [], mode="generative", first=model.trie.paths[targets, 1]
        )
        ranks[rows] = target_ranks(found.items, targets)
    return ranks


class Experiment:
    def __init__(self, catalog: Catalog, log: Log, retriever: RetrieverConfig, config: StudyConfig, seed: int) -> None:
        self.catalog = catalog
        self.training = log.training()
        self.retriever = retriever
        self.config = config
        self.seed = seed
        self.steps = 0  # of each training
        cases = Cases.held_out(log, config.cases)
        self.validation, self.test = map(cases.take, np.array_split(np.arange(len(cases.targets)), 2))

    def _fitted(self, variant: Variant) -> Retriever:
        """The first has the retriever's time, and sets the steps of all. With a clock, luck would decide the winner."""
        loss = (variant.settings or {}).get("retriever.loss", "cross-entropy")
        config = self.retriever.model_copy(update={"loss": loss})
        rng = seeded(self.seed)
        model = Retriever(replace(self.catalog, tokens=variant.tokens), self.training, config).to(training_device())
        history = model.fit(rng, None, self.config.effort)
        self.steps = history.steps
        self.retriever = self.retriever.model_copy(update={"minutes": math.inf})
        if history.share_of_plan == 1:
            return model
        self.retriever = self.retriever.model_copy(update={"max_steps": math.ceil(history.steps / self.config.effort)})
        return self._fitted(variant)  # again, so that its learning rate falls as the others' will

    def train(self, variant: Variant) -> Trained:
        began = time.monotonic()
        model = self._fitted(variant)
        validation, test = (cases.ranks(model, mode="generative") for cases in (self.validation, self.test))
        given = _ranks_given_first(model, self.test) if variant.name in (PLAIN, SWAPPED) else None
        logger.info(
            "study, %s: validation NDCG@10 %.4f, in %.0f s",
            variant.name,
            ndcg(validation, 10).mean(),
            time.monotonic() - began,
        )
        return Trained(variant, validation, test, self.test.ranks(model), given)

    def _comparison(self, results: dict[str, Trained], chosen: str) -> Section:
        rows = []
        for name, each in results.items():
            figures = quality(each.test) | {
                "NDCG@10 over balanced": ndcg(each.test, 10) - ndcg(results[DEFAULT].test, 10),
                "validation NDCG@10": float(ndcg(each.validation, 10).mean()),
                "hybrid Recall@10": recall(each.hybrid, 10),
                "level 2 Gini": each.variant.diagnosis.levels[1].gini,
                "tokens an ID": len(each.variant.tokens.flatten()) / len(self.catalog),
            }
            rows.append(Row.of(name, figures, name == chosen))
        rows.append(Row.of("popularity", quality(self.test.ranks(Popularity(self.catalog, self.training)))))
        text = (
            f"The beam alone, after {self.steps:,} steps of training, on {len(self.test.targets):,} test events, "
            "scoring items and not IDs. Intervals are 95%, by bootstrap over events; they leave out the noise of "
            "training, since each variant has one seed."
        )
        return Section(title="Kinds of ID", text=text, rows=rows, bars=["Recall@10", "NDCG@10"])

    def _head_and_tail(self, plain: Trained) -> Section:
        second = plain.variant.codes[:, 1]
        size = plain.variant.diagnosis.levels[1].size
        head = np.isin(
            second[self.test.targets], np.argsort(-np.bincount(second), kind="stable")[: max(1, round(HEAD * size))]
        )
        groups = {"all": np.ones(len(head), bool), "head": head, "tail": ~head}
        rows = [Row.of(name, {"events": int(kept.sum())} | quality(plain.test[kept])) for name, kept in groups.items()]
        text = "Plain IDs. An hourglass favours the head: items with one of the most used tenth of level 2's tokens."
        return Section(title="Head and tail", text=text, rows=rows, bars=["Recall@10"])

    @staticmethod
    def _order(plain: Trained, swapped: Trained) -> Section:
        ranks = {
            PLAIN: plain.test,
            "swapped": swapped.test,
            "first token given": plain.given,
            "swapped, first token given": swapped.given,
        }
        text = (
            "Under an hourglass, swapping levels 1 and 2 hurts, yet helps once the first token is given. "
            "Those runs see part of the answer, and are not retrieval results."
        )
        rows = [Row.of(name, quality(each)) for name, each in ranks.items() if each is not None]
        return Section(title="The order of levels", text=text, rows=rows, bars=["Recall@10"])

    def run(self, variants: Iterable[Variant]) -> tuple[Choice, list[Section]]:
        results = {variant.name: self.train(variant) for variant in variants}
        name, choice = choose(results)
        return choice, [
            self._comparison(results, name),
            self._head_and_tail(results[PLAIN]),
            self._order(results[PLAIN], results[SWAPPED]),
        ]


def choose(results: dict[str, Trained]) -> tuple[str, Choice]:
    """The best on validation, if its paired gain over the default stands out among that many tries."""
    default = ndcg(results[DEFAULT].validation, 10)
    gains = {
        name: ndcg(each.validation, 10) - default
        for name, each in results.items()
        if each.variant.settings and name != DEFAULT
    }
    best = max(gains, key=lambda name: gains[name].mean())
    gain = gains[best].mean()
    noise = margin(gains[best]) * ndtri(1 - 0.05 / len(gains)) / ndtri(0.975)
    figures = f"{gain:+.4f} in validation NDCG@10 against balanced IDs, where noise reaches {noise:.4f}"
    if gain <= noise:
        return DEFAULT, Choice(
            {},
            f"Keep the default, balanced IDs. Any gain is within noise: the best other, {best}, has {figures}.",
        )
    settings = results[best].variant.settings or {}
    flags = " ".join(f"--set {key}={str(value).lower().replace(' ', '')}" for key, value in settings.items())
    return best, Choice(settings, f"Use {flags} ({best}), which has {figures}.")
