"""The one path to MLflow: runs, model versions, and the aliases that follow the manifest."""

import json
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sidflow.environment import prepare_environment
from sidflow.overrides import flatten
from sidflow.storage import store
from sidflow.storage.records import ModelRecord
from sidflow.storage.releases import all_releases, read_manifest
from sidflow.storage.workspace import Workspace
from sidflow.tracking.packaging import SERVING, build_wheel, pinned

logger = logging.getLogger(__name__)
EXPERIMENT = "sidflow"


def registered_name(model: str) -> str:
    return f"sidflow-{model}"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{workspace.home / 'mlflow.db'}"


def _artifact_root(workspace: Workspace) -> str:
    return workspace.config.storage.artifacts or workspace.at("artifacts")


def _create_database(path: Path) -> None:
    """Under another name first: MLflow cannot recover from a migration that was cut short."""
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    with store.replacing(str(path)) as draft:
        engine = create_sqlalchemy_engine(f"sqlite:///{draft}")
        _initialize_tables(engine)
        engine.dispose()


def connect(workspace: Workspace) -> Any:
    """MLflow's client, with its fluent interface pointed at the same place."""
    prepare_environment()
    import mlflow

    uri, database = tracking_uri(workspace), workspace.home / "mlflow.db"
    with workspace.lock("mlflow"):
        if uri == f"sqlite:///{database}" and not database.exists():
            _create_database(database)
    before = dict(os.environ)
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    # Those calls also export the URI, which would send the next workspace of this process to this one's database.
    for name in set(os.environ) - set(before):
        del os.environ[name]
    return mlflow.MlflowClient(uri, uri)


@contextmanager
def tracked_run(workspace: Workspace, name: str, tags: Mapping[str, str]) -> Iterator[str]:
    """An MLflow run that holds the workspace's settings. Yields its id."""
    client = connect(workspace)
    import mlflow

    with workspace.lock("mlflow"):
        experiment = client.get_experiment_by_name(EXPERIMENT)
        served = tracking_uri(workspace).startswith("http")  # a server knows where its own artifacts go
        location = None if served and not workspace.config.storage.artifacts else _artifact_root(workspace)
        identifier = experiment.experiment_id if experiment else client.create_experiment(EXPERIMENT, location)
    with mlflow.start_run(experiment_id=identifier, run_name=name, tags=dict(tags)) as run:
        settings = flatten(workspace.config.model_dump(mode="json"))
        mlflow.log_params(
            {
                key: str(value)[:5000]
                for key, value in settings.items()
                if key.replace(".", "").replace("_", "").isalnum()
            }
        )
        yield run.info.run_id


def log_results(metrics: Mapping[str, float], files: Mapping[str, str]) -> None:
    import mlflow

    mlflow.log_metrics(dict(metrics))
    for name, location in files.items():
        mlflow.log_text((store.read_bytes(location) or b"").decode(), name)


def tag_run(tags: Mapping[str, str]) -> None:
    import mlflow

    mlflow.set_tags(dict(tags))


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
        artifacts, wheel = {name: f"{folder}/{name}" for name in parts}, build_wheel(Path(folder))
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
    client, name = mlflow.MlflowClient(), registered_name(model)
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    version = client.create_model_version(name, logged.model_uri, logged.run_id, dict(tags), model_id=logged.model_id)
    return int(version.version)


def _find(client: Any, model: str, record: ModelRecord) -> Any:
    """The version that a release names, or None if this registry lacks it."""
    found = client.search_model_versions(f"name = '{registered_name(model)}' and run_id = '{record.run}'")
    return next((version for version in found if int(version.version) == record.version), None)


def _logged_model(client: Any, version: Any) -> Any:
    return client.get_logged_model(version.source.removeprefix("models:/"))


def holds(model: str, record: ModelRecord) -> bool:
    import mlflow

    return _find(mlflow.MlflowClient(), model, record) is not None


def note_release(model: str, record: ModelRecord, number: int) -> None:
    """Tell a new version the number of its release, which its answers carry."""
    import mlflow

    from sidflow.serving.loading import RELEASE_FILE

    client = mlflow.MlflowClient()
    version = client.get_model_version(registered_name(model), str(record.version))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, RELEASE_FILE).write_text(json.dumps(number))
        _attach(folder, _logged_model(client, version).artifact_location, "artifacts")


def _point(client: Any, alias: str, models: Mapping[str, ModelRecord | None]) -> bool:
    """Says whether the registry had them all."""
    complete = True
    for model, record in models.items():
        name = registered_name(model)
        if record and _find(client, model, record):
            client.set_registered_model_alias(name, alias, str(record.version))
        elif record:
            logger.warning(
                "The registry lacks %s version %s. Is MLFLOW_TRACKING_URI the one used before?", name, record.version
            )
            complete = False
        elif client.search_registered_models(f"name = '{name}'"):
            client.delete_registered_model_alias(name, alias)
    return complete


def mark_challengers(workspace: Workspace, models: Mapping[str, ModelRecord]) -> None:
    _point(connect(workspace), "challenger", models)


def follow_manifest(workspace: Workspace) -> None:
    """Point every `champion` at the published version. When they already do, this costs two small reads."""
    marker = str(workspace.home / "aliases-revision")
    while (manifest := read_manifest(workspace)).release and store.read_bytes(marker) != manifest.revision.encode():
        with workspace.lock("aliases"):
            store.delete(marker)
            manifest = read_manifest(workspace)
            assert manifest.release
            # A model that only other releases have must lose its alias, or it would go on offering their items.
            others = {model: None for release in all_releases(workspace) for model in release.models}
            if not _point(connect(workspace), "champion", others | manifest.release.models):
                return
            store.write_bytes(marker, manifest.revision.encode())


def delete_version(workspace: Workspace, model: str, record: ModelRecord) -> None:
    """With its files, which MLflow would keep."""
    client = connect(workspace)
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    if version := _find(client, model, record):
        logged = _logged_model(client, version)
        # In a copy of a home, the database still names the files of the original.
        local = logged.artifact_location.startswith("/")
        if not local or logged.artifact_location.startswith(f"{_artifact_root(workspace)}/"):
            get_artifact_repository(logged.artifact_location).delete_artifacts()
        client.delete_model_version(registered_name(model), version.version)
        client.delete_logged_model(logged.model_id)
