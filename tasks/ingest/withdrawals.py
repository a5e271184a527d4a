"""Which ingested files a user means, and what leaves the log with them."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage.records import LogIndex, Withdrawal
from sidflow.tasks.ingest.counting import count_once
from sidflow.tasks.ingest.versions import kept_name


def _named(location: str, names: Iterable[str]) -> list[str]:
    """By the index alone, since the files may be gone. A name with brackets is a file first, a glob second."""
    names = list(names)
    if plainly := [name for name in names if name == location or name.startswith(f"{location}/")]:
        return plainly
    # A glob may match the file or one of its folders. `**/` may stand for none or several.
    patterns = {location.replace("**/", "*/" * depth) for depth in range(8)}
    paths = {name: [PurePosixPath(name), *PurePosixPath(name).parents] for name in names}
    return [name for name in names if any(path.match(pattern) for path in paths[name] for pattern in patterns)]


def earlier_versions(source: str, index: LogIndex) -> list[str]:
    return [name for name, log in index.files.items() if name == kept_name(source, log)]


def files_to_withdraw(locations: Iterable[str], index: LogIndex) -> list[str]:
    """A location that is already withdrawn names none, and is no error."""
    names = []
    for location in locations:
        found = _named(location, index.files)
        if not found and not _named(location, (each.source for each in index.withdrawn)):
            base = location.rpartition("/")[2]
            alike = [name for name in index.files if base in name.rpartition("/")[2]] or list(index.files)[-3:]
            known = f" Ingested logs include {', '.join(alike[:3])}." if alike else ""
            raise InputError(
                f"{location} was never ingested as a log, so nothing was withdrawn. A file that was renamed goes by "
                f"its new name, and one whose run was held need only be deleted.{known}"
            )
        names += found
    return list(dict.fromkeys(names))


def _events(run: Run, index: LogIndex) -> int:
    return sum(log.events for log in count_once(run, index)[0])


def plan_withdrawal(run: Run, index: LogIndex, names: list[str]) -> tuple[list[Withdrawal], int, int]:
    """The records to add to the index, the events that leave, and those that stay because other files hold them."""
    index = count_once(run, index)[1]
    own = {name: log for name, log in index.files.items() if name in names}
    rest = index.model_copy(update={"files": {name: log for name, log in index.files.items() if name not in own}})
    leaving = _events(run, index) - _events(run, rest)
    staying = _events(run, index.model_copy(update={"files": own})) - leaving
    withdrawals = [
        Withdrawal(
            source=name,
            content=log.content,
            stamp=log.stamp,
            took_events=leaving > 0,
            since=None if log.reading.timeless else log.first,
        )
        for name, log in own.items()
    ]
    return withdrawals, leaving, staying
