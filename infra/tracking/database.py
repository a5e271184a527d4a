"""MLflow's database: making the home's own, upgrading it, and following files that have moved."""

import json
import logging
import re
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from sidflow.lib.errors import InputError
from sidflow.storage import store
from sidflow.storage.workspace import MANIFEST, Workspace

logger = logging.getLogger(__name__)
_MODEL_FILES = re.compile(r"(?P<tables>.+)/artifacts/models/(?P<model>m-\w+)/artifacts")


@cache
def _current_schema() -> str:
    from mlflow.store.db.utils import _get_latest_schema_revision

    return str(_get_latest_schema_revision())


def _schema_of(path: Path) -> str:
    with closing(sqlite3.connect(path, timeout=60)) as database:
        return str(database.execute("select version_num from alembic_version").fetchone()[0])


def _copy(path: Path, target: str) -> None:
    with closing(sqlite3.connect(path, timeout=60)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)


def prepare_database(path: Path) -> None:
    """Make it, or bring it up to this MLflow. That happens on a copy: MLflow cannot finish a migration that was cut
    short."""
    from alembic.util import CommandError
    from mlflow.store.db.utils import _initialize_tables, _upgrade_db, create_sqlalchemy_engine

    schema = _schema_of(path) if path.exists() else None
    if schema == _current_schema():
        return
    with store.replacing(str(path)) as draft:
        engine = create_sqlalchemy_engine(f"sqlite:///{draft}")
        try:
            if schema is None:
                _initialize_tables(engine)
                return
            _copy(path, draft)
            _upgrade_db(engine)
        except CommandError:
            raise InputError(f"{path} is of a later MLflow than the one installed. Upgrade sidflow.") from None
        finally:
            engine.dispose()
        with store.replacing(f"{path}.{schema}.bak") as backup:
            _copy(path, backup)
        logger.info("MLflow's database is upgraded. The old one is kept as %s.%s.bak", path, schema)


def _names_in(folder: str) -> set[str]:
    return {PurePosixPath(entry).name for entry in store.children(folder)}


def _move_shared_parts(files: str, old: str, new: str) -> None:
    """A version on S3 may read parts of the tables, by their addresses."""
    location = f"{files}/artifacts/settings.json"
    settings = json.loads(store.read_bytes(location) or "{}")
    if shared := settings.get("shared"):
        settings["shared"] = {name: part.replace(f"{old}/", f"{new}/", 1) for name, part in shared.items()}
        store.write_bytes(location, json.dumps(settings).encode())


def _follow(connection: Any, workspace: Workspace, old: str, models: list[str]) -> None:
    from sqlalchemy import text

    def move(table: str, column: str, folder: str) -> None:
        places = {"old": f"{old}/{folder}", "new": workspace.at(folder)}
        connection.execute(text(f"update {table} set {column} = :new where {column} = :old"), places)

    logger.info("The workspace was at %s. MLflow now has its files at %s", old, workspace.root)
    move("experiments", "artifact_location", "artifacts")
    for run in _names_in(workspace.at("artifacts")):
        move("runs", "artifact_uri", f"artifacts/{run}/artifacts")
    for model in models:
        files = f"artifacts/models/{model}/artifacts"
        _move_shared_parts(workspace.at(files), old, workspace.root)
        move("logged_models", "artifact_location", files)
        move("model_versions", "storage_location", files)


def follow_moved_files(workspace: Workspace, uri: str, is_own: bool) -> None:
    """MLflow names files by their full address, and has no call that changes one.

    A database that others share follows a move, but not a copy.
    """
    from sqlalchemy import NullPool, create_engine, text

    with create_engine(uri, poolclass=NullPool).begin() as connection:
        locations = connection.execute(text("select artifact_location from logged_models")).scalars()
        elsewhere = [each for each in map(_MODEL_FILES.fullmatch, locations) if each and each[1] != workspace.root]
        here = _names_in(workspace.at("artifacts/models")) if elsewhere else set()
        moved = [each for each in elsewhere if each["model"] in here]
        for old in {each["tables"] for each in moved}:
            if is_own or not store.exists(f"{old}/{MANIFEST}"):
                _follow(connection, workspace, old, [each["model"] for each in moved if each["tables"] == old])
