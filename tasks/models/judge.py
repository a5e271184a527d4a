"""Ask a challenger and its champion the same questions, each loaded from its files as the registry will load it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.models import SPECS
from sidflow.lib.models.baselines.popularity import Popularity, best_sellers
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.ranker import Ranker
from sidflow.lib.models.stored import Stored
from sidflow.lib.release.challengers import DEPTH, Answers, Judgement, judge, wear
from sidflow.lib.reports.comparison import Section
from sidflow.lib.reports.scoring import Scored, scored
from sidflow.lib.training.loop import best_device
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Draft, ModelRecord
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.seen import Seen, read_seen, unseen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import catalog_ids, load_catalog, model_parts

DESCRIBED_CASES = 1000  # for the sections of a model's own


class Bench(NamedTuple):
    """The cases of one judging. Items are rows of `item_ids`: those that both sides can offer."""

    item_ids: pa.Array
    log: Log
    cases: Cases
    log_too_small: bool

    @classmethod
    def of(
        cls,
        run: Run,
        data: Data,
        features: Features,
        item_ids: pa.Array,
        seen: list[Seen | None],
        asked: Callable[[Log], Log],
    ) -> Self:
        """The judging events that are in none of `seen`. `asked` fits the log to what such a model is asked."""
        events, log, _ = read_histories(run, data, features, item_ids)
        log = asked(log)
        chosen = (log.roles == Role.JUDGE) & unseen(data, events, *seen)[log.rows]
        return cls(item_ids, log, Cases.sampled(log, chosen, len(log)), not features.rows["judge"])

    def cases_for(self, model: Ranker) -> Cases:
        """In the model's own numbering of users and items."""
        rows = positions(self.item_ids, model.catalog.table[Columns.ITEM])
        return self.cases.for_users_of(model, self.log).renumbered(rows)

    def ask(self, model: Ranker) -> Array:
        """(cases, depth) items, best first. One that the other side lacks is -1."""
        rows = positions(model.catalog.table[Columns.ITEM], self.item_ids)
        offered = model.rank(self.cases_for(model).requests, DEPTH).items
        return np.where(offered >= 0, rows[offered], -1)

    def answers(self, challenger: Array, champion: Array | None) -> Answers:
        popular = self.ask(Popularity(Catalog(pa.table({Columns.ITEM: self.item_ids}), []), self.log.learnable()))
        ids, users = self.item_ids.to_numpy(zero_copy_only=False), self.cases.requests.users
        return Answers(ids, self.cases.targets, users, challenger, champion, popular)

    def judgement(self, answers: Answers) -> Judgement:
        return judge(answers, best_sellers(self.log.learnable()), self.log_too_small)


class Judged(BaseModel):
    judgement: Judgement
    scored: Scored
    remark: str  # what the model says of itself, in a sentence and in sections
    sections: list[Section]

    def completed(self, record: ModelRecord, champion: ModelRecord | None, tolerance: float) -> ModelRecord:
        """The challenger's record, with these figures."""
        figures: dict[str, Any] = {"metrics": record.metrics | self.scored.metrics}
        if champion and self.judgement.against_champion and record.metrics["warm_start"]:
            figures["decline"], figures["is_worn"] = wear(champion.decline, self.judgement.against_champion, tolerance)
        return record.model_copy(update=figures)


def load_ranker(run: Run, draft: Draft, name: str) -> Ranker:
    parts = model_parts(run, draft, name)
    with store.fetched(parts["model"]) as folder:
        stored = Stored(folder)
        return stored.on(load_catalog(parts, stored.description.columns)).to(best_device())


def model_bench(run: Run, sides: list[Draft], features: Features, name: str) -> Bench:
    """For the model of this name in each of the drafts. The first has the data."""

    def asked(log: Log) -> Log:
        if Columns.QUERY in SPECS[name].inputs:
            return log
        log = log.of_users()
        return replace(log, queries=np.full(len(log), -1))

    item_ids = catalog_ids(run, sides[0].data)
    for side in sides[1:]:
        item_ids = item_ids.filter(positions(item_ids, catalog_ids(run, side.data)) >= 0)
    seen = [read_seen(run, side.models[name].folder) for side in sides]
    return Bench.of(run, sides[0].data, features, item_ids, seen, asked)


def judge_model(run: Run, draft: Draft, features: Features, name: str, champion: Draft | None) -> Judged:
    """`draft` has the challenger, and `champion` is the release that has its rival."""
    sides = [draft, champion] if champion else [draft]

    def build(_: str) -> Judged:
        bench = model_bench(run, sides, features, name)
        theirs = bench.ask(load_ranker(run, champion, name)) if champion else None
        model = load_ranker(run, draft, name)
        answers = bench.answers(bench.ask(model), theirs)
        method = SPECS[name].method(run.config.model_settings(name))
        remark, sections = method.describe(model, bench.cases_for(model).first(DESCRIBED_CASES))
        judgement = bench.judgement(answers)
        return Judged(
            judgement=judgement, scored=scored(SPECS[name].title, answers, judgement), remark=remark, sections=sections
        )

    inputs = features.folder, [model_parts(run, side, name) for side in sides]
    return run.workspace.step(f"{name}-judgement", inputs, Judged, build)
