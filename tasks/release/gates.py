"""Gates: the reasons to hold a release back."""

from datetime import datetime

import numpy as np

from sidflow.config import Gates
from sidflow.lib.arrays import Array
from sidflow.lib.evaluation.paired import Comparison
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Baseline, Release

RELEASES_REMEMBERED = 14
DAYS = 29
FEWEST_DAILY_EVENTS = 100


def _crowding(release: Release) -> float:
    return max(level.crowding for level in release.diagnosis.levels)


def accepted_baseline(release: Release, first: bool = False) -> Baseline:
    since = None if first else release.data.horizon
    return Baseline(catalog_sizes=[release.ids.items], crowding=_crowding(release), traffic_since=since)


def next_baseline(release: Release, parent: Release | None) -> Baseline:
    if parent is None:
        return accepted_baseline(release, first=True)
    sizes = [*parent.baseline.catalog_sizes, release.ids.items][-RELEASES_REMEMBERED:]
    return parent.baseline.model_copy(update={"catalog_sizes": sizes})


def _daily_events(run: Run, release: Release, end: datetime) -> Array:
    """Positive events in each 24 hours up to `end`, the latest first."""
    last_hour, days = (end.timestamp() - 1e-3) // 3600, np.zeros(DAYS)
    for log in release.data.logs:
        if log.last and (end - log.last).days <= DAYS:
            hours = store.read_table(run.at(log.folder, "hours"))
            ago = (last_hour - hours["hour"].to_numpy()).astype(int) // 24
            inside = (ago >= 0) & (ago < DAYS)
            days += np.bincount(ago[inside], hours["events"].to_numpy()[inside], DAYS)
    return days


def traffic_loss(days: Array) -> tuple[float, float]:
    """The latest day's fall from the usual day of the best earlier week, and that usual day."""
    earlier = np.trim_zeros(days[1:], "b")
    usual = max(
        (float(np.median(earlier[at : at + 7])) for at in range(0, max(1, len(earlier) - 6), 7) if len(earlier)),
        default=0,
    )
    return (1 - days[0] / usual if usual >= FEWEST_DAILY_EVENTS else 0), usual


def gate_data(run: Run, release: Release, parent: Release) -> list[str]:
    bounds, baseline, items, reasons = run.config.gates, parent.baseline, release.ids.items, []
    if _crowding(release) > max(bounds.max_crowding, baseline.crowding + 0.05):
        reasons.append(
            f"A level's Gini is {_crowding(release):.2f} above that of uniform codes (`gates.max_crowding`)."
        )
    if items < (1 - bounds.max_catalog_loss) * (peak := max(baseline.catalog_sizes)):
        reasons.append(f"The catalog fell from {peak:,} items to {items:,} (`gates.max_catalog_loss`).")
    elif release.changes["retired"] > bounds.max_retired * parent.ids.items:
        reasons.append(f"{release.changes['retired']:,} of {parent.ids.items:,} items are gone (`gates.max_retired`).")
    if release.data.events < (1 - bounds.max_traffic_loss) * parent.data.events:
        reasons.append(
            f"The log fell from {parent.data.events:,} events to {release.data.events:,}: was a file overwritten?"
        )
    elif (end := release.data.horizon) and end != parent.data.horizon:
        days = _daily_events(run, release, end)
        loss, usual = traffic_loss(
            days[: 2 + max(0, (end - baseline.traffic_since).days - 1)] if baseline.traffic_since else days
        )
        if loss > bounds.max_traffic_loss:
            reasons.append(f"Traffic fell from {usual:,.0f} events a day to {days[0]:,.0f} (`gates.max_traffic_loss`).")
    return reasons


def gate_challenger(model: str, result: Comparison, bounds: Gates) -> tuple[str, bool]:
    """The finding in words, and whether it holds the release back."""
    finding = f"The new {model} against the champion: {result.verdict}"
    figures = f"NDCG@10 of {result.challenger:.3f} against {result.champion:.3f} (+-{result.margin:.3f}), " * bool(
        result.margin
    )
    holds = result.verdict == "worse" or (result.verdict == "not judged" and bounds.unjudged == "hold")
    return f"{finding} ({figures}on {result.cases:,} events that neither trained on).", holds
