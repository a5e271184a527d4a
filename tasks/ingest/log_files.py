"""Reading log files into the workspace, side by side: on this machine's cores, or on a cluster's executors."""

from collections.abc import Sequence
from typing import NamedTuple

from sidflow.config import Events, Inputs
from sidflow.erasure.ingest import without_forgotten
from sidflow.erasure.register import Register, read_register
from sidflow.readers import files
from sidflow.readers.events import read_events
from sidflow.run import Run
from sidflow.runners import LocalRunner
from sidflow.storage import store
from sidflow.storage.records import LogFile
from sidflow.tasks.ingest.stored_events import time_range

FILES_AT_ONCE = 256  # a run that fails keeps what earlier groups have read
EVENT_BYTES = 20  # roughly, in a compressed file


class NewFile(NamedTuple):
    source: str
    content: str
    stamp: str

    def is_here(self) -> bool:
        """An executor may lack a local path, or have another file there."""
        return store.is_remote(self.source) or (store.exists(self.source) and files.digest(self.source) == self.content)


class _Reader(NamedTuple):
    root: str
    inputs: Inputs
    events: Events
    settings: str  # their fingerprint
    forgotten: Register | None

    def read(self, file: NewFile, folder: str) -> LogFile:
        with without_forgotten(self.forgotten, self.root, folder) as draft:
            reading = read_events(file.source, draft, self.inputs, self.events)
        return LogFile(
            folder=folder,
            content=file.content,
            settings=self.settings,
            stamp=file.stamp,
            reading=reading,
            lineage=file.content,
            **time_range(f"{self.root}/{folder}"),
        )


def _read_group(run: Run, reader: _Reader, new: Sequence[NewFile], queries: Sequence[str]) -> list[LogFile]:
    def build(folders: dict[int, str]) -> list[LogFile]:
        jobs = [(new[number], folder) for number, folder in folders.items()]
        runner = run.events_runner(sum(store.size(file.source) for file, _ in jobs) // EVENT_BYTES)
        if isinstance(runner, LocalRunner):
            return runner.map(lambda _, job: reader.read(*job), jobs, "ingest")
        logs = runner.map(lambda _, job: reader.read(*job) if job[0].is_here() else None, jobs, "ingest")
        return [log or reader.read(*job) for log, job in zip(logs, jobs, strict=True)]

    inputs = [(file.source, file.content, reader.settings, queries) for file in new]
    return run.workspace.steps("events", inputs, LogFile, build)


def read_log_files(run: Run, new: Sequence[NewFile], settings: str, queries: Sequence[str] = ()) -> list[LogFile]:
    """`queries` are the contents of the files that their events' queries may be in."""
    reader = _Reader(run.workspace.root, run.config.inputs, run.config.events, settings, read_register(run.workspace))
    groups = (new[start : start + FILES_AT_ONCE] for start in range(0, len(new), FILES_AT_ONCE))
    return [log for group in groups for log in _read_group(run, reader, group, queries)]
