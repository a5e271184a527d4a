"""Gather the figures that the release policy needs of the new days and tables, and return its findings."""

from typing import NamedTuple, Self

from sidflow.lib.release.days import Day, Span, day_findings, day_notes, latest_days
from sidflow.lib.release.findings import Finding
from sidflow.lib.release.tables import Baseline, Tables, table_findings
from sidflow.run import Run
from sidflow.storage.records import Data, Draft, Release
from sidflow.tasks.features.days import count_traffic, earlier_spans, is_past, new_spans, sample_events, top_item
from sidflow.tasks.models.daily_scores import score_champions


class Review(NamedTuple):
    """What was found of the days that are new to a release."""

    data: Data  # with every suspect day named
    days: list[Day]  # those that the release records
    sound: list[Day]  # of the new ones
    findings: dict[Span, list[Finding]]  # of the days that were not suspect before
    notes: list[Finding]

    @classmethod
    def of_nothing(cls, data: Data, days: list[Day]) -> Self:
        return cls(data, days, [], {}, [])


def _earlier_days(run: Run, parent: Release) -> list[Day]:
    """A first release has checked none, so its last days are looked at now."""
    if parent.days:
        return parent.days
    days = count_traffic(run, parent.data, earlier_spans(parent.data), None)
    samples = sample_events(run, parent.data, days)
    return [day.but(top=top_item(run, parent.data, sample)) for day, sample in zip(days, samples, strict=True)]


def _judged_scores(release: Release) -> dict[str, float]:
    metrics = {name: model.metrics for name, model in release.models.items()}
    # Before format 3, every case was one event.
    scores = {name: own.get("event_ndcg_10", own.get("ndcg_10", 0)) for name, own in metrics.items()}
    return scores | {"encoder": release.generation.metrics.get("encoder_ndcg_10", 0)}


def review_days(run: Run, data: Data, parent: Release) -> Review:
    """Check each new or changed day, and score the champions on it, before anything learns from it."""
    spans = new_spans(run, parent.data, data)
    contents = {None, *(log.content for log in data.logs)}
    suspect = [span for span in parent.data.suspect if span not in spans and span.content in contents]
    if not spans:
        return Review.of_nothing(data.suspecting(suspect), parent.days)
    days = _earlier_days(run, parent)
    sound = []
    findings = {}
    counted = count_traffic(run, data, spans, parent.baseline.traffic_since)
    samples = sample_events(run, data, counted)
    scored = score_champions(run, parent, samples)
    for day, sample, scores in zip(counted, samples, scored.scores, strict=True):
        day = day.but(top=top_item(run, data, sample), scores=scores)
        if is_past(day.span, parent.data) and day.span not in parent.data.suspect:
            day = day.but(usual_events=None)  # a quiet day of the past is no news when its file is read again
        others = [each for each in days if each.span not in suspect]
        found = day_findings(day, others, _judged_scores(parent), run.config.gates)
        days = latest_days(days, day)
        if not found:
            sound.append(day)
            continue
        suspect.append(day.span)
        if day.span not in parent.data.suspect:
            findings[day.span] = found
    return Review(data.suspecting(suspect), days, sound, findings, scored.problems + day_notes(sound))


def _tables(draft: Draft) -> Tables:
    crowding = max(level.crowding for level in draft.diagnosis.levels)
    return Tables(draft.generation.number, draft.ids.items, draft.data.events, crowding)


def accepted_baseline(draft: Draft) -> Baseline:
    """For the gates to compare with, once these tables are accepted as they are."""
    return Baseline(catalog_sizes=[draft.ids.items], crowding=_tables(draft).crowding)


def gate_tables(run: Run, draft: Draft, parent: Release) -> list[Finding]:
    return table_findings(_tables(draft), _tables(parent), draft.changes, parent.baseline, run.config.gates)
