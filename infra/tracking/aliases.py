"""The aliases that follow the manifest, and which workspace may move them."""

import logging
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.storage import store
from sidflow.storage.records import ModelRecord, fingerprint
from sidflow.storage.releases import all_releases, read_manifest
from sidflow.storage.workspace import Workspace
from sidflow.tracking.address import own_uri, tracking_uri, without_login
from sidflow.tracking.client import connect
from sidflow.tracking.registry import OWNER, find_model, find_version, is_another_workspace
from sidflow.tracking.releases import describe_versions, follow_states

logger = logging.getLogger(__name__)


def _require_ownership(client: Any, workspace: Workspace, name: str) -> None:
    """A name is this workspace's unless another registered its champion, or this is a copy of the one that did."""
    model = find_model(client, name)
    if model is None or "champion" not in model.aliases or tracking_uri(workspace) == own_uri(workspace):
        return
    champion = client.get_model_version_by_alias(name, "champion")
    owner = model.tags.get(OWNER)
    is_known = any(
        each.run == champion.run_id for release in all_releases(workspace) for each in release.models.values()
    )
    if is_another_workspace(owner, workspace) or not is_known:
        raise InputError(
            f"In this registry, {name}@champion belongs to another workspace{f' ({owner})' if owner else ''}. "
            "Give this one names of its own with --set storage.model_prefix=NAME. If the other is gone for good, "
            "you can delete its `champion` aliases instead."
        )


def check_registry(workspace: Workspace) -> None:
    """Refuse at once what would only fail after the training."""
    client = connect(workspace)
    for model in "tokenizer", "encoder", *SPECS:
        _require_ownership(client, workspace, f"{workspace.config.storage.model_prefix}-{model}")


def _point(workspace: Workspace, alias: str, models: Mapping[str, ModelRecord | None]) -> bool:
    """By registered name; None takes the alias away. Says whether the registry had them all."""
    client = connect(workspace)
    complete = True
    for name in models:
        _require_ownership(client, workspace, name)
    for name, record in models.items():
        if record and find_version(client, name, record):
            client.set_registered_model_tag(name, OWNER, workspace.root)
            client.set_registered_model_alias(name, alias, str(record.version))
        elif record:
            logger.warning("This registry lacks %s version %s. The next run registers it.", name, record.version)
            complete = False
        elif find_model(client, name):
            client.delete_registered_model_alias(name, alias)
    return complete


def _by_name(models: Mapping[str, ModelRecord]) -> dict[str, ModelRecord]:
    return {record.registered_name(model): record for model, record in models.items()}


def mark_challengers(workspace: Workspace, models: Mapping[str, ModelRecord]) -> None:
    _point(workspace, "challenger", _by_name(models))


def follow_manifest(workspace: Workspace) -> None:
    """Point every `champion` at the published version. When they already do, this costs two small reads."""
    marker = str(workspace.home / "aliases-revision")

    def mark(revision: str) -> bytes:
        """It changes too when the workspace has moved, or MLflow is another."""
        place = without_login(tracking_uri(workspace)), workspace.root, metadata.version("mlflow")
        return fingerprint(revision, place).encode()

    while (manifest := read_manifest(workspace)).release and store.read_bytes(marker) != mark(manifest.revision):
        with workspace.lock("aliases"):
            store.delete(marker)
            manifest = read_manifest(workspace)
            assert manifest.release
            # A model that only other releases have must lose its alias, or it would go on offering their items.
            current = manifest.release.models["tokenizer"]
            others = {current.registered_name(name): None for each in all_releases(workspace) for name in each.models}
            if not _point(workspace, "champion", others | _by_name(manifest.release.models)):
                return
            client = connect(workspace)
            follow_states(client, workspace, manifest)
            describe_versions(client, manifest.release)
            store.write_bytes(marker, mark(manifest.revision))
