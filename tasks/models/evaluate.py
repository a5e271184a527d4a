"""Score releases' models, the plain baselines and a user's own rankings on events that are not ingested."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.counts.evidence import Counts
from sidflow.lib.counts.texts import Texts
from sidflow.lib.errors import InputError
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import TWO_SIDED_95, standard_error
from sidflow.lib.evaluation.questions import after_cut
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import IdMap, positions
from sidflow.lib.models import SPECS, title_of
from sidflow.lib.models.blend.ranker import rank_by_baselines
from sidflow.lib.models.blend.rehearsal import rehearse
from sidflow.lib.models.common.log import Log
from sidflow.lib.question import Question
from sidflow.lib.ragged import Ragged
from sidflow.lib.text import normalize_queries
from sidflow.readers.rankings import Rankings
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.tasks.features.histories import latest_events
from sidflow.tasks.features.split import split_events
from sidflow.tasks.models.parts import catalog_ids, release_texts
from sidflow.tasks.models.served import served_model

logger = logging.getLogger(__name__)
MOST_CASES = 50_000  # of each question
LONGEST_HISTORY = 200  # that a request for the next item gives


class Answered(NamedTuple):
    name: str
    kind: str  # model, baseline or yours
    release: int | None
    offered: Array  # (cases, k) items, or -1


def _users(*tables: pa.Table) -> tuple[pa.Table, list[Array]]:
    """A row for each user of the tables and each anonymous event; and for each table, its events' rows."""
    ids = pa.concat_arrays([table[Columns.USER].combine_chunks() for table in tables]).dictionary_encode()
    rows = np.array(ids.indices.fill_null(-1), np.int64)
    anonymous = int((rows < 0).sum())
    rows[rows < 0] = len(ids.dictionary) + np.arange(anonymous)
    users = pa.table({Columns.USER: pa.concat_arrays([ids.dictionary, pa.nulls(anonymous, pa.string())])})
    return users, np.split(rows, np.cumsum([len(table) for table in tables[:-1]]))


def _log(users: pa.Table, owners: Array, events: pa.Table, item_ids: pa.Array) -> Log:
    order = np.argsort(owners, kind="stable")
    return Log.of(users, owners[order], events.take(order), item_ids)


