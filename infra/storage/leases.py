"""Leases: the folders that open runs are reading or writing, which pruning leaves alone."""

import re
import threading
import time
import uuid

from pydantic import BaseModel

from sidflow.storage import store

FOLDER = re.compile(r"data/(\d{10})-[a-z-]+-[0-9a-f]{8}")  # only ours: the root may hold the user's files too
LONGEST_SECONDS = 7 * 86_400  # that a run may spend on one step; after that its lease is taken for a dead run's
_NAME = re.compile(r"/[0-9a-f]{32}\.lease$")


def named_folders(*records: BaseModel | str | None) -> set[str]:
    texts = (each.model_dump_json() if isinstance(each, BaseModel) else each or "" for each in records)
    return {found[0] for text in texts for found in FOLDER.finditer(text)}


class Lease:
    """A file under the tables' root, so that runs on other machines see it too: a time, then a folder a line."""

    def __init__(self, root: str) -> None:
        self.location = f"{root}/leases/{uuid.uuid4().hex}.lease"
        self._folders: set[str] = set()
        self._writing = threading.Lock()

    def extend(self, folders: set[str]) -> None:
        with self._writing:
            if folders - self._folders:
                self._folders |= folders
                store.write_bytes(self.location, "\n".join([str(int(time.time())), *self._folders]).encode())

    def end(self) -> None:
        if self._folders:
            store.delete(self.location)


def leased_folders(root: str) -> set[str]:
    """Deletes the leases of dead runs as it goes."""
    folders: set[str] = set()
    for location in filter(_NAME.search, store.children(f"{root}/leases")):
        renewed, *own = (store.read_bytes(location) or b"0").decode().split()
        if time.time() - int(renewed) > LONGEST_SECONDS:
            store.delete(location)
        else:
            folders.update(own)
    return folders
