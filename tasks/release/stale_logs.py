"""Tell a run on a schedule that its logs have stopped arriving."""

from datetime import UTC, datetime, timedelta

from sidflow.lib.release.staleness import Delivery, allowed_age, in_words, is_in_regular_use
from sidflow.storage.records import Release
from sidflow.storage.releases import all_releases
from sidflow.storage.workspace import Workspace

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _deliveries(releases: list[Release]) -> list[Delivery]:
    first: dict[object, Delivery] = {}
    for release in releases:
        newest = release.data.newest
        first.setdefault(newest or release.data.events, Delivery(release.created, newest or release.created))
    return list(first.values())


def stale_logs(workspace: Workspace, release: Release, is_scheduled: bool, now: datetime) -> str | None:
    """What to tell, if anything. `release` is the published one; a held one's events have arrived all the same."""
    data = release.data
    choice = workspace.config.alerts.stale_logs
    if choice == "never" or workspace.config.as_of or not data.events:
        return None
    deliveries = _deliveries(all_releases(workspace))
    if choice == "auto" and not is_scheduled and not is_in_regular_use(deliveries):
        return None
    age = now - max(each.newest for each in deliveries)
    days = (EPOCH + timedelta(days=day) for day in data.days)
    allowed = allowed_age(deliveries, (log.last for log in data.logs if log.last), days)
    if age <= allowed:
        return None
    return (
        f"The logs have stopped arriving: the newest event is {in_words(age)} old, where their rhythm allows "
        f"{in_words(allowed)}. Check what writes to {', '.join(workspace.config.inputs.events)}."
    )
