"""The latest run of a flow and how it ended, for `status`. No run reads it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from sidflow.lib.errors import first_lines, is_from_a_service
from sidflow.storage.workspace import Workspace

logger = logging.getLogger(__name__)
LATEST = "latest-run.json"


class Entry(BaseModel):
    id: str
    flow: str
    started: datetime
    ended: datetime | None = None
    outcome: str = "running"  # or published, unchanged, held, stale, failed or stopped
    message: str = ""


def _lock_file(workspace: Workspace, entry: Entry) -> Path:
    return workspace.home / "locks" / f"run-{entry.id}"


def _write(workspace: Workspace, entry: Entry) -> None:
    """The disk or the bucket may be what has failed, and the run's own error says more."""
    try:
        workspace.write(LATEST, entry)
    except Exception as error:
        if not isinstance(error, OSError) and not is_from_a_service(error):
            raise
        logger.warning("The run could not be recorded for `sidflow status`: %s", first_lines(error))


@contextmanager
def recorded(workspace: Workspace, flow: str, run_id: str) -> Iterator[Entry]:
    """Set the entry's outcome and message before the block ends. An error sets them by itself."""
    entry = Entry(id=run_id, flow=flow, started=datetime.now(UTC))
    with FileLock(_lock_file(workspace, entry)):
        _write(workspace, entry)
        try:
            yield entry
        except Exception as error:
            entry.outcome = "failed"
            entry.message = first_lines(error)
            raise
        finally:
            if entry.outcome == "running":
                entry.outcome = "stopped"
            entry.ended = datetime.now(UTC)
            _write(workspace, entry)
    _lock_file(workspace, entry).unlink(missing_ok=True)


def latest_run(workspace: Workspace) -> Entry | None:
    """One that was killed is known for that only in its own home, where it has left a lock that nothing holds."""
    entry = workspace.read(Entry, LATEST)
    if entry and entry.outcome == "running" and _lock_file(workspace, entry).exists():
        try:
            with FileLock(_lock_file(workspace, entry), timeout=0):
                entry.outcome = "stopped"
            _lock_file(workspace, entry).touch()
        except Timeout:
            pass
    return entry
