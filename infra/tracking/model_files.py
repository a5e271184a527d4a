"""Changing the files of the versions in the registry, in place, so that their numbers and aliases stay."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import PurePosixPath
from typing import Any

from sidflow.storage import store
from sidflow.storage.releases import all_releases
from sidflow.storage.workspace import Workspace
from sidflow.tracking.client import connect

# Changes the files below a folder, and returns the paths within it of those that it changed.
Change = Callable[[str], Collection[str]]
_PARTS = ("artifacts/model", "artifacts/catalog")  # the others hold only items


def _logged_models(workspace: Workspace) -> Iterator[Any]:
    """Those too that a killed run logged and never registered."""
    client = connect(workspace)
    token = None
    names = {model.prefix for release in all_releases(workspace) for model in release.models.values()}
    found = map(client.get_experiment_by_name, {workspace.config.storage.model_prefix, *names})
    experiments = [each.experiment_id for each in found if each]
    while experiments:
        page = client.search_logged_models(experiments, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _locations(workspace: Workspace) -> list[str]:
    """A model below the tables' root is taken from there. Another machine's may be in no database here."""
    names = (PurePosixPath(entry).name for entry in store.children(workspace.at("artifacts/models")))
    own = {name: workspace.at("artifacts/models", name, "artifacts") for name in names if name.startswith("m-")}
    logged = {model.model_id: model.artifact_location.removeprefix("file://") for model in _logged_models(workspace)}
    return list((logged | own).values())


def _change_through_mlflow(location: str, change: Change) -> bool:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    repository = get_artifact_repository(location)
    changed = False
    for part in filter(repository.list_artifacts, _PARTS):
        with tempfile.TemporaryDirectory() as folder:
            local = repository.download_artifacts(part, folder).rstrip("/")
            for name in change(local):
                repository.log_artifact(f"{local}/{name}", str(PurePosixPath(part, name).parent))
                changed = True
    return changed


def change_versions(workspace: Workspace, change: Change) -> int:
    """Returns the number of versions that changed."""
    count = 0
    for location in _locations(workspace):
        if location.startswith(("/", f"{workspace.root}/")):
            count += bool([name for part in _PARTS for name in change(f"{location}/{part}")])
        else:
            count += _change_through_mlflow(location, change)
    return count
