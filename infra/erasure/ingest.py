"""Keeping forgotten users out of what is ingested."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from sidflow.erasure.files import erase_folder
from sidflow.erasure.register import Register
from sidflow.storage import store


@contextmanager
def without_forgotten(register: Register | None, root: str, folder: str) -> Iterator[str]:
    """Where to write the tables of a step's `folder`. They reach it without the forgotten users.

    A file is read whole and erased afterwards, just as those ingested earlier were. So its counts and checksums are
    the same whenever it is read, and no day seems to have changed.
    """
    if register is None:
        yield f"{root}/{folder}"
        return
    with tempfile.TemporaryDirectory() as parent:
        draft = f"{parent}/{folder}"  # its name tells a catalog from other tables
        yield draft
        erase_folder(draft, register.users())
        store.copy(draft, f"{root}/{folder}")
