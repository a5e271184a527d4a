"""What became of a run, or what a release is: as JSON, as lines of text and as Markdown."""

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS, title_of
from sidflow.lib.release.findings import FEED_FAULTS
from sidflow.lib.release.staleness import in_words
from sidflow.storage import store
from sidflow.storage.records import Release
from sidflow.storage.releases import read_manifest
from sidflow.storage.workspace import OVERVIEW, Workspace


@dataclass(frozen=True)
class Outcome:
    """What a run, or a part of one, has done. The outcomes of parts add up."""

    releases: list[Release] = field(default_factory=list)  # published or held, in order
    notes: list[str] = field(default_factory=list)
    failures: dict[str, Exception] = field(default_factory=dict)  # by model, or of the `exports`
    current: Release | None = None  # published when the run ended
    stale: str | None = None  # why the logs seem to have stopped arriving
    details: dict[str, Any] = field(default_factory=dict)  # more for --json

    def __add__(self, other: Outcome) -> Outcome:
        return Outcome(self.releases + other.releases, self.notes + other.notes, self.failures | other.failures)

    def ending_at(self, current: Release | None) -> Outcome:
        return replace(self, current=current)

    @property
    def held(self) -> list[Release]:
        return [release for release in self.releases if release.held]

    @property
    def published(self) -> list[Release]:
        return sorted((release for release in self.releases if not release.held), key=lambda each: each.number)

    @property
    def retrained(self) -> list[str]:
        return [name for release in self.releases for name in release.retrained]

    @property
    def status(self) -> Literal["published", "unchanged", "held", "stale", "failed"]:
        if self.failures:
            return "failed"
        if self.held:
            return "held"
        if self.stale:
            return "stale"
        return "published" if self.published else "unchanged"

    @property
    def release(self) -> Release:
        """The one that it is about: the first that is held, or else the published one."""
        release = self.held[0] if self.held else self.current
        assert release
        return release


