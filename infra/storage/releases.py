"""The manifest and the ledger: reading them, and the few ways in which they change."""

import json
import uuid
from collections.abc import Callable

from sidflow.lib.errors import InputError
from sidflow.storage import store
from sidflow.storage.records import FORMAT, LedgerEntry, Manifest, Release
from sidflow.storage.workspace import Workspace

MANIFEST = "manifest.json"


class OvertakenError(Exception):
    """Another run published first."""


def read_manifest(workspace: Workspace) -> Manifest:
    values = json.loads(store.read_bytes(workspace.at(MANIFEST)) or "{}")
    if values.get("format", FORMAT) > FORMAT:
        raise InputError(f"This workspace has format {values['format']}; this sidflow reads {FORMAT}. Upgrade sidflow.")
    return Manifest.model_validate(values)


def published(workspace: Workspace) -> Release:
    release = read_manifest(workspace).release
    if release is None:
        raise InputError(
            f"Nothing is published in {workspace.root}. Run `sidflow run sids --events FILE`, or pass --home."
        )
    return release


def read_release(workspace: Workspace, number: int) -> Release:
    release = workspace.read(Release, f"releases/{number}.json")
    if release is None:
        pruned = number in read_manifest(workspace).pruned
        raise InputError(f"Release {number} {'was pruned' if pruned else 'does not exist'}. See `sidflow releases`.")
    return release


def all_releases(workspace: Workspace) -> list[Release]:
    found = (workspace.read(Release, f"releases/{number}.json") for number in workspace.numbers("releases"))
    return [release for release in found if release]


def save(workspace: Workspace, draft: Release) -> Release:
    return workspace.append("releases", lambda number: draft.model_copy(update={"number": number}))


def state(manifest: Manifest, release: Release) -> str:
    if release.number in manifest.history:
        return "published" if release.number == manifest.history[-1] else "superseded"
    return "rolled back" if release.number in manifest.rolled_back else "held" if release.held else "unfinished"


def waiting_generation(workspace: Workspace, manifest: Manifest) -> Release | None:
    """The latest held release of a generation newer than the published one."""
    current = manifest.release.generation.number if manifest.release else 0
    held = [release for release in all_releases(workspace) if state(manifest, release) == "held" and release.promotable]
    return next((release for release in reversed(held) if release.generation.number > current), None)


def read_ledger(workspace: Workspace, generation: int) -> list[LedgerEntry]:
    folder = f"ledgers/{generation}"
    entries = (workspace.read(LedgerEntry, f"{folder}/{number}.json") for number in workspace.numbers(folder))
    return [entry for entry in entries if entry]


def change_manifest(workspace: Workspace, change: Callable[[Manifest], None]) -> Manifest:
    def changed(manifest: Manifest | None) -> Manifest:
        manifest = manifest or Manifest()
        change(manifest)
        manifest.revision, manifest.format = uuid.uuid4().hex, FORMAT
        return manifest

    return workspace.update(Manifest, MANIFEST, changed)


def publish(workspace: Workspace, release: Release, promoted: bool = False) -> None:
    """Enter the release's new IDs in the ledger, then make it the published one if its parent still is.

    A crash in between leaves IDs that are reserved but not yet published, and the next run hands out the same ones.
    """

    def commit(manifest: Manifest) -> None:
        if (manifest.release and manifest.release.number) != release.parent or (manifest.frozen and not promoted):
            raise OvertakenError
        manifest.release, manifest.frozen = release, False
        manifest.history.append(release.number)
        manifest.rolled_back = [number for number in manifest.rolled_back if number != release.number]

    commit(read_manifest(workspace))  # on a copy: a release that is already overtaken reserves nothing
    entry = f"ledgers/{release.generation.number}/{release.ids.ledger_length + 1}.json"
    if release.ids.issued and not workspace.create(entry, release.ids.issued):
        raise OvertakenError
    change_manifest(workspace, commit)


def roll_back(workspace: Workspace) -> Manifest:
    def commit(manifest: Manifest) -> None:
        if len(manifest.history) < 2:
            raise InputError("There is no earlier release to go back to.")
        manifest.rolled_back.append(manifest.history.pop())
        manifest.release, manifest.frozen = read_release(workspace, manifest.history[-1]), True

    return change_manifest(workspace, commit)
