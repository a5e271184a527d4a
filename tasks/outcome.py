"""What became of a run, or what a release is: as JSON, as lines of text and as Markdown."""

import re
from typing import Any, Literal

from pydantic import BaseModel

from sidflow.lib.models import title_of
from sidflow.storage.records import Release
from sidflow.storage.workspace import Workspace
from sidflow.tracking.registry import registered_name


class Outcome(BaseModel):
    status: Literal["published", "unchanged", "held"]
    release: Release
    notes: list[str] = []
    details: dict[str, Any] = {}  # more for --json

    def noting(self, note: str) -> "Outcome":
        return self.model_copy(update={"notes": [*self.notes, note]})


class HeldError(Exception):
    """A gate held the release back. The Prefect run fails with the reason, and the command exits with 3."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        super().__init__(f"Release {outcome.release.number} is held. {' '.join(outcome.release.held)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldError, (self.outcome,)


def describe(workspace: Workspace, release: Release) -> dict[str, Any]:
    readings = [log.reading for log in release.data.logs]
    readings += [reading for each in (release.data.catalog, release.data.users) if each for reading in each.readings]
    return release.model_dump(
        mode="json", include={"created", "parent", "changes", "drift", "held", "notes", "retrained", "mlflow_run"}
    ) | {
        "release": release.number,
        "generation": release.generation.number,
        "as_of": release.data.as_of and release.data.as_of.isoformat(),
        "items": release.ids.items,
        "events": release.data.events,
        "rejected": sum(sum(reading.rejected.values()) for reading in readings),
        "fingerprint": release.data.fingerprint,
        "sizes": release.ids.scheme.sizes,
        "separators": release.ids.scheme.separators,
        "diagnosis": release.diagnosis.model_dump(),
        "metrics": release.generation.metrics,
        "models": {
            registered_name(name): {
                "version": model.version,
                "uri": f"models:/{registered_name(name)}/{model.version}",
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
        f"{drift['changed_share']:.1%} of items new or changed",
        f"{drift['fit_loss']:.1%} of the fit lost",
        f"Gini {rise:+.2f}",
    ]
    if "recent_recall_10" in drift:
        parts.append(f"Recall@10 of {drift['recent_recall_10']:.2f} on recent queries")
    return f"Drift since the fit: {', '.join(parts)}."


def release_lines(workspace: Workspace, release: Release) -> list[str]:
    sizes, levels = " x ".join(map(str, release.ids.scheme.sizes)), release.diagnosis.levels
    lines = [
        f"Generation {release.generation.number}: {release.ids.items:,} items, {sizes} codes.",
        f"{release.diagnosis.verdict} Gini by level: {', '.join(f'{level.gini:.2f}' for level in levels)}.",
    ]
    if newest := max((log.last for log in release.data.logs if log.last), default=None):
        lines.append(f"The log has {release.data.events:,} events, the newest from {newest:%Y-%m-%d %H:%M} UTC.")
    if release.changes:
        lines.append("IDs: " + ", ".join(f"{count:,} {kind}" for kind, count in release.changes.items()) + ".")
    if release.mapping:
        lines.append(f"Old to new IDs: {workspace.at(release.mapping, 'rows')}")
    if release.drift:
        lines.append(_drift(release.drift))
    lines.append(
        "Models: " + ", ".join(f"{registered_name(n)} version {m.version}" for n, m in release.models.items()) + "."
    )
    return lines + [f"{title_of(name)} report: {workspace.at(file)}" for name, file in release.reports.items()]


def outcome_lines(workspace: Workspace, outcome: Outcome) -> list[str]:
    release = outcome.release
    way_out = f" Publish it with `sidflow promote {release.number}`." * release.promotable
    headline = {
        "published": f"Published release {release.number}.",
        "unchanged": f"Nothing has changed: release {release.number} stays published.",
        "held": f"Release {release.number} is held, and not published. {' '.join(release.held)}{way_out}",
    }[outcome.status]
    return [
        headline,
        *(release.notes if outcome.status != "unchanged" else ()),
        *outcome.notes,
        *release_lines(workspace, release),
    ]


def markdown(lines: list[str], release: Release) -> str:
    """Every sign that Markdown or HTML could act on becomes a character reference, so users' text stays text."""
    headline, *rest = (re.sub(r"[^\w ,]|_", lambda sign: f"&#{ord(sign[0])};", line) for line in lines)
    table = ["| level | codes | used | entropy | Gini | std |", "| --- " * 6 + "|"]
    for number, level in enumerate(release.diagnosis.levels, 1):
        table.append(
            f"| {number} | {level.size} | {level.used} | {level.entropy:.2f} | {level.gini:.3f} | {level.std:.1f} |"
        )
    return "\n".join([f"**{headline}**", "", *(f"- {line}" for line in rest), "", *table])