class UnpublishedError(Exception):
    """Some of a run's work was not published. The Prefect run fails with the reasons."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        super().__init__(" ".join(problem_lines(outcome)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.outcome,)


class HeldError(UnpublishedError):
    """A gate held a release back. The command exits with 3."""


class ModelFailedError(UnpublishedError):
    """A model failed, and the run went on without it."""


class StaleLogsError(UnpublishedError):
    """The logs have stopped arriving. The command exits with 1."""


def exit_status(outcome: Outcome) -> int:
    if outcome.failures:
        return 2 if all(isinstance(error, InputError) for error in outcome.failures.values()) else 1
    if outcome.held:
        return 3
    return 1 if outcome.stale else 0


def describe(workspace: Workspace, release: Release) -> dict[str, Any]:
    readings = [log.reading for log in release.data.logs]
    readings += [reading for each in (release.data.catalog, release.data.users) if each for reading in each.readings]
    return release.model_dump(
        mode="json", include={"created", "parent", "changes", "drift", "findings", "retrained", "mlflow_run"}
    ) | {
        "release": release.number,
        "held": release.held,
        "notes": release.notes,
        "suspect": [str(span) for span in release.data.suspect],
        "generation": release.generation.number,
        "as_of": release.data.as_of and release.data.as_of.isoformat(),
        "items": release.ids.items,
        "events": release.data.events,
        "newest_event": release.data.newest and release.data.newest.isoformat(),
        "rejected": sum(sum(reading.rejected.values()) for reading in readings),
        "fingerprint": release.data.fingerprint,
        "sizes": release.ids.scheme.sizes,
        "separators": release.ids.scheme.separators,
        "diagnosis": release.diagnosis.model_dump(),
        "metrics": release.generation.metrics,
        "models": {
            model.registered_name(name): {
                "version": model.version,
                "uri": f"models:/{model.registered_name(name)}/{model.version}",
            }
            | ({"metrics": model.metrics} if model.metrics else {})
            for name, model in release.models.items()
        },
        "sids": workspace.at(release.ids.folder, "sids"),
        "old_to_new": release.mapping and workspace.at(release.mapping, "rows"),
        "reports": {name: workspace.at(file) for name, file in release.reports.items()},
    }


def _drift(drift: dict[str, float]) -> str:
    rise = max(value for name, value in drift.items() if name.startswith("crowding"))
    parts = [
        f"{drift['changed_share']:.1%} of the catalog's items are new or changed",
        f"the codes have lost {drift['fit_loss']:z.1%} of the variance that they explained",
        f"the greatest change in a level's Gini is {rise:+z.2f}",
    ]
    if "recent_recall_10" in drift:
        parts.append(f"Recall@10 on recent queries is {drift['recent_recall_10']:.2f}")
    return f"Drift since the fit: {'; '.join(parts)}."


def published_line(workspace: Workspace) -> str:
    manifest = read_manifest(workspace)
    assert manifest.release
    moment = manifest.published_at or manifest.release.created
    return f"Release {manifest.release.number} is published, since {moment:%Y-%m-%d %H:%M} UTC."


def release_lines(workspace: Workspace, release: Release, with_changes: bool = True) -> list[str]:
    sizes = " x ".join(map(str, release.ids.scheme.sizes))
    levels = release.diagnosis.levels
    lines = [
        f"Generation {release.generation.number}: {release.ids.items:,} items, {sizes} codes.",
        f"{release.diagnosis.verdict} Gini by level: {', '.join(f'{level.gini:.2f}' for level in levels)}.",
    ]
    if release.diagnosis.coherence:
        lines.append(release.diagnosis.coherence.verdict)
    if newest := release.data.newest:
        when = f"{newest:%Y-%m-%d %H:%M} UTC, {in_words(datetime.now(UTC) - newest)} ago"
        lines.append(f"The log has {release.data.events:,} events, the newest from {when}.")
    if release.data.suspect:
        lines.append(f"Kept out of training as suspect: {', '.join(map(str, release.data.suspect))}.")
    if release.changes and with_changes:
        lines.append("IDs: " + ", ".join(f"{count:,} {kind}" for kind, count in release.changes.items()) + ".")
    if release.mapping and with_changes:
        lines.append(f"Old to new IDs: {workspace.at(release.mapping, 'rows')}")
    if release.drift:
        lines.append(_drift(release.drift))
    lines.append(
        "Models: " + ", ".join(f"{m.registered_name(n)} version {m.version}" for n, m in release.models.items()) + "."
    )
    lines += [f"{title_of(name)} report: {workspace.at(file)}" for name, file in release.reports.items()]
    if store.exists(workspace.at(OVERVIEW)):
        lines.append(f"All the releases on one page: {workspace.at(OVERVIEW)}")
    return lines


def held_line(release: Release) -> str:
    line = f"Release {release.number} is held, and not published. {' '.join(release.held)}"
    if release.promotable and any(each.holds and each.code in FEED_FAULTS for each in release.findings):
        line += " Correct the feed, and run again."
        if release.kind == "ids":
            return f"{line} If the change is meant, `sidflow promote {release.number}` overrules the gate."
    if not release.decision.advise_promotion:
        return line
    if release.kind == "day":
        way_out = f"Correct the files, or if they are right, run `sidflow promote {release.number}`."
        return f"{line} Nothing learns from those events. {way_out}"
    if release.kind == "model":
        return f"{line} To publish it all the same, run `sidflow promote {release.number}`."
    return f"{line} Publish it with `sidflow promote {release.number}`."


def failure_lines(outcome: Outcome) -> list[str]:
    return [
        f"The {name}{' model' if name in SPECS else ''} failed: {str(error).rstrip('.') or type(error).__name__}."
        for name, error in outcome.failures.items()
    ]


def problem_lines(outcome: Outcome) -> list[str]:
    return [*failure_lines(outcome), *map(held_line, outcome.held), *filter(None, [outcome.stale])]


def outcome_lines(workspace: Workspace, outcome: Outcome) -> list[str]:
    """What needs attention first."""
    lines = problem_lines(outcome)
    if len(outcome.published) == 1:
        lines.append(f"Published release {outcome.published[0].number}.")
    elif outcome.published:
        each = ", ".join(f"{release.number} ({release.contents})" for release in outcome.published)
        lines.append(f"Published releases {each}.")
    elif not outcome.failures and not outcome.held:
        lines.append(f"Nothing has changed: release {outcome.release.number} stays published.")
    lines += [text for release in outcome.releases for text in release.notes]
    for release in outcome.held:
        if release.kind == "model":
            for name in release.retrained:
                lines.append(
                    f"{title_of(name)} report of release {release.number}: {workspace.at(release.reports[name])}"
                )
    held_tables = [release for release in outcome.held if release.kind in ("ids", "generation")]
    shown = held_tables[0] if held_tables else outcome.current or outcome.release
    lines += [*outcome.notes, published_line(workspace)] if outcome.current else outcome.notes
    return [*lines, *release_lines(workspace, shown, shown.number in {each.number for each in outcome.releases})]


def describe_outcome(workspace: Workspace, outcome: Outcome) -> dict[str, Any]:
    """As `describe`, with the findings and the retrained models of all the run's releases."""
    return describe(workspace, outcome.release) | {
        "status": outcome.status,
        "published": [release.number for release in outcome.published],
        "retrained": outcome.retrained,
        "held": [text for release in outcome.releases for text in release.held],
        "notes": [*(text for release in outcome.releases for text in release.notes), *outcome.notes],
        "findings": [each.model_dump(mode="json") for release in outcome.releases for each in release.findings],
        "failed": {name: str(error) for name, error in outcome.failures.items()},
        "stale": outcome.stale,
        **outcome.details,
    }


def markdown(lines: list[str], release: Release, links: dict[str, dict[str, str]]) -> str:
    """Every sign that Markdown or HTML could act on becomes a character reference, so users' text stays text.

    The `links` are in groups, each with a name.
    """
    groups = [
        f"- {name}: " + ", ".join(f"[{text}](<{url}>)" for text, url in own.items()) for name, own in links.items()
    ]
    headline, *rest = (re.sub(r"[^\w ,]|_", lambda sign: f"&#{ord(sign[0])};", line) for line in lines)
    table = ["| level | codes | used | entropy | Gini | std |", "| --- " * 6 + "|"]
    for number, level in enumerate(release.diagnosis.levels, 1):
        table.append(
            f"| {number} | {level.size} | {level.used} | {level.entropy:.2f} | {level.gini:.3f} | {level.std:.1f} |"
        )
    return "\n".join([f"**{headline}**", "", *groups, *(f"- {line}" for line in rest), "", *table])
