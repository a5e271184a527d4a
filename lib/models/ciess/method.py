"""CIESS, as its flow searches, retrains and reports it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sidflow.lib.arrays import Array
from sidflow.lib.devices import training_device
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.models.ciess.config import CiessConfig
from sidflow.lib.models.ciess.model import Ciess, Pruned, fitted
from sidflow.lib.models.ciess.size_search import Trial, Validator, search_sizes, tried
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.layers import matching_rows
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.method import LONG_LOG, Method, Plan, Searched
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.factors.model import frequencies
from sidflow.lib.reports.comparison import Row, Section

HELD_OUT = 0.2  # of the pairs. Rewards are for each user, so most users need some.
SHORTLIST = 2
FEWEST_USERS = 10
SAMPLE_SHARE = 0.25  # of LONG_LOG, in a longer one: a sample has many more rows for its pairs
MOST_ROWS = 25_000  # of such a sample: each step of each trial passes over them all
GRID = "sizes from the grid"
ACTORS = "sizes from the actors"
EQUAL = "equal sizes"
PRUNED = "magnitude pruning"
ROUNDED = "equal sizes in 8 bits"
PRUNED_EFFORT = 0.5


class Result(NamedTuple):
    sizes: Array
    figures: dict[str, Array]  # on validation
    stored_bytes: int

    @property
    def quality(self) -> float:
        return float(np.mean(list(self.figures.values())))


def _sample(catalog: Catalog, log: Log, rng: np.random.Generator) -> tuple[Catalog, Log, Array]:
    """Of a large log, some whole users and their items. The rows say where those are among all users and items."""
    if len(log) <= LONG_LOG:
        return catalog, log, np.arange(len(log.keys) + len(catalog))
    draws = rng.random(len(log.keys))
    share = SAMPLE_SHARE * LONG_LOG / len(log)
    while True:
        part = log.where((draws < share)[log.users])
        items, numbers = np.unique(part.items, return_inverse=True)
        if (draws < share).sum() + len(items) <= MOST_ROWS:
            break
        share *= 0.8
    rows = np.append(np.unique(part.users), len(log.keys) + items)
    return Catalog(catalog.table.take(items), catalog.columns), replace(part.of_users(), items=numbers), rows


class Selection:
    """Selective retraining: the search's best sizes are fitted to a budget, and trained beside the baselines."""

    def __init__(self, catalog: Catalog, log: Log, config: CiessConfig, rng: np.random.Generator) -> None:
        self.config = config
        self.rng = rng
        self.validator = Validator(log)
        self.full = Ciess(catalog, self.validator.training, config).to(training_device())
        self.full.fit(rng, lambda: float(self.validator.by_user(self.full).mean()))

    def result(self, model: Ciess) -> Result:
        sizes = torch.cat([model.users.sizes, model.items.sizes]).cpu().numpy().astype(int)
        return Result(sizes, self.validator.figures(model), model.stored_bytes())

    def retrained(self, sizes: Array, config: CiessConfig | None = None) -> Result:
        model = Ciess(self.full.catalog, self.full.log, config or self.config, sizes).to(training_device())
        model.fit(self.rng)
        return self.result(model)

    def shortlist(self) -> list[Trial]:
        """The best trials of the grid, and of the actors."""
        best: dict[bool, list[Trial]] = {True: [], False: []}
        for trial in search_sizes(self.full, self.validator, self.rng):
            best[trial.explored] = sorted([*best[trial.explored], trial], key=lambda each: -each.reward)[:SHORTLIST]
        return best[True] + best[False]

    def searched(self, shortlist: list[Trial], sparsity: float) -> dict[str, Result]:
        """The best finalist of the grid, and that of the actors."""
        results = {}
        for origin, explored in (GRID, True), (ACTORS, False):
            options = [fitted(each.sizes, self.config, sparsity) for each in shortlist if each.explored == explored]
            options.sort(key=lambda sizes: -self.validator.by_user(tried(self.full, sizes, self.rng)).mean())
            if finalists := [self.retrained(sizes) for sizes in options[: self.config.finalists]]:
                results[origin] = max(finalists, key=lambda each: each.quality)
        return results

    def baselines(self, sparsity: float) -> dict[str, Result]:
        counts = frequencies(self.full.catalog, self.full.log)
        width = self.config.width
        shapes = {EQUAL: np.ones(len(counts))}
        if self.config.baselines:
            shapes |= {
                "random sizes": self.rng.uniform(1, width, len(counts)),
                "sizes by popularity": np.sqrt(counts + 1),
            }
        return {name: self.retrained(fitted(shape, self.config, sparsity)) for name, shape in shapes.items()}

    def other_methods(self, sparsity: float) -> dict[str, Result]:
        """Ways to spend the same bytes that are no set of sizes, and so cannot be what the search hands on."""
        if not self.config.baselines:
            return {}
        pruned = Pruned(self.full, sparsity).to(training_device())
        pruned.fit(self.rng, None, PRUNED_EFFORT)
        results = {PRUNED: self.result(pruned)}
        if self.config.bits == 32:
            config = self.config.model_copy(update={"precision": "int8"})
            results[ROUNDED] = self.retrained(fitted(np.ones(len(results[PRUNED].sizes)), config, sparsity), config)
        return results


