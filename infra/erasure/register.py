"""The register of forgotten users. It lies beside the manifest and not in it, so no rollback or lost race undoes it."""

import secrets
import uuid
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sidflow.storage import store
from sidflow.storage.workspace import Workspace

if TYPE_CHECKING:
    from sidflow.lib.forgotten import Forgotten

FILE = "forgotten.json"


class Register(BaseModel):
    revision: str = ""
    salt: str  # in hexadecimal, as the marks are: other programs round JSON's large numbers
    marks: list[str] = []

    def users(self) -> Forgotten:
        from sidflow.lib.forgotten import Forgotten  # it loads numba, and every command reads the register

        return Forgotten(int(self.salt, 16), np.array([int(mark, 16) for mark in self.marks], np.uint64))


def read_register(workspace: Workspace) -> Register | None:
    return workspace.read(Register, FILE)


def enter_users(workspace: Workspace, ids: list[str]) -> list[bool]:
    """Says of each whether it was there already. The new revision makes every home erase again."""
    while True:
        before = store.read_bytes(workspace.at(FILE))
        register = Register.model_validate_json(before) if before else Register(salt=secrets.token_hex(8))
        known = set(register.marks)
        marks = [f"{mark:016x}" for mark in register.users().marks_of(pa.array(ids, pa.string())).tolist()]
        register.revision = uuid.uuid4().hex
        register.marks = sorted(known.union(marks))
        if store.swap(workspace.at(FILE), before, register.model_dump_json().encode()):
            return [mark in known for mark in marks]
