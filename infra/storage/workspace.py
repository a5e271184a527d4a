"""A workspace: a local home for services and locks, and a root for tables, which may be on S3.

Whatever a step writes goes to a new folder under `data/`, and never changes. Records name folders relative to the
root, so a workspace's tables can be moved.
"""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sidflow.config import Config
from sidflow.lib.errors import InputError
from sidflow.lib.models import SPECS
from sidflow.lib.settings import validated
from sidflow.overrides import merged, read_yaml
from sidflow.storage import store

logger = logging.getLogger(__name__)
Record = TypeVar("Record", bound=BaseModel)

# What the next run takes over from the last, unless told otherwise. One-off choices such as `refit` are not.
REMEMBERED = {"inputs", "events", "seed", "features", "encoder", "quantizer", "ids", "storage", *SPECS}
ONE_OFF = {"ciess": {"search"}, "automlp": {"search"}}
DONE = "done.json"


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()[:24]


@cache
def _code_version() -> str:
    from sidflow.tracking.packaging import package_files

    return fingerprint({name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in package_files().items()})


def default_home() -> str:
    return os.environ.get("SIDFLOW_HOME") or ".sidflow"


class Workspace:
    def __init__(self, home: str | Path, *overrides: dict[str, Any]) -> None:
        """Settings come from the last run, then `config.yaml` in the home, then each of `overrides`."""
        if "://" in str(home):
            raise InputError("The home is a local folder. To keep tables on S3, add --set storage.tables=s3://...")
        self.home = Path(os.path.abspath(Path(home).expanduser()))
        if self.home.is_file():
            raise InputError(f"The home, {self.home}, must be a folder.")
        remembered = json.loads(store.read_bytes(str(self.home / "last-run.json")) or "{}")
        own = read_yaml(self.home / "config.yaml") if (self.home / "config.yaml").exists() else {}
        self.stated = merged(own, *overrides)
        self.config = validated(Config, merged(remembered, self.stated))
        self.root = self.config.storage.tables or str(self.home)
        self._told: set[str] = set()

    def given(self, *key: str) -> bool:
        """Whether a setting was stated for this run, and not just remembered."""
        values = self.stated
        for part in key[:-1]:
            values = values.get(part, {})
        return key[-1] in values

    def remember(self) -> None:
        settings = self.config.model_dump_json(include=REMEMBERED, exclude=ONE_OFF, exclude_defaults=True, indent=1)
        store.write_bytes(str(self.home / "last-run.json"), settings.encode())

    def at(self, *parts: str) -> str:
        return "/".join((self.root, *parts))

    def read(self, kind: type[Record], name: str) -> Record | None:
        data = store.read_bytes(self.at(name))
        return None if data is None else kind.model_validate_json(data)

    def write(self, name: str, record: BaseModel) -> None:
        store.write_bytes(self.at(name), record.model_dump_json(indent=1).encode())

    def create(self, name: str, record: BaseModel) -> bool:
        """Write a record unless another is there. Says whether this one is there now."""
        return store.swap(self.at(name), None, record.model_dump_json(indent=1).encode())

    def update(self, kind: type[Record], name: str, change: Callable[[Record | None], Record]) -> Record:
        """Replace a record by `change(record)`, starting over if another process gets in between."""
        while True:
            before = store.read_bytes(self.at(name))
            after = change(None if before is None else kind.model_validate_json(before))
            if store.swap(self.at(name), before, after.model_dump_json(indent=1).encode()):
                return after

    def numbers(self, folder: str) -> list[int]:
        """Of the records named `<number>.json` in a folder."""
        names = (Path(entry).name.removesuffix(".json") for entry in store.children(self.at(folder)))
        return sorted(int(name) for name in names if name.isdigit())

    def append(self, folder: str, make: Callable[[int], Record]) -> Record:
        """Write a record under the next free number."""
        while True:
            number = max(self.numbers(folder), default=0) + 1
            if self.create(f"{folder}/{number}.json", record := make(number)):
                return record

    def new_folder(self, name: str) -> str:
        return f"data/{int(time.time())}-{name}-{uuid.uuid4().hex[:8]}"

    def step(self, name: str, inputs: Any, kind: type[Record], build: Callable[[str], Record]) -> Record:
        """The result of `build(new folder)`, or of an earlier call with the same inputs and the same code."""
        pointer = self.at("steps", f"{name}-{fingerprint(inputs, _code_version())}")
        folder = (store.read_bytes(pointer) or b"").decode()
        if folder and (result := self.read(kind, f"{folder}/{DONE}")):
            if folder not in self._told:
                logger.info("%s: unchanged, reusing the last result", name)
            self._told.add(folder)
            return result
        folder = self.new_folder(name)
        try:
            result = build(folder)
        except Exception:
            if not store.is_remote(self.root):  # frees a full disk; on S3, pruning sees to it
                store.delete(self.at(folder))
            raise
        self.write(f"{folder}/{DONE}", result)
        store.write_bytes(pointer, folder.encode())
        self._told.add(folder)
        return result

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Take turns with the other processes that use this home. The system frees the lock of one that dies."""
        lock = FileLock(self.home / "locks" / name, is_singleton=True, thread_local=False)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another run in this workspace")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
