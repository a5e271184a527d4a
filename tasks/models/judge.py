"""Ask a challenger, its champion and the plain baselines the same questions. Models are loaded as the registry will."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.rewind import rewound
from sidflow.lib.counts.texts import Texts
from sidflow.lib.evaluation import questions
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.kept import Kept
from sidflow.lib.models import SPECS
from sidflow.lib.models.baselines.popularity import best_sellers
from sidflow.lib.models.blend.combiner import Policy
from sidflow.lib.models.blend.ranker import rank_by_baselines
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.published import Published
from sidflow.lib.question import Question
from sidflow.lib.release.challengers import DEPTH, Answers, Judgement, judge, loses_to_baseline, wear
from sidflow.lib.reports.comparison import Section
from sidflow.lib.reports.scoring import Scored, scored
from sidflow.run import Run
from sidflow.storage.records import Data, Draft, ModelRecord
from sidflow.tasks.features.histories import read_histories
from sidflow.tasks.features.seen import Seen, read_seen, unseen
from sidflow.tasks.features.split import Features
from sidflow.tasks.models.parts import catalog_ids, model_parts, stored_model

DESCRIBED_CASES = 1000  # for the sections of a model's own


@dataclass
class Bench:
    """The events of one judging. Items are rows of `item_ids`: those that both sides can offer."""

    item_ids: pa.Array
    log: Log
    chosen: Array  # (events,)
    features: Features
    kept: Kept  # the run's, since most of its models are judged on one bench

    @classmethod
    def of(cls, run: Run, data: Data, features: Features, item_ids: pa.Array, seen: list[Seen | None]) -> Self:
        """The judging events that are in none of `seen`."""
        events, log, _ = read_histories(run, data, features, item_ids)
        chosen = (log.roles == Role.JUDGE) & unseen(data, events, *seen)[log.rows]
        return cls(item_ids, log, chosen, features, run.kept)

    @cached_property
    def learnable(self) -> Log:
        return self.log.learnable()

    def cases(self, asked: Collection[Question]) -> dict[Question, Cases]:
        """Only a model that takes queries learns from anonymous events, and is asked about them."""
        chosen = self.chosen
        if Question.SEARCH not in asked:
            chosen = chosen & np.asarray(self.log.user_ids.is_valid())[self.log.users]
        cases_of = questions.in_visits if self.features.split == "time" else questions.one_by_one
        return cases_of(self.log, chosen, asked)

    def for_model(self, cases: Cases, model: Published) -> Cases:
        """In the model's own numbering of users and items."""
        rows = positions(self.item_ids, model.catalog.table[Columns.ITEM])
        return cases.for_users_of(model.log, self.log).renumbered(rows)

    def ask(self, cases: Cases, model: Published, counts: bool = True) -> Array:
        """(cases, depth) items, best first. One that the other side lacks is -1."""
        own_ids = model.catalog.table[Columns.ITEM]
        requests = self.for_model(cases, model).requests
        rows = np.append(positions(own_ids, self.item_ids), -1)
        if not (model.blend and counts):
            return np.asarray(rows[model.rank(requests, DEPTH, counts=False).items])
        offered = np.full((len(cases), min(DEPTH, len(own_ids))), -1)
        for some, then in rewound(model.blend.counts, self.learnable, requests, rows[:-1]):
            offered[some] = replace(model.blend, counts=then).rank(requests.take(some), DEPTH).items
        return np.asarray(rows[offered])

    def _baselines(self, question: Question, cases: Cases, policy: Policy, texts: Texts) -> dict[str, Array]:
        def ask() -> dict[str, Array]:
            counts = Counts.of(self.learnable, texts.reordered(self.item_ids), question == Question.SEARCH)
            return self._ask_baselines(cases, counts, policy)

        if question == Question.SEARCH:  # only one model is asked
            return ask()
        asked = cases.requests.histories.stops.tobytes()
        key = self.features.folder, self.item_ids, asked, policy.baselines, policy.offers_seen
        return self.kept.get(f"baselines for the {question}", key, ask)

    def _ask_baselines(self, cases: Cases, counts: Counts, policy: Policy) -> dict[str, Array]:
        offered = {baseline.name: np.full((len(cases), DEPTH), -1) for baseline in policy.baselines}
        for some, then in rewound(counts, self.learnable, cases.requests):
            found = rank_by_baselines(then, policy.baselines, cases.requests.take(some), DEPTH, policy.offers_seen)
            for name, items in found.items():
                offered[name][some] = items
        return offered

    def answers(self, cases: dict[Question, Cases], model: Published, theirs: dict[Question, Array]) -> list[Answers]:
        """Of a challenger and of the plain baselines, beside `theirs` of the champion."""
        assert model.blend
        answers = []
        for question, some in cases.items():
            policy = model.blend.combiner_of(question).policy
            answers.append(
                Answers(
                    question=question,
                    cases=some,
                    challenger=self.ask(some, model),
                    champion=theirs.get(question),
                    baselines=self._baselines(question, some, policy, model.catalog.texts),
                    network=self.ask(some.first(DESCRIBED_CASES), model, counts=False),
                    policy=policy,
                )
            )
        return answers

    def judgement(self, answers: list[Answers], has_champion: bool) -> Judgement:
        ids = self.item_ids.to_numpy(zero_copy_only=False)
        return judge(answers, ids, best_sellers(self.learnable), has_champion, not self.features.rows["judge"])


