"""Prune old releases, their model versions, and the files that nothing needs any more. Ledgers stay."""

import re
import time
from pathlib import PurePosixPath

from sidflow.lib.release.retention import kept_releases
from sidflow.storage import releases, store
from sidflow.storage.folders import cached_folders, delete_unneeded, present_folders
from sidflow.storage.leases import FOLDER, named_folders
from sidflow.storage.records import Manifest, Release
from sidflow.storage.workspace import Workspace
from sidflow.tracking import aliases, registry

# A folder that no record names may let a failed run resume.
GRACE_SECONDS = 3 * 86_400
_POINTER = re.compile(r"[a-z-]+-[0-9a-f]{24}")


def _numbers_to_keep(manifest: Manifest, every: list[Release], keep: int) -> set[int]:
    runs = {release.number: release.run for release in every}
    generations = {release.number: release.generation.number for release in every}
    numbers = kept_releases(manifest.history, runs, generations, manifest.pinned, keep)
    if manifest.release:
        held = [release for release in every if releases.state(manifest, release) == "held"]
        waiting = [releases.waiting_generation(held, manifest.release)]
        waiting += releases.waiting_days(held, manifest.release)[-keep:]
        numbers |= {release.number for release in waiting if release}
    return numbers


def _delete_releases(workspace: Workspace, dropped: list[Release], kept: list[Release]) -> None:
    def record(manifest: Manifest) -> None:
        manifest.pruned = sorted({*manifest.pruned, *(release.number for release in dropped)})

    releases.change_manifest(workspace, record)
    aliases.follow_manifest(workspace)
    dealt_with = {(name, model.run) for release in kept for name, model in release.models.items()}
    for release in dropped:
        for name, model in release.models.items():
            if (name, model.run) not in dealt_with:
                registry.delete_version(workspace, name, model)
                dealt_with.add((name, model.run))
        store.delete(workspace.at(f"releases/{release.number}.json"))


def _is_old(folder: str) -> bool:
    made = FOLDER.fullmatch(folder)
    return bool(made and time.time() - int(made[1]) > GRACE_SECONDS)


def prune(workspace: Workspace) -> None:
    with workspace.lock("prune"):
        every = releases.all_releases(workspace)
        manifest = releases.read_manifest(workspace)
        numbers = _numbers_to_keep(manifest, every, workspace.config.storage.keep_releases)
        kept = [release for release in every if release.number in numbers]
        dropped = [release for release in every if release.number not in numbers]
        if dropped:
            _delete_releases(workspace, dropped, kept)
        outdated = named_folders(*dropped)
        cached = cached_folders(workspace)
        delete_unneeded(
            workspace, manifest, kept, lambda folder: folder in outdated or (_is_old(folder) and folder not in cached)
        )
        present = present_folders(workspace)
        if dropped:
            for pointer in store.children(workspace.at("steps")):
                is_ours = _POINTER.fullmatch(PurePosixPath(pointer).name)
                if is_ours and (store.read_bytes(pointer) or b"").decode() not in present:
                    store.delete(pointer)