@dataclass
class Trial:
    """The cases that some later events give. Its items are the catalog's, and then those that it lacks."""

    item_ids: pa.Array
    past: Log
    cases: dict[Question, Cases]
    only_new: bool
    notes: list[str]

    @classmethod
    def of(cls, run: Run, release: Release, events: pa.Table, only_new: bool) -> Self:
        history = latest_events(run, split_events(run, release.data))
        known = catalog_ids(run, release.data)
        named = pc.unique(events[Columns.ITEM])
        item_ids = pa.concat_arrays([known, named.filter(positions(named, known) < 0)])
        queries = normalize_queries(events[Columns.QUERY].combine_chunks())
        events = events.drop_columns(Columns.QUERY).append_column(Columns.QUERY, queries)
        users, owners = _users(history, events)
        past = _log(users, owners[0], history, item_ids)
        future = _log(users, owners[1], events, item_ids)
        log, is_future = past.followed_by(future)
        cases = after_cut(log, is_future, list(Question))
        if visits := cases.get(Question.NEXT_VISIT):
            cases[Question.NEXT_VISIT] = visits.take(np.flatnonzero(visits.requests.histories.lengths))
        if searches := cases.get(Question.SEARCH):  # they are asked by user_id, with the stored history
            stored = past.requests_of(searches.requests.users)
            cases[Question.SEARCH] = replace(searches, requests=replace(stored, queries=searches.requests.queries))
        if only_new:
            cases = {question: each.without_repeats() for question, each in cases.items()}
        cases = {question: each.first(MOST_CASES) for question, each in cases.items() if len(each)}
        if not cases:
            raise InputError("The events give nothing to ask: no query, no known user, and no user with two events.")

        notes = []
        if unknown := int((future.items >= len(known)).sum()):
            notes.append(
                f"{unknown:,} of the {len(future):,} events name items that the catalog lacks: they are misses."
            )
        if past.is_timed and future.is_timed and (older := int((future.times < past.end).sum())):
            notes.append(f"{older:,} events are older than the release's newest. If it learned them, they flatter it.")
        return cls(item_ids, past, cases, only_new, notes)

    def _user_ids(self, cases: Cases) -> list[str | None]:
        return self.past.user_ids.take(cases.requests.users).to_pylist()  # type: ignore[no-any-return]

    def _rows(self, rankings: list[list[str]], k: int) -> Array:
        items = IdMap(self.item_ids)
        return Ragged.of_lists([items.rows(each[:k]) for each in rankings]).padded(k)

    def _frame(self, question: Question, inputs: tuple[str, ...]) -> pd.DataFrame:
        cases = self.cases[question]
        frame = pd.DataFrame({Columns.USER: self._user_ids(cases)}, dtype=object)
        if question == Question.SEARCH:
            frame[Columns.QUERY] = cases.requests.queries.to_pylist()
        if question == Question.NEXT_ITEM:
            ids = self.item_ids.to_numpy(zero_copy_only=False)
            histories = cases.requests.histories.last(LONGEST_HISTORY)
            frame["history"] = [ids[histories[row]].tolist() for row in range(len(cases))]
        return frame[[name for name in frame if name in inputs]]

    def by_models(self, run: Run, release: Release, k: int) -> Iterator[tuple[Question, Answered]]:
        """Through the interface of the registered models."""
        params: dict[str, Any] = {"k": k}
        for name in (name for name in ("encoder", *SPECS) if name in release.models):
            inputs = SPECS[name].inputs if name in SPECS else (Columns.QUERY,)
            able = SPECS[name].questions() if name in SPECS else [Question.SEARCH]
            if asked := [question for question in self.cases if question in able]:
                logger.info("%s of release %d: answering", title_of(name), release.number)
                model = served_model(run, release, name)
                for question in asked:
                    own = params | {"exclude_seen": True} if self._drops_seen(question) else params
                    found = model.predict(self._frame(question, inputs), own)["item_ids"].tolist()
                    yield question, Answered(name, "model", release.number, self._rows(found, k))

    def _drops_seen(self, question: Question) -> bool:
        return self.only_new and question != Question.SEARCH

    def by_baselines(self, run: Run, release: Release, k: int) -> Iterator[tuple[Question, Answered]]:
        """Each is tuned on the release's validation events, and then counts all of its events."""
        logger.info("Tuning the plain baselines")
        texts = Texts.of(self.item_ids, store.read_table(release_texts(run, release)))
        counts = Counts.of(self.past.where(self.past.roles != Role.SURPLUS), texts)
        for rehearsal in rehearse(self.past.learnable(), texts, None, list(self.cases)):
            question = rehearsal.question
            offers_seen = rehearsal.offers_seen and not self._drops_seen(question)
            requests = self.cases[question].requests
            for name, offered in rank_by_baselines(counts, rehearsal.baselines(), requests, k, offers_seen).items():
                yield question, Answered(name, "baseline", release.number, offered)

    def by_rankings(self, name: str, rankings: Rankings, k: int) -> Iterator[tuple[Question, Answered]]:
        """A case that they do not cover is a miss."""
        answered = False
        for question in (each for each in self.cases if each != Question.NEXT_ITEM):
            cases = self.cases[question]
            keys = list(zip(self._user_ids(cases), cases.requests.queries.to_pylist(), strict=True))
            found = [rankings.get((user, query)) or rankings.get((None, query), []) for user, query in keys]
            if missing := found.count([]):
                if missing == len(found):
                    continue
                self.notes.append(
                    f"{name} has no ranking for {missing:,} of the {len(found):,} cases of the {question}."
                )
            answered = True
            yield question, Answered(name, "yours", None, self._rows(found, k))
        if not answered:
            raise InputError(f"{name} has a ranking for none of the events' queries and known users.")

    def scores(self, question: Question, answers: list[Answered], k: int) -> list[dict[str, Any]]:
        """A row for each, the strongest baseline first. `gain` is the paired difference from its NDCG."""
        cases = self.cases[question]

        def with_interval(name: str, values: Array) -> dict[str, float]:
            mean = float(values.mean())
            spread = TWO_SIDED_95 * standard_error(values, cases.requests.users)
            lowest = -1 if name == "gain" else 0
            return {name: mean, f"{name}_low": max(lowest, mean - spread), f"{name}_high": min(1, mean + spread)}

        figures = [cases.figures(each.offered, k) for each in answers]
        order = sorted(range(len(answers)), key=lambda n: (answers[n].kind != "baseline", -figures[n]["ndcg"].mean()))
        rows = []
        strongest = figures[order[0]]["ndcg"]
        for number in order:
            name, kind, release, _ = answers[number]
            row: dict[str, Any] = {"task": "search" if question == Question.SEARCH else "recommend"}
            row |= {"question": question.value, "name": name, "kind": kind, "release": release, "cases": len(cases)}
            for metric, values in (figures[number] | {"gain": figures[number]["ndcg"] - strongest}).items():
                row |= with_interval(metric, values)
            rows.append(row)
        return rows
