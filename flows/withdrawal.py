"""Taking ingested files out of the log, and publishing the tables without them."""

from sidflow.flows.drafts import update
from sidflow.lib.models import title_of
from sidflow.lib.release.findings import Code
from sidflow.run import Run
from sidflow.storage import releases
from sidflow.storage.records import Data, LogIndex, Manifest, Memory, Release
from sidflow.tasks.features.seen import read_seen
from sidflow.tasks.ingest.counting import count_once
from sidflow.tasks.ingest.logs import log_fields
from sidflow.tasks.ingest.tables import implied_catalog
from sidflow.tasks.ingest.withdrawals import earlier_versions, files_to_withdraw, plan_withdrawal
from sidflow.tasks.outcome import Outcome
from sidflow.tasks.release.gates import review_days
from sidflow.tasks.release.publish import following, publish, until_not_overtaken
from sidflow.tasks.sids.encoder import encoder_seen

MOST_NAMES = 5


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def _record(run: Run, locations: list[str]) -> Outcome:
    """From here on no run reads them, whatever becomes of the release."""
    index = releases.read_manifest(run.workspace).logs
    run.workspace.use(index)
    names = files_to_withdraw(locations, index)
    withdrawals, leaving, staying = plan_withdrawal(run, index, names)
    details = {"withdrawn": names, "events_withdrawn": leaving, "events_in_other_files": staying}
    if not names:
        return Outcome(notes=["Those files were withdrawn before."], details=details)

    def change(manifest: Manifest) -> None:
        manifest.logs = manifest.logs.withdrawing(withdrawals)

    index = releases.change_manifest(run.workspace, change).logs
    notes = [f"Withdrew {_listed(names)}: {leaving:,} events are out of the log."]
    if staying:
        notes.append(f"{staying:,} events stay, since other ingested files hold them too; deleted ones count.")
    for name in names:
        if earlier := earlier_versions(name, index):
            notes.append(f"What {name} held before it was rotated stays, as {_listed(earlier[::-1])}.")
    return Outcome(notes=notes, details=details)


def _remaining(run: Run, parent: Release, index: LogIndex) -> tuple[Data, LogIndex]:
    """The parent's data with the logs of the index. No file of the user's is read."""
    logs, index = count_once(run, index)
    old = parent.data
    catalog = parent.data.catalog
    if catalog.content == "implied" and old.vectors is None:
        left = implied_catalog(run, logs, None, old.as_of)
        catalog = left if left.rows else catalog  # a release needs items
    data = Data.of(catalog=catalog, users=old.users, vectors=old.vectors, **log_fields(logs, index, old.as_of))
    return data.suspecting(old.suspect), index


def _publish(run: Run, parent: Release, data: Data, index: LogIndex) -> Release:
    if data.suspect:  # a day may be sound now, or gone
        still = review_days(run, data, parent).data.suspect
        last = data.horizon and data.horizon.date()
        spans = [span for span in data.suspect if span in still and (not span.day or (last and span.day <= last))]
        data = data.suspecting(spans)
    memory = Memory(logs=index)
    if data.catalog.folder == parent.data.catalog.folder:
        return publish(run, following(run, parent).but(kind="ids", data=data, memory=memory), [])
    draft, findings = update(run, data, parent, parent)
    meant = Code.LOG_LOSS, Code.CATALOG_LOSS
    draft = draft.but(memory=memory, baseline=parent.baseline.model_copy(update={"catalog_sizes": [draft.ids.items]}))
    return publish(run, draft, [finding for finding in findings if finding.code not in meant])


def _model_notes(run: Run, release: Release, data: Data) -> list[str]:
    seen = {name: read_seen(run, model.folder) for name, model in release.models.items() if model.folder}
    notes = []
    if names := [title_of(name) for name, each in seen.items() if not each or each.has_withdrawn_events(data)]:
        notes.append(
            f"These models may have learned from withdrawn events: {', '.join(names)}. Each is trained from nothing at "
            "its next run, such as `sidflow run daily`, and stays published until that passes its gate."
        )
    if (encoder := encoder_seen(run, release)) and encoder.has_withdrawn_events(data):
        notes.append(
            "The encoder may have learned from withdrawn events, so that of the next generation starts from nothing. "
            "To have it now, with new IDs, run `sidflow run sids --set refit=always`."
        )
    return notes


def withdraw(run: Run, locations: list[str]) -> Outcome:
    def attempt() -> Outcome:
        parent = releases.published(run.workspace)
        manifest = releases.read_manifest(run.workspace)
        run.workspace.use(manifest.logs)
        data, index = _remaining(run, parent, manifest.logs)
        notes = _model_notes(run, parent, data) if data.withdrawn else []
        if manifest.frozen:
            return Outcome(notes=["The workspace is rolled back, so this shows in the next run's release.", *notes])
        if data.fingerprint == parent.data.fingerprint:
            return Outcome(notes=notes)
        return Outcome([_publish(run, parent, data, index)], notes)

    with run.workspace.lock("release"):
        releases.published(run.workspace)
        recorded = _record(run, locations)
        outcome = until_not_overtaken(attempt)
    current = releases.published(run.workspace)
    return Outcome(outcome.releases, recorded.notes + outcome.notes, current=current, details=recorded.details)
