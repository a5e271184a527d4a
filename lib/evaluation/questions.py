"""From events to the cases of each question: a search, the next visit, and the next item of a visit."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.cases import Cases
from sidflow.lib.features.sessions import later_in_group
from sidflow.lib.models.common.log import Log
from sidflow.lib.question import Question

CASES_A_USER = 50


def sampled(log: Log, events: Array) -> Array:
    """In a fixed random order, in which no user has much of a say."""
    events = np.random.default_rng(0).permutation(events)
    return events[later_in_group(log.users[events]) < CASES_A_USER]


def _as_sessions(log: Log, events: Array) -> Cases:
    """Each is asked as soon as the event before it has happened."""
    cases = Cases.of_events(log, events)
    return replace(cases, requests=replace(cases.requests, moments=log.times[events - 1]))


def _only(cases: dict[Question, Cases], questions: Collection[Question]) -> dict[Question, Cases]:
    return {question: each for question, each in cases.items() if question in questions and len(each)}


def _without_queries(cases: Cases) -> Cases:
    return replace(cases, requests=cases.requests.without_queries())


def after_cut(log: Log, future: Array, questions: Collection[Question]) -> dict[Question, Cases]:
    """From the (events,) `future`, which are later than all others. A user's next visit stands for all of theirs."""
    events = np.flatnonzero(future)
    firsts = events[np.searchsorted(log.users[events], log.users[events])]
    follows = events > log.histories.starts[log.users[events]]
    cases = {
        Question.SEARCH: _as_sessions(log, sampled(log, events[log.queries[events] >= 0])),
        Question.NEXT_VISIT: Cases.of_visits(log, events, firsts).shuffled(),
        Question.NEXT_ITEM: _without_queries(_as_sessions(log, sampled(log, events[follows]))),
    }
    return _only(cases, questions)


def in_visits(log: Log, chosen: Array, questions: Collection[Question]) -> dict[Question, Cases]:
    """From the (events,) `chosen`, which are whole visits. Each is asked for just before it begins."""
    events = np.flatnonzero(chosen)
    firsts = log.visit_starts[events]
    visits = Cases.of_visits(log, events, firsts)
    visits = replace(visits, requests=replace(visits.requests, moments=log.times[np.unique(firsts)]))
    cases = {
        Question.SEARCH: _as_sessions(log, sampled(log, events[log.queries[events] >= 0])),
        Question.NEXT_VISIT: visits.take(np.searchsorted(np.unique(firsts), sampled(log, np.unique(firsts)))),
        Question.NEXT_ITEM: _without_queries(_as_sessions(log, sampled(log, events[events > firsts]))),
    }
    return _only(cases, questions)


def one_by_one(log: Log, chosen: Array, questions: Collection[Question]) -> dict[Question, Cases]:
    """From (events,) `chosen` that a split by user or by query has taken out of their visits."""
    events = sampled(log, np.flatnonzero(chosen))
    cases = {
        Question.SEARCH: Cases.of_events(log, events[log.queries[events] >= 0]),
        Question.NEXT_VISIT: Cases.of_visits(log, events, events).shuffled(),
        Question.NEXT_ITEM: _without_queries(
            Cases.of_events(log, events[events > log.histories.starts[log.users[events]]])
        ),
    }
    if Question.NEXT_ITEM in questions and not log.is_timed and len(cases[Question.NEXT_ITEM]):
        del cases[Question.NEXT_VISIT]  # with no times, the two are one question
    return _only(cases, questions)
