"""Prune old releases, their model versions, and the files that nothing needs any more. Ledgers stay."""

import re
import time
from pathlib import PurePosixPath

from pydantic import BaseModel

from sidflow.storage import releases, store
from sidflow.storage.records import LogIndex, Manifest, Release
from sidflow.storage.workspace import DONE, Workspace
from sidflow.tasks.ingest.logs import INDEX
from sidflow.tracking import registry

# A folder that no record names may belong to a run in progress, or let a failed one resume.
GRACE_SECONDS = 3 * 86_400
_FOLDER = re.compile(r"data/(\d{10})-[a-z-]+-[0-9a-f]{8}")  # only ours: the root may hold the user's files too
_POINTER = re.compile(r"[a-z-]+-[0-9a-f]{24}")


def _folders(*records: BaseModel | None) -> set[str]:
    return {found[0] for record in records if record for found in _FOLDER.finditer(record.model_dump_json())}


def kept_releases(manifest: Manifest, every: list[Release], keep: int) -> set[int]:
    kept = {release.number for release in every[-keep:]} | set(manifest.history[-2:])
    for generation in manifest.pinned:
        own = [release.number for release in every if release.generation.number == generation]
        kept |= set(([number for number in own if number in manifest.history] or own)[-1:])
    return kept


def prune(workspace: Workspace) -> None:
    with workspace.lock("prune"):
        every, manifest = releases.all_releases(workspace), releases.read_manifest(workspace)
        waiting = releases.waiting_generation(workspace, manifest)
        numbers = kept_releases(manifest, every, workspace.config.storage.keep_releases) | {waiting and waiting.number}
        kept = [release for release in every if release.number in numbers]
        dropped = [release for release in every if release.number not in numbers]
        if dropped:
            gone = {release.number for release in dropped}
            releases.change_manifest(workspace, lambda m: setattr(m, "pruned", sorted(gone | set(m.pruned))))
            registry.follow_manifest(workspace)
        in_use = {(name, record.run) for release in kept for name, record in release.models.items()}
        for release in dropped:
            for name, record in release.models.items():
                if (name, record.run) not in in_use:
                    registry.delete_version(workspace, name, record)
            store.delete(workspace.at(f"releases/{release.number}.json"))

        ledgers = [
            entry for number in workspace.numbers("generations") for entry in releases.read_ledger(workspace, number)
        ]
        live, outdated = _folders(*kept, *ledgers, workspace.read(LogIndex, INDEX)), _folders(*dropped)
        present = {f"data/{PurePosixPath(entry).name}" for entry in store.children(workspace.at("data"))}
        for folder in present - live:
            made = _FOLDER.fullmatch(folder)
            if made and (folder in outdated or time.time() - int(made[1]) > GRACE_SECONDS):
                store.delete(workspace.at(folder, DONE))  # first, so that no run takes half a folder for a result
                store.delete(workspace.at(folder))
                present.remove(folder)
        for pointer in store.children(workspace.at("steps")) if dropped else ():
            if (
                _POINTER.fullmatch(PurePosixPath(pointer).name)
                and (store.read_bytes(pointer) or b"").decode() not in present
            ):
                store.delete(pointer)
