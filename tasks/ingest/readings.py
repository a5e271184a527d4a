"""How the input files were read, in words."""

from sidflow.storage.records import Data, Release
from sidflow.storage.workspace import Workspace
from sidflow.tasks.ingest.checks import rejections

MOST_FILES = 5


def reading_notes(workspace: Workspace, data: Data, parent: Release | None) -> list[str]:
    """How the files that are new to this release were read."""
    consumed = {log.content for log in parent.data.logs} if parent else set()
    logs = [(log.reading, log.folder) for log in data.logs if log.content not in consumed]
    tables = [(reading, each.folder) for each in (data.catalog, data.users) if each for reading in each.readings]
    notes = []
    for kind, group in ("events", logs), ("rows", tables):
        # The files with most to report come first.
        for reading, folder in sorted(group, key=lambda pair: -sum(pair[0].rejected.values()))[:MOST_FILES]:
            note = f"{reading.source}: {reading.rows:,} {kind} read, {sum(reading.rejected.values()):,} rejected"
            note += f", {reading.ignored:,} ignored." if reading.ignored else "."
            note += "".join(f" It {remark}." for remark in reading.notes)
            notes.append(
                note
                + (
                    f" Rejected: {rejections(reading)}; see {workspace.at(folder, 'rejects')}."
                    if reading.rejected
                    else ""
                )
            )
        if len(group) > MOST_FILES:
            rows, rejected = (
                sum(counts) for counts in zip(*((r.rows, sum(r.rejected.values())) for r, _ in group), strict=True)
            )
            remarks = "".join(
                f" Some file {remark}."
                for remark in {remark for r, _ in group for remark in r.notes if remark not in " ".join(notes)}
            )
            notes.append(f"In all {len(group):,} files: {rows:,} {kind} read, {rejected:,} rejected.{remarks}")
    return notes
