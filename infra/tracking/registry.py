"""Runs and model versions in MLflow."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sidflow.config import sections_of
from sidflow.overrides import flatten
from sidflow.storage import store
from sidflow.storage.records import ModelRecord
from sidflow.storage.workspace import MANIFEST, Workspace
from sidflow.tracking.address import is_server
from sidflow.tracking.client import connect
from sidflow.tracking.packaging import SERVING, build_wheel, pinned

OWNER = "sidflow.tables"  # a tag of a registered model, and of a version: the root of the workspace whose it is


def is_another_workspace(owner: str | None, workspace: Workspace) -> bool:
    """Whether a workspace still lies at that root, so that this one has not just moved from there."""
    return owner not in (None, workspace.root) and store.exists(f"{owner}/{MANIFEST}")


def _artifact_root(workspace: Workspace) -> str:
    return workspace.config.storage.artifacts or workspace.at("artifacts")


def experiment_id(client: Any, workspace: Workspace) -> str:
    own = workspace.config.storage
    with workspace.lock("mlflow"):
        if experiment := client.get_experiment_by_name(own.model_prefix):
            return str(experiment.experiment_id)
        # A server knows where its own artifacts go.
        location = None if is_server(workspace) and not own.artifacts else _artifact_root(workspace)
        return str(client.create_experiment(own.model_prefix, location))


def log_settings(client: Any, run: str, workspace: Workspace, sections: set[str]) -> None:
    from mlflow.entities import Param

    settings = flatten(workspace.config.model_dump(mode="json", include=sections))
    plain = {key: value for key, value in settings.items() if key.replace(".", "").replace("_", "").isalnum()}
    client.log_batch(run, params=[Param(key, str(value)[:5000]) for key, value in plain.items()])


@contextmanager
def tracked_run(workspace: Workspace, flow: str, name: str, tags: Mapping[str, str]) -> Iterator[str]:
    """An MLflow run that holds the settings of a flow. Yields its id."""
    client = connect(workspace)
    import mlflow

    with mlflow.start_run(
        experiment_id=experiment_id(client, workspace), run_name=name, tags={"flow": flow, **tags}
    ) as run:
        log_settings(client, run.info.run_id, workspace, sections_of(flow))
        yield run.info.run_id


def log_results(metrics: Mapping[str, float], files: Mapping[str, str]) -> None:
    import mlflow

    mlflow.log_metrics(dict(metrics))
    for name, location in files.items():
        mlflow.log_text((store.read_bytes(location) or b"").decode(), name)


def _attach(folder: str, root: str, path: str) -> None:
    """Put a folder among a logged model's files. `log_model` would copy it twice more, and it may hold gigabytes."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if root.startswith("/"):
        store.copy(folder, f"{root}/{path}", share=True)
    else:
        with store.fetched(folder) as local:
            get_artifact_repository(root).log_artifacts(str(local), path)


def lies_with_tables(workspace: Workspace) -> bool:
    """Whether the open run's models are kept below the tables' root, so that whoever loads one can read those too."""
    import mlflow

    return bool(mlflow.get_artifact_uri().startswith(f"{workspace.root}/"))


def register(
    model: str,
    registered_name: str,
    parts: Mapping[str, str],
    settings: dict[str, Any],
    tags: Mapping[str, str],
    needs: tuple[str, ...],
    shared: Mapping[str, str],
) -> int:
    """Log a new version inside the open run. `parts` are its files and folders; `needs`, packages beyond the usual.

    It has no copy of the `shared` parts, and fetches them as it is loaded.
    """
    import mlflow

    from sidflow.serving import entry
    from sidflow.serving.loading import MODELS

    parts = {name: location for name, location in parts.items() if name not in shared}
    with tempfile.TemporaryDirectory() as folder:
        artifacts = {name: f"{folder}/{name}" for name in parts}
        wheel = build_wheel(Path(folder))
        tables = {name: location for name, location in parts.items() if store.is_folder(location)}
        for name, location in parts.items():  # MLflow keeps base names, and ours repeat
            if name in tables:
                Path(artifacts[name]).mkdir()
            else:
                store.copy(location, artifacts[name])
        artifacts["settings"] = f"{folder}/settings.json"
        Path(artifacts["settings"]).write_text(json.dumps({"model": model, "shared": dict(shared), **settings}))
        logged = mlflow.pyfunc.log_model(
            name=model,
            python_model=entry.__file__,
            artifacts=artifacts | {"wheel": str(wheel)},
            signature=MODELS[model].signature(),
            pip_requirements=[*pinned(SERVING + needs), f"artifacts/{wheel.name}"],
        )
    for name, location in tables.items():
        _attach(location, logged.artifact_path, f"artifacts/{name}")
    client = mlflow.MlflowClient()
    if not find_model(client, registered_name):
        client.create_registered_model(registered_name)
    version = client.create_model_version(
        registered_name, logged.model_uri, logged.run_id, dict(tags), model_id=logged.model_id
    )
    return int(version.version)


def find_model(client: Any, name: str) -> Any:
    """The registered model, or None."""
    return client.get_registered_model(name) if client.search_registered_models(f"name = '{name}'") else None


def find_version(client: Any, name: str, record: ModelRecord) -> Any:
    """The version that a release names, or None if this registry lacks it."""
    found = client.search_model_versions(f"name = '{name}' and run_id = '{record.run}'")
    return next((version for version in found if int(version.version) == record.version), None)


def _logged_model(client: Any, version: Any) -> Any:
    return client.get_logged_model(version.source.removeprefix("models:/"))


def holds(workspace: Workspace, model: str, record: ModelRecord) -> bool:
    """Whether this registry has that version, under the name that the workspace gives its models now."""
    if not record.version or record.prefix != workspace.config.storage.model_prefix:
        return False
    return find_version(connect(workspace), record.registered_name(model), record) is not None


def note_release(model: str, record: ModelRecord, number: int) -> None:
    """Tell a new version the number of its release, which its answers carry."""
    import mlflow

    from sidflow.serving.loading import RELEASE_FILE

    client = mlflow.MlflowClient()
    version = client.get_model_version(record.registered_name(model), str(record.version))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, RELEASE_FILE).write_text(json.dumps(number))
        _attach(folder, _logged_model(client, version).artifact_location, "artifacts")


def delete_version(workspace: Workspace, model: str, record: ModelRecord) -> None:
    """With its files, which MLflow would keep. In a copy of a home, files that were not copied are the original's."""
    client = connect(workspace)
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    version = find_version(client, record.registered_name(model), record)
    if version is None:
        return
    logged = _logged_model(client, version)
    is_inside = logged.artifact_location.startswith(f"{workspace.root}/")
    if not is_inside and OWNER not in version.tags:
        return  # from before format 3, so its files may be anyone's. It stays listed, where `forget` finds it.
    if is_inside or not is_another_workspace(version.tags[OWNER], workspace):
        get_artifact_repository(logged.artifact_location).delete_artifacts()
    client.delete_model_version(version.name, version.version)
    client.delete_logged_model(logged.model_id)
