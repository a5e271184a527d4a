"""Yesterday's champions on today's events: the one figure that nothing was fitted to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.evaluation.paired import standard_error
from sidflow.lib.evaluation.questions import sampled
from sidflow.lib.evaluation.ranking import ndcg, target_ranks
from sidflow.lib.features.sessions import microseconds
from sidflow.lib.idmap import positions
from sidflow.lib.models import SPECS
from sidflow.lib.models.common.log import Log
from sidflow.lib.models.common.requests import Requests
from sidflow.lib.release.challengers import DEPTH
from sidflow.lib.release.days import FEWEST_EVENTS, Score
from sidflow.lib.release.findings import Finding, note
from sidflow.run import Run
from sidflow.storage.records import Release
from sidflow.tasks.models.parts import stored_model

if TYPE_CHECKING:
    from sidflow.lib.models.published import Published
    from sidflow.lib.models.stored import Stored
    from sidflow.serving.encoder import SearchModel

CASES = 1000  # of each day


class Ranks(NamedTuple):
    """Of some of a sample's events."""

    own: Array
    users: Array
    by_counting: Array | None = None


Rank = Callable[[pa.Table, Array], Ranks]  # from a sample, and which of its events to ask about


class DailyScores(NamedTuple):
    scores: list[dict[str, Score]]  # for each sample, by model
    problems: list[Finding]


def _rank_searches(model: SearchModel, sample: pa.Table, wanted: Array) -> Ranks:
    """The queries whose item the catalog has."""
    assert model.blend
    rows = np.flatnonzero(wanted & np.asarray(sample[Columns.QUERY].is_valid()))
    cases = sample.take(np.random.default_rng(0).permutation(rows)[:CASES])
    targets = positions(cases[Columns.ITEM], model.catalog.table[Columns.ITEM])
    known = targets >= 0
    requests = Requests.of_queries(cases[Columns.QUERY].filter(known).combine_chunks())
    return Ranks(
        own=target_ranks(model.blend.rank(requests, DEPTH).items, targets[known]),
        users=cases[Columns.OWNER].to_numpy()[known],
        by_counting=target_ranks(model.blend.by_counting(requests, DEPTH), targets[known]),
    )


def _rank_events(stored: Stored, model: Published, sample: pa.Table, wanted: Array) -> Ranks:
    """Each event as a request would have it: after its user's stored history, and for a model that takes a history,
    after the earlier events of the sample too."""
    inputs = SPECS[stored.description.name].inputs
    owners = sample[Columns.OWNER].to_numpy()
    user_ids = sample[Columns.USER].take(np.unique(owners, return_index=True)[1]).combine_chunks()
    users = stored.histories_of(user_ids).drop_columns(Columns.USER).append_column(Columns.USER, user_ids)
    item_ids = model.catalog.table[Columns.ITEM]
    read = [Columns.ITEM, Columns.TYPE, Columns.TIME, *{Columns.QUERY} & set(inputs)]
    past = Log.of_histories(users, item_ids)
    today = Log.of(users, owners, sample.select(read), item_ids)
    log, is_today = past.followed_by(today)
    chosen = np.zeros(len(log), bool)
    chosen[is_today] = wanted[today.rows]
    # Only where it has something to go by, so that a rush of new shoppers is no collapse.
    stored_lengths = past.histories.lengths[log.users]
    if "history" in inputs:
        chosen &= (np.arange(len(log)) > log.histories.starts[log.users]) | (log.queries >= 0)
    else:
        chosen &= stored_lengths > 0
    events = sampled(log, np.flatnonzero(chosen))[: 2 * CASES]
    cases = Cases.of_events(log, events)
    if "history" not in inputs:
        cases = replace(cases, requests=past.requests_of(log.users[events]))
    if not model.offers_seen(cases.requests).all():
        cases = cases.without_repeats()
    cases = cases.first(CASES)
    asked = cases.for_users_of(model.log, log)
    plain = target_ranks(model.blend.by_counting(asked.requests, DEPTH), asked.targets) if model.blend else None
    return Ranks(asked.ranks(model), cases.requests.users, plain)


@contextmanager
def _ranker(run: Run, release: Release, name: str) -> Iterator[Rank]:
    if name not in SPECS:
        from sidflow.tasks.models.served import served_model  # this imports MLflow

        yield partial(_rank_searches, cast("SearchModel", served_model(run, release, name)))
        return
    with stored_model(run, release, name) as (stored, model):
        yield partial(_rank_events, stored, model)


def _score(rank: Rank, sample: pa.Table, trained_until: datetime | None) -> Score | None:
    """On the events after its training; or for a day that it has passed, such as a corrected one, on all."""
    later = np.ones(len(sample), bool)
    if trained_until:
        later = np.asarray(sample[Columns.TIME].is_null()) | (microseconds(sample) > 1e6 * trained_until.timestamp())
    ranks, users, by_counting = rank(sample, later if later.any() else ~later)
    if len(ranks) < FEWEST_EVENTS:
        return None
    values = ndcg(ranks, DEPTH)
    baseline = None if by_counting is None else float(ndcg(by_counting, DEPTH).mean())
    return Score(float(values.mean()), standard_error(values, users), len(ranks), bool(later.any()), baseline)


def score_champions(run: Run, release: Release, samples: list[pa.Table]) -> DailyScores:
    """A champion that cannot be scored holds up nothing."""
    scores: list[dict[str, Score]] = [{} for _ in samples]
    problems = []
    large = [number for number, sample in enumerate(samples) if len(sample) >= FEWEST_EVENTS]
    for name, record in release.models.items():
        if name == "tokenizer" or not large:
            continue
        try:
            with _ranker(run, release, name) as rank:
                for number in large:
                    if score := _score(rank, samples[number], record.trained_until):
                        scores[number][name] = score
        except Exception as error:
            problems.append(note(f"The {name} champion could not be scored on the new events: {error!r:.300}."))
    return DailyScores(scores, problems)
