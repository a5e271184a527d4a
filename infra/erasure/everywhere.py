"""Erasing users from all that a workspace keeps. Each part can be repeated, so after a kill it simply starts again."""

import json
from collections import Counter
from pathlib import PurePosixPath

from pydantic import BaseModel

from sidflow.erasure.files import erase_folder
from sidflow.lib.forgotten import Forgotten
from sidflow.storage import releases, store
from sidflow.storage.folders import delete_unneeded, present_folders
from sidflow.storage.leases import leased_folders
from sidflow.storage.quoted_rows import without_quoted_rows
from sidflow.storage.records import FORMAT
from sidflow.storage.workspace import DONE, MANIFEST, Workspace
from sidflow.tracking.model_files import change_versions


class Removed(BaseModel):
    events: int  # this and the next are rows, in every copy that was kept
    profiles: int
    rejected_values: int
    stored_models: int
    model_versions: int
    files: int  # rewritten under `data/`
    caches: int  # folders deleted


def _unquote_records(workspace: Workspace, folders: list[str]) -> None:
    names = [MANIFEST, "logs.json", *(f"releases/{number}.json" for number in workspace.numbers("releases"))]
    for location in map(workspace.at, [*names, *(f"{folder}/{DONE}" for folder in folders)]):
        while stored := store.read_bytes(location):
            values = json.loads(stored)
            clean = without_quoted_rows(values)
            if clean == values or store.swap(location, stored, json.dumps(clean, indent=1).encode()):
                break


def _delete_drafts(folder: str) -> None:
    """What a killed write left."""
    for file in store.children(folder, recursive=True):
        if file.endswith(".partial"):
            store.delete(file)


def erase_everywhere(workspace: Workspace, users: Forgotten) -> Removed:
    """No run of this home may be open."""
    manifest = releases.read_manifest(workspace)
    if manifest.format < FORMAT:  # an earlier sidflow must refuse the workspace, or it would ingest those users again
        manifest = releases.change_manifest(workspace, lambda _: None)
    # Caches are not erased but deleted: sums such as the pairs have a user's queries, and no `user_id` to go by.
    caches = delete_unneeded(workspace, manifest, releases.all_releases(workspace), is_due=lambda _: True)
    folders = sorted(present_folders(workspace))
    in_use = leased_folders(workspace.root)
    rows: Counter[str] = Counter()
    files = models = 0
    for folder in folders:
        if folder not in in_use:
            _delete_drafts(workspace.at(folder))
        erased = erase_folder(workspace.at(folder), users)
        for name, count in erased.items():
            table = str(PurePosixPath(name).parent)
            rows["profiles" if "-users-" in folder and table == "rows" else table] += count
        files += len(erased)
        models += any(name.startswith("model/") for name in erased)
    _unquote_records(workspace, folders)

    def erase_version(folder: str) -> dict[str, int]:
        _delete_drafts(folder)
        return erase_folder(folder, users)

    return Removed(
        events=rows["events"],
        profiles=rows["profiles"],
        rejected_values=rows["rejects"],
        stored_models=models,
        model_versions=change_versions(workspace, erase_version),
        files=files,
        caches=len(caches),
    )
