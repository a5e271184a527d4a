"""The manifest and the ledger: reading them, and the few ways in which they change."""

import json
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from sidflow.lib.errors import InputError
from sidflow.lib.release.retention import before_last_run
from sidflow.storage import store
from sidflow.storage.memory import with_sections
from sidflow.storage.migrations import upgraded_release
from sidflow.storage.records import FORMAT, LedgerEntry, Manifest, Memory, Release
from sidflow.storage.workspace import MANIFEST, Workspace


class OvertakenError(Exception):
    """Another run published first."""


def read_manifest(workspace: Workspace) -> Manifest:
    return Manifest.model_validate(workspace.manifest_values())


def published(workspace: Workspace) -> Release:
    """The published release, which an open run then keeps from being pruned."""
    release = read_manifest(workspace).release
    if release is None:
        raise InputError(
            f"Nothing is published in {workspace.root}. Run `sidflow run sids --events FILE`, or pass --home."
        )
    workspace.use(release)
    return release


def _stored_release(workspace: Workspace, number: int) -> Release | None:
    stored = store.read_bytes(workspace.at(f"releases/{number}.json"))
    return Release.model_validate(upgraded_release(json.loads(stored))) if stored else None


def read_release(workspace: Workspace, number: int) -> Release:
    release = _stored_release(workspace, number)
    if release is None:
        pruned = number in read_manifest(workspace).pruned
        raise InputError(f"Release {number} {'was pruned' if pruned else 'does not exist'}. See `sidflow releases`.")
    workspace.use(release)
    return release


def all_releases(workspace: Workspace) -> list[Release]:
    found = (_stored_release(workspace, number) for number in workspace.numbers("releases"))
    return [release for release in found if release]


def save(workspace: Workspace, release: Release) -> Release:
    """Store it under the next free number."""
    return workspace.append("releases", lambda number: release.but(number=number))


def state(manifest: Manifest, release: Release) -> str:
    if release.number in manifest.history:
        return "published" if release.number == manifest.history[-1] else "superseded"
    if release.number in manifest.rolled_back:
        return "rolled back"
    return "held" if release.held else "unfinished"


def held_releases(workspace: Workspace, manifest: Manifest) -> list[Release]:
    return [release for release in all_releases(workspace) if state(manifest, release) == "held"]


def waiting_generation(held: list[Release], current: Release) -> Release | None:
    """The latest held release of a generation newer than the published one."""
    newer = [each for each in held if each.promotable and each.generation.number > current.generation.number]
    return newer[-1] if newer else None


def waiting_days(held: list[Release], current: Release) -> list[Release]:
    """The held releases that would admit a day which is still suspect."""
    return [each for each in held if set(each.admitted_days()) & set(current.data.suspect)]


def read_ledger(workspace: Workspace, generation: int) -> list[LedgerEntry]:
    folder = f"ledgers/{generation}"
    entries = (workspace.read(LedgerEntry, f"{folder}/{number}.json") for number in workspace.numbers(folder))
    return [entry for entry in entries if entry]


def change_manifest(workspace: Workspace, change: Callable[[Manifest], None]) -> Manifest:
    """Replace the manifest by a changed one, starting over if another process gets in between."""
    while True:
        before = store.read_bytes(workspace.at(MANIFEST))
        manifest = Manifest.model_validate(workspace.manifest_values(before))
        change(manifest)
        manifest.revision = uuid.uuid4().hex
        manifest.format = FORMAT
        if store.swap(workspace.at(MANIFEST), before, manifest.model_dump_json(indent=1).encode()):
            return manifest


def _take_over(manifest: Manifest, memory: Memory) -> None:
    manifest.settings = with_sections(manifest.settings, memory.settings)
    if memory.logs:  # a run that began before a withdrawal, or a release held before it, must not undo it
        manifest.logs = memory.logs.withdrawing(manifest.logs.withdrawn)


def remember(workspace: Workspace, memory: Memory) -> None:
    """For a run that has succeeded, whether or not it had anything to publish."""
    manifest = read_manifest(workspace)
    wanted = manifest.model_copy()
    _take_over(wanted, memory)
    if wanted != manifest or manifest.format < FORMAT:
        change_manifest(workspace, lambda manifest: _take_over(manifest, memory))
    workspace.remember_location()
    workspace.share_policy()


def reserve_ids(workspace: Workspace, release: Release) -> bool:
    """Enter the release's new IDs in its generation's ledger. False if others have taken their place."""
    entry = f"ledgers/{release.generation.number}/{release.ids.ledger_length + 1}.json"
    return not release.ids.issued or workspace.create(entry, release.ids.issued)


def commit(workspace: Workspace, release: Release, promoted: bool = False) -> None:
    """Enter the release's new IDs in the ledger, then make it the published one if its parent still is.

    A crash in between leaves IDs that are reserved but not yet published, and the next run hands out the same ones.
    """

    def change(manifest: Manifest) -> None:
        if (manifest.release and manifest.release.number) != release.parent or (manifest.frozen and not promoted):
            raise OvertakenError
        manifest.release = release
        manifest.frozen = False
        manifest.published_at = datetime.now(UTC)
        manifest.history.append(release.number)
        manifest.rolled_back = [number for number in manifest.rolled_back if number != release.number]
        _take_over(manifest, release.memory)

    change(read_manifest(workspace))  # on a copy: a release that is already overtaken reserves nothing
    if not reserve_ids(workspace, release):
        raise OvertakenError
    change_manifest(workspace, change)
    workspace.remember_location()


def roll_back(workspace: Workspace) -> Manifest:
    """Undo the releases of the last run that published."""
    runs = {release.number: release.run for release in all_releases(workspace)}

    def change(manifest: Manifest) -> None:
        earlier = before_last_run(manifest.history, runs)
        if not earlier:
            raise InputError("There is no earlier run's release to go back to.")
        manifest.rolled_back += manifest.history[len(earlier) :]
        manifest.history = earlier
        manifest.release = read_release(workspace, earlier[-1])
        manifest.frozen = True
        manifest.published_at = datetime.now(UTC)

    return change_manifest(workspace, change)