class Judged(BaseModel):
    judgement: Judgement
    scored: Scored
    remark: str  # what the model says of itself, in a sentence and in sections
    sections: list[Section]

    def completed(self, record: ModelRecord, champion: ModelRecord | None, tolerance: float) -> ModelRecord:
        """The challenger's record, with these figures."""
        figures: dict[str, Any] = {"metrics": record.metrics | self.scored.metrics}
        if champion and self.judgement.against_champion and record.metrics["warm_start"]:
            figures["decline"], is_worn = wear(champion.decline, self.judgement.against_champion, tolerance)
            figures["is_worn"] = is_worn or loses_to_baseline(self.judgement, tolerance)
        return record.model_copy(update=figures)


def model_bench(run: Run, sides: list[Draft], features: Features, name: str) -> Bench:
    """For the model of this name in each of the drafts. The first has the data."""
    item_ids = catalog_ids(run, sides[0].data)
    for side in sides[1:]:
        item_ids = item_ids.filter(positions(item_ids, catalog_ids(run, side.data)) >= 0)
    seen = [read_seen(run, side.models[name].folder) for side in sides]
    return Bench.of(run, sides[0].data, features, item_ids, seen)


def _ask_champion(
    run: Run, champion: Draft, name: str, bench: Bench, cases: dict[Question, Cases]
) -> dict[Question, Array]:
    with stored_model(run, champion, name) as (_, model):
        return {question: bench.ask(some, model) for question, some in cases.items()}


def judge_model(run: Run, draft: Draft, features: Features, name: str, champion: Draft | None) -> Judged:
    """`draft` has the challenger, and `champion` is the release that has its rival."""
    sides = [draft, champion] if champion else [draft]
    spec = SPECS[name]

    def build(_: str) -> Judged:
        bench = model_bench(run, sides, features, name)
        cases = bench.cases(spec.questions())
        theirs = _ask_champion(run, champion, name, bench, cases) if champion else {}
        with stored_model(run, draft, name) as (_stored, model):
            answers = bench.answers(cases, model, theirs)
        single = Cases.of_events(bench.log, np.flatnonzero(bench.chosen)).shuffled().first(DESCRIBED_CASES)
        method = spec.method(run.config.model_settings(name))
        remark, sections = method.describe(model.network, bench.for_model(single.without_repeats(), model))
        judgement = bench.judgement(answers, bool(champion))
        return Judged(
            judgement=judgement, scored=scored(spec.title, answers, judgement), remark=remark, sections=sections
        )

    inputs = features.folder, [model_parts(run, side, name) for side in sides]
    return run.workspace.step(f"{name}-judgement", inputs, Judged, build)
