"""A workspace: a local home for services and locks, and a root for tables, which may be on S3.

Whatever a step writes goes to a new folder under `data/`, and only erasure changes it. Records name folders
relative to the root, so a workspace's tables can be moved.
"""

import hashlib
import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from sidflow.lib.errors import InputError
from sidflow.overrides import merged, read_yaml
from sidflow.storage import memory, policy, store
from sidflow.storage.leases import Lease, named_folders
from sidflow.storage.migrations import upgraded_manifest
from sidflow.storage.records import SharedRegistry, fingerprint

logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"
DONE = "done.json"
OVERVIEW = "overview.html"


@cache
def _code_version() -> str:
    from sidflow.tracking.packaging import package_files

    return fingerprint({name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in package_files().items()})


def default_home() -> str:
    return os.environ.get("SIDFLOW_HOME") or ".sidflow"


class Workspace:
    def __init__(self, home: str | Path, *overrides: dict[str, Any]) -> None:
        """Settings come from what is remembered, then `config.yaml` in the home, then each of `overrides`."""
        if "://" in str(home):
            raise InputError("The home is a local folder. To keep tables on S3, add --set storage.tables=s3://...")
        self.home = Path(os.path.abspath(Path(home).expanduser()))
        if self.home.is_file():
            raise InputError(f"The home, {self.home}, must be a folder.")
        self._own = read_yaml(self.home / "config.yaml") if (self.home / "config.yaml").exists() else {}
        self.stated = merged(self._own, *overrides)
        self.lease: Lease | None = None  # while a run is open
        self._told: set[str] = set()
        self.reload()

    def reload(self) -> None:
        """Take up what is remembered now. The home knows where the tables are, and their manifest knows the rest."""
        location = memory.table_location(self._last_run())
        if location and not store.is_remote(tables := location["storage"]["tables"]):
            location["storage"]["tables"] = str(self.home / tables)
        self.root = memory.settings_of_run(location, self.stated).storage.tables or str(self.home)
        manifest = self.manifest_values()
        remembered = merged(manifest.get("settings", {}), policy.shared_policy(self.root, self.home), location)
        self.config = memory.settings_of_run(remembered, self.stated)
        registry = (manifest.get("release") or {}).get("registry")
        self.shared_registry = SharedRegistry.model_validate(registry) if registry else None

    def _last_run(self) -> dict[str, Any]:
        return json.loads(store.read_bytes(str(self.home / "last-run.json")) or "{}")  # type: ignore[no-any-return]

    def manifest_values(self, stored: bytes | None = None) -> dict[str, Any]:
        """The manifest in today's format: the one given, or else the present one."""
        values = json.loads(stored or store.read_bytes(self.at(MANIFEST)) or "{}")
        return upgraded_manifest(values, self._last_run, lambda: store.read_bytes(self.at("logs.json")))

    def given(self, *key: str) -> bool:
        """Whether a setting was stated for this run, and not just remembered."""
        values = self.stated
        for part in key[:-1]:
            values = values.get(part, {})
        return key[-1] in values

    def remember_location(self) -> None:
        """Call it only once the manifest is of today's format: an older one has its settings in this file."""
        location = memory.table_location(self.config.model_dump())
        if location and Path(self.root).is_relative_to(self.home):  # so that they move with the home
            location["storage"]["tables"] = str(Path(self.root).relative_to(self.home))
        if location != self._last_run():
            store.write_bytes(str(self.home / "last-run.json"), json.dumps(location).encode())

    def share_policy(self) -> None:
        policy.share_policy(self.root, self.home, self._own)

    def use(self, *records: BaseModel | str | None) -> None:
        """Keep the folders that these name from being pruned while this run lasts."""
        if self.lease:
            self.lease.extend(named_folders(*records))

    def at(self, *parts: str) -> str:
        return "/".join((self.root, *parts))

    def read[Record: BaseModel](self, kind: type[Record], name: str) -> Record | None:
        data = store.read_bytes(self.at(name))
        return None if data is None else kind.model_validate_json(data)

    def write(self, name: str, record: BaseModel) -> None:
        store.write_bytes(self.at(name), record.model_dump_json(indent=1).encode())

    def create(self, name: str, record: BaseModel) -> bool:
        """Write a record unless another is there. Says whether this one is there now."""
        return store.swap(self.at(name), None, record.model_dump_json(indent=1).encode())

    def numbers(self, folder: str) -> list[int]:
        """Of the records named `<number>.json` in a folder."""
        names = (Path(entry).name.removesuffix(".json") for entry in store.children(self.at(folder)))
        return sorted(int(name) for name in names if name.isdigit())

    def append[Record: BaseModel](self, folder: str, make: Callable[[int], Record]) -> Record:
        """Write a record under the next free number."""
        while True:
            number = max(self.numbers(folder), default=0) + 1
            if self.create(f"{folder}/{number}.json", record := make(number)):
                return record

    def new_folder(self, name: str) -> str:
        return f"data/{int(time.time())}-{name}-{uuid.uuid4().hex[:8]}"

    def step[Record: BaseModel](
        self, name: str, inputs: Any, kind: type[Record], build: Callable[[str], Record]
    ) -> Record:
        """The result of `build(new folder)`, or of an earlier call with the same inputs and the same code."""
        return self.steps(name, [inputs], kind, lambda folders: [build(folders[0])], tell=True)[0]

    def _earlier_result[Record: BaseModel](
        self, name: str, pointer: str, kind: type[Record], tell: bool
    ) -> Record | None:
        folder = (store.read_bytes(pointer) or b"").decode()
        self.use(folder)  # before looking, so that pruning cannot get in between
        if folder and (result := self.read(kind, f"{folder}/{DONE}")):
            if tell and folder not in self._told:
                logger.info("%s: unchanged, reusing the last result", name)
            self._told.add(folder)
            return result
        return None

    def steps[Record: BaseModel](
        self,
        name: str,
        inputs: Sequence[Any],
        kind: type[Record],
        build: Callable[[dict[int, str]], list[Record]],
        tell: bool = False,
    ) -> list[Record]:
        """As `step` for each of the inputs. One call builds all that are missing, given a folder by their numbers."""
        pointers = [self.at("steps", f"{name}-{fingerprint(each, _code_version())}") for each in inputs]
        found = (self._earlier_result(name, pointer, kind, tell) for pointer in pointers)
        results = {number: result for number, result in enumerate(found) if result}
        folders = {number: self.new_folder(name) for number in range(len(inputs)) if number not in results}
        self.use(*folders.values())
        try:
            built = build(folders) if folders else []
        except Exception:
            if not store.is_remote(self.root):  # on S3, pruning sees to it
                for folder in folders.values():
                    store.delete(self.at(folder))  # which frees a full disk
            raise
        for (number, folder), result in zip(folders.items(), built, strict=True):
            self.write(f"{folder}/{DONE}", result)
            store.write_bytes(pointers[number], folder.encode())
            self._told.add(folder)
            results[number] = result
        return [results[number] for number in range(len(inputs))]

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Take turns with the threads and processes that use this home. The system frees a dead one's lock."""
        lock = FileLock(self.home / "locks" / name, is_singleton=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            logger.info("Waiting for another run in this workspace")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