def _advice(winner: str, best: Result, others: dict[str, Result]) -> str:
    text = ""
    if winner == GRID:
        text += "The grid is a fixed set of trades between users and items; the actors found nothing better. "
    if winner == EQUAL:
        text += "The search gained nothing, so you can skip it with `--set ciess.search=never`. "
    if ROUNDED in others and others[ROUNDED].quality > best.quality:
        text += "A table of 8-bit values did better in as many bytes. Take it with `--set ciess.precision=int8`. "
    return text


class CiessMethod(Method[CiessConfig]):
    def learned(self, log: Log) -> Log:
        return log.distinct()

    def default_plan(self, catalog: Catalog, log: Log) -> Plan:
        return {}

    def _sizes(self, catalog: Catalog, log: Log, plan: Plan) -> Array:
        """A row that the search did not have gets the size of one that was as frequent."""
        sizes = []
        sides = {"user": log.keys, "item": catalog.keys}
        for (side, keys), counts in zip(
            sides.items(), np.split(frequencies(catalog, log), [len(log.keys)]), strict=True
        ):
            rows = matching_rows(torch.tensor(keys.view(np.int64)), torch.tensor(plan[f"{side}_keys"])).numpy()
            alike = np.minimum(np.searchsorted(plan[f"{side}_counts"], counts), len(plan[f"{side}_counts"]) - 1)
            sizes.append(plan[f"{side}_sizes"][np.where(rows >= 0, rows, alike)])
        return np.concatenate(sizes).astype(float)

    def build(self, catalog: Catalog, log: Log, plan: Plan) -> Ranker:
        shape = self._sizes(catalog, log, plan) if plan else np.ones(len(log.keys) + len(catalog))
        return Ciess(catalog, log, self.config, fitted(shape, self.config, self.config.sparsity[0]))

    @staticmethod
    def plan_of(catalog: Catalog, log: Log, sizes: Array, counts: Array) -> Plan:
        plan: Plan = {}
        for side, keys, first in ("user", log.keys, 0), ("item", catalog.keys, len(log.keys)):
            order = np.argsort(counts[first : first + len(keys)], kind="stable")
            values: Plan = {
                "keys": keys.view(np.int64)[order],
                "counts": counts[first + order].astype(np.int32),
                "sizes": sizes[first + order].astype(np.uint8),
            }
            plan |= {f"{side}_{name}": value for name, value in values.items()}
        return plan

    def search(self, catalog: Catalog, log: Log, rng: np.random.Generator) -> Searched:
        whole = log.training()
        counts = frequencies(catalog, whole)
        catalog, log, sampled = _sample(catalog, whole, rng)
        log = log.holding_out(rng.random(len(log)) < HELD_OUT)
        if len(Validator(log).users) < FEWEST_USERS:
            return super().search(catalog, log, rng)
        selection = Selection(catalog, log, self.config, rng)
        shortlist = selection.shortlist()
        full = selection.result(selection.full)
        sections = []
        winners: list[Array] = []
        for sparsity in self.config.sparsity:
            results = selection.searched(shortlist, sparsity) | selection.baselines(sparsity)
            winner = max(results, key=lambda name: results[name].quality)
            others = selection.other_methods(sparsity)
            rows = [
                Row.of(
                    name,
                    {"stored bytes": each.stored_bytes} | {key: each.figures[key] for key in ("Recall@20", "NDCG@20")},
                    name == winner,
                )
                for name, each in (results | others | {"full table": full}).items()
            ]
            text = f"{winner.capitalize()} did best on the held-out events of {len(selection.validator.users):,} users"
            text += ". " if winners else ", and are what the model uses. "
            text += _advice(winner, results[winner], others)
            text += "The search's sizes were scaled to meet the budget. It held out a random fifth of the pairs, "
            text += "so these figures are not comparable with the others."
            if len(log) < len(whole):
                text += f" It ran on {len(log):,} of the {len(whole):,} pairs."
            sections.append(
                Section(
                    title=f"Sizes at {sparsity:.0%} sparsity", text=text, rows=rows, bars=["stored bytes", "Recall@20"]
                )
            )
            winners.append(results[winner].sizes)
        return Searched(self.plan_of(catalog, log, winners[0], counts[sampled]), sections)

    def describe(self, model: Ranker, cases: Cases) -> tuple[str, list[Section]]:
        assert isinstance(model, Ciess)
        own = model.stored_bytes()
        table = 4 * self.config.width * (len(model.users.keys) + len(model.items.keys))
        return f"Its vectors are stored in {own:,} bytes, {own / table:.0%} of a full float32 table's.", []
