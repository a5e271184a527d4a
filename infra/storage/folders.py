"""Deleting the folders under `data/` that nothing needs."""

import json
from collections.abc import Callable
from pathlib import PurePosixPath

from sidflow.storage import releases, store
from sidflow.storage.leases import FOLDER, leased_folders, named_folders
from sidflow.storage.records import Manifest, Release
from sidflow.storage.workspace import DONE, Workspace

CACHED = "steps/cached.json"


def keep_cached(workspace: Workspace, locations: list[str]) -> None:
    """Spare their folders from pruning, in place of those of the last call. The next run will want them too."""
    listed = json.dumps(sorted(named_folders(*locations))).encode()
    if listed != store.read_bytes(workspace.at(CACHED)):
        store.write_bytes(workspace.at(CACHED), listed)


def cached_folders(workspace: Workspace) -> set[str]:
    return set(json.loads(store.read_bytes(workspace.at(CACHED)) or "[]"))


def present_folders(workspace: Workspace) -> set[str]:
    folders = (f"data/{PurePosixPath(entry).name}" for entry in store.children(workspace.at("data")))
    return set(filter(FOLDER.fullmatch, folders))


def delete_unneeded(
    workspace: Workspace, manifest: Manifest, kept: list[Release], is_due: Callable[[str], bool]
) -> set[str]:
    """Those that are due, and that no record names and no run is using. Returns them."""
    ledgers = [
        entry for number in workspace.numbers("generations") for entry in releases.read_ledger(workspace, number)
    ]
    unneeded = present_folders(workspace) - named_folders(manifest, *kept, *ledgers) - leased_folders(workspace.root)
    unwanted = set(filter(is_due, unneeded))
    for folder in unwanted:
        store.delete(workspace.at(folder, DONE))  # from here on, no run takes it for a result
    if unwanted:
        unwanted -= leased_folders(workspace.root)  # one may have just before
    for folder in unwanted:
        store.delete(workspace.at(folder))
    return unwanted
