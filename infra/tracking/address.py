"""Which MLflow store a workspace uses."""

import os
from urllib.parse import urlsplit

from sidflow.lib.errors import InputError
from sidflow.storage.records import SharedRegistry
from sidflow.storage.workspace import Workspace

_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql")


def own_uri(workspace: Workspace) -> str:
    return f"sqlite:///{workspace.home / 'mlflow.db'}"


def without_login(uri: str) -> str:
    """And without a query, which may hold a password too."""
    parts = urlsplit(uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _remembered_uri(workspace: Workspace) -> str | None:
    """A copy of the tables must not find its way to the original's registry."""
    known = workspace.shared_registry
    if known is None or known.tables != workspace.root:
        return None
    if known.needs_login:
        raise InputError(
            f"This workspace's models are registered at {known.address}. Set MLFLOW_TRACKING_URI to that, with its "
            f"login; or to {own_uri(workspace)}, to register them there from now on."
        )
    return known.address


def tracking_uri(workspace: Workspace) -> str:
    """MLFLOW_TRACKING_URI, or else the store that the published release is in, or else the home's own."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or _remembered_uri(workspace) or own_uri(workspace)
    kind = uri.partition(":")[0].partition("+")[0]
    if kind not in _SCHEMES:
        raise InputError(
            f"MLFLOW_TRACKING_URI starts with {kind!r:.40}, which sidflow cannot register models in. "
            "Name an MLflow server (https://...) or its database, or unset it."
        )
    if (os.environ.get("MLFLOW_REGISTRY_URI") or uri).rstrip("/") != uri.rstrip("/"):
        raise InputError(
            "MLFLOW_REGISTRY_URI names another store than the runs', and sidflow needs runs and models in one. "
            "Unset it, or set MLFLOW_TRACKING_URI to the same address."
        )
    return uri


def is_server(workspace: Workspace) -> bool:
    return tracking_uri(workspace).startswith("http")


def shared_registry(workspace: Workspace) -> SharedRegistry | None:
    """For other machines to find it by. None for SQLite, which is one machine's."""
    uri = tracking_uri(workspace)
    if uri.startswith("sqlite"):
        return None
    return SharedRegistry(address=without_login(uri), needs_login=without_login(uri) != uri, tables=workspace.root)
