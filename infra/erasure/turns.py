"""When erasure happens: once in each home for each revision of the register, while no run of that home is open.

It is a home's duty, and not only the tables', since each home has its own runs and may have its own registry.
"""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from sidflow.erasure.register import Register, enter_users, read_register
from sidflow.storage import store
from sidflow.storage.leases import Lease
from sidflow.storage.workspace import Workspace

if TYPE_CHECKING:
    from sidflow.erasure.everywhere import Removed
    from sidflow.lib.forgotten import Forgotten

logger = logging.getLogger(__name__)
ERASED = "erased-revision"


class Report(NamedTuple):
    removed: Removed
    not_found: list[str]
    forgotten_before: list[str]


def _lock_file(workspace: Workspace, name: str) -> Path:
    (workspace.home / "locks").mkdir(parents=True, exist_ok=True)
    return workspace.home / "locks" / name


@contextmanager
def _locked(workspace: Workspace, name: str, mode: int, wait: bool = True) -> Iterator[None]:
    """`Workspace.lock` has no shared mode. Without `wait`, a lock that is taken raises `BlockingIOError`."""
    with _lock_file(workspace, name).open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
            logger.info("Users are being forgotten; waiting for that, and for the open runs of this workspace")
            fcntl.flock(file, mode)
        yield


def _unfinished(workspace: Workspace) -> Register | None:
    register = read_register(workspace)
    if register and store.read_bytes(str(workspace.home / ERASED)) != register.revision.encode():
        return register
    return None


def _erase(workspace: Workspace, register: Register, users: Forgotten, wait: bool = True) -> Removed:
    with _locked(workspace, "runs", fcntl.LOCK_EX, wait):
        from sidflow.erasure.everywhere import erase_everywhere

        for note in (workspace.home / "locks").glob("*.lease"):  # no run is open, so these were killed
            store.delete(workspace.at("leases", note.name))
            note.unlink()
        logger.info("Erasing forgotten users")
        removed = erase_everywhere(workspace, users)
        store.write_bytes(str(workspace.home / ERASED), register.revision.encode())
        return removed


def finish_erasure(workspace: Workspace, wait: bool = False) -> None:
    """After a kill, or a `forget` on another machine. Without `wait`, it is left for later while a run is open."""
    if _unfinished(workspace):
        with suppress(BlockingIOError), _locked(workspace, "erasure", fcntl.LOCK_EX, wait):
            if register := _unfinished(workspace):
                _erase(workspace, register, register.users(), wait)


def forget(workspace: Workspace, ids: list[str]) -> Report:
    with _locked(workspace, "erasure", fcntl.LOCK_EX):
        were_known = enter_users(workspace, ids)
        register = read_register(workspace)
        assert register
        users = register.users()
        removed = _erase(workspace, register, users)
    marks = users.marks_of(pa.array(ids, pa.string())).tolist()
    absent = [(user, known) for user, mark, known in zip(ids, marks, were_known, strict=True) if mark not in users.met]
    return Report(removed, [user for user, known in absent if not known], [user for user, known in absent if known])


@contextmanager
def between_erasures(workspace: Workspace, lease: Lease) -> Iterator[None]:
    """For a run: it starts on erased files, none changes under it, and what it wrote meanwhile is erased after it.

    The run's lease ends with it, since erasure spares the caches that a lease names.
    """
    finish_erasure(workspace, wait=True)
    with _locked(workspace, "runs", fcntl.LOCK_SH):
        note = _lock_file(workspace, PurePosixPath(lease.location).name)
        note.touch()  # it tells this home's leases from those of other machines
        try:
            yield
        finally:
            with suppress(OSError):  # it lapses by itself, and the run's own error says more
                lease.end()
                note.unlink()
    finish_erasure(workspace)
