"""Models of format 2 were stored with every value of a profile column in which most values were common."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.models.common.profiles import PROFILES, shared_values
from sidflow.storage import releases, store
from sidflow.storage.workspace import Workspace
from sidflow.tracking.model_files import change_versions

HISTORIES = "histories.parquet"


def _trimmed(folder: str) -> pa.Table | None:
    """A model's histories without rare profile values. None if it is of a later format, or has no such value."""
    description = store.read_bytes(f"{folder}/model.json")
    if description is None or json.loads(description).get("format", 2) > 2:
        return None
    with store.open_parquet(f"{folder}/{HISTORIES}") as file:
        profiles = file.read(["profile"])["profile"].combine_chunks().cast(PROFILES)
        shared = shared_values(profiles)
        if len(shared.items) == pc.count(profiles.items).as_py():
            return None
        table = file.read()
    return table.set_column(table.column_names.index("profile"), "profile", shared)


def _trim(folder: str) -> list[str]:
    table = _trimmed(folder)
    if table is None:
        return []
    store.write_parquet(f"{folder}/{HISTORIES}", table.schema, [table])
    return [HISTORIES]


def trim_old_profiles(workspace: Workspace) -> None:
    """In every release's models, since a rollback or a new catalog would register them again."""
    records = (record for release in releases.all_releases(workspace) for record in release.models.values())
    folders = {workspace.at(record.folder, "model") for record in records if record.folder}
    if untrimmed := [folder for folder in folders if _trimmed(folder) is not None]:
        change_versions(workspace, _trim)  # first, so that after a kill the folders still show that work is left
        for folder in untrimmed:
            _trim(folder)
