"""The one way into MLflow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sidflow.environment import prepare_environment
from sidflow.storage.workspace import Workspace
from sidflow.tracking.address import is_server, own_uri, tracking_uri
from sidflow.tracking.database import follow_moved_files, prepare_database


@contextmanager
def _environment_kept() -> Iterator[None]:
    """MLflow exports the URIs that it is given, which would send this process's next workspace to this one's store."""
    before = {name: os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    yield
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def connect(workspace: Workspace) -> Any:
    """MLflow's client, with its fluent interface pointed at the same place."""
    prepare_environment()
    import mlflow

    uri = tracking_uri(workspace)
    is_own = uri == own_uri(workspace)
    with workspace.lock("mlflow"):
        if is_own:
            prepare_database(workspace.home / "mlflow.db")
        client = mlflow.MlflowClient(uri, uri)
        if not is_server(workspace):
            follow_moved_files(workspace, uri, is_own)
        with _environment_kept():
            mlflow.set_tracking_uri(uri)
            mlflow.set_registry_uri(uri)
    return client
