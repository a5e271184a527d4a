"""Write the best items for every user, or the most similar ones for every item."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.erasure.register import read_register
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage import releases, store
from sidflow.storage.records import Release, fingerprint
from sidflow.tasks.models.parts import catalog_ids, model_parts, registered_parts

Kind = Literal["recommendations", "similar"]
KEYS: dict[Kind, str] = {"recommendations": Columns.USER, "similar": Columns.ITEM}
RESULTS_A_TASK, TASKS_AT_ONCE = 50_000, 256  # so the driver holds a bounded part of the file
_STAMP = b"sidflow.export"


@lru_cache(1)
def _model(name: str, parts: str, release: int, _run: str) -> Any:
    """An executor keeps it for the tasks of one run."""
    from sidflow.serving.loading import load_stored

    return load_stored(name, json.loads(parts), release)


def _ids(run: Run, release: Release, kind: Kind, name: str) -> pa.Array:
    if kind == "similar":
        return catalog_ids(run, release.data)
    from sidflow.lib.models.stored import Stored  # it imports torch

    with store.fetched(model_parts(run, release, name)["model"]) as folder:
        return pc.unique(Stored(folder).user_ids()).sort()


def _stamp(run: Run, release: Release, k: int, where: str | None) -> bytes:
    register = read_register(run.workspace)
    return fingerprint(release.mlflow_run, release.number, k, where, register and register.revision).encode()


def export_rankings(
    run: Run, release: Release, kind: Kind, location: str, k: int, where: str | None = None, model: str | None = None
) -> tuple[str, int]:
    """Returns the model that answered, and the rows written."""
    from sidflow.serving.choice import choose_model

    if not location.lower().endswith(".parquet") or store.is_folder(location):
        raise InputError(f"{location} must be a file whose name ends in .parquet.")
    key = KEYS[kind]
    name = choose_model(release, [key], model)
    source = name, json.dumps(registered_parts(run, release, name)), release.number, run.id
    lists = {"item_ids": pa.list_(pa.string()), "scores": pa.list_(pa.float32())}
    layout = pa.schema({key: pa.string(), **lists, "release": pa.int64()}, {_STAMP: _stamp(run, release, k, where)})

    def answer(_: int, ids: list[str]) -> pa.Table:
        found = _model(*source).predict({key: ids, "where": where}, {"k": k})
        return pa.table({key: ids} | found.to_dict("list"), layout)

    def tables() -> Iterator[pa.Table]:
        ids = _ids(run, release, kind, name)
        size = max(1, RESULTS_A_TASK // max(1, k))
        runner = run.runner()
        for wave in range(0, len(ids), size * TASKS_AT_ONCE):
            some = ids[wave : wave + size * TASKS_AT_ONCE]
            yield from runner.map(answer, [some[at : at + size].to_pylist() for at in range(0, len(some), size)], kind)

    try:
        return name, store.write_parquet(location, layout, tables())
    finally:
        _model.cache_clear()


def _has_stamp(location: str, stamp: bytes) -> bool:
    if not store.exists(location):
        return False
    with store.open_parquet(location) as file:
        return bool((file.schema_arrow.metadata or {}).get(_STAMP) == stamp)


def write_daily_exports(run: Run) -> list[str]:
    """Bring the files of `exports.folder` up to the published release. Returns notes."""
    from sidflow.serving.choice import choose_model

    release = releases.published(run.workspace)
    settings = run.config.exports
    notes = []
    for kind, key in KEYS.items():
        location = f"{settings.folder}/{kind}.parquet"
        try:
            choose_model(release, [key])
        except InputError as error:
            notes.append(f"{location} was not written. {error}")
            continue
        if not _has_stamp(location, _stamp(run, release, settings.k, settings.where)):
            rows = export_rankings(run, release, kind, location, settings.k, settings.where)[1]
            notes.append(f"Wrote {rows:,} rows to {location}.")
    return notes
