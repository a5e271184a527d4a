"""How the input files were read, in words."""

from sidflow.storage.records import Data, Reading, Release
from sidflow.storage.workspace import Workspace
from sidflow.tasks.ingest.checks import rejections

MOST_FILES = 5


def _file_note(reading: Reading, rows: str, rejects: str) -> str:
    note = f"{reading.source}: {reading.rows:,} {rows} read, {sum(reading.rejected.values()):,} rejected"
    note += f", {reading.ignored:,} ignored." if reading.ignored else "."
    note += "".join(f" It {remark}." for remark in reading.notes)
    if reading.rejected:
        note += f" Rejected: {rejections(reading)}; see {rejects}."
    return note


def _total_note(readings: list[Reading], rows: str, said: str) -> str:
    kept = sum(reading.rows for reading in readings)
    rejected = sum(sum(reading.rejected.values()) for reading in readings)
    remarks = dict.fromkeys(remark for reading in readings for remark in reading.notes if remark not in said)
    note = f"In all {len(readings):,} files: {kept:,} {rows} read, {rejected:,} rejected."
    return note + "".join(f" Some file {remark}." for remark in remarks)


def reading_notes(workspace: Workspace, data: Data, parent: Release | None) -> list[str]:
    """How the files that are new to this release were read."""
    consumed = {log.content for log in parent.data.logs} if parent else set()
    logs = [(log.reading, log.folder) for log in data.logs if log.content not in consumed]
    tables = [(reading, each.folder) for each in (data.catalog, data.users) if each for reading in each.readings]
    notes = []
    for kind, group in ("events", logs), ("rows", tables):
        # The files with most to report come first.
        for reading, folder in sorted(group, key=lambda pair: -sum(pair[0].rejected.values()))[:MOST_FILES]:
            notes.append(_file_note(reading, kind, workspace.at(folder, "rejects")))
        if len(group) > MOST_FILES:
            notes.append(_total_note([reading for reading, _ in group], kind, " ".join(notes)))
    return notes
