"""Semantic IDs for vectors that the user already has, with no workspace, server or JVM."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock
from pydantic import Field

from sidflow.config import Events, Inputs
from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress
from sidflow.lib.quantize import storage
from sidflow.lib.quantize.config import QuantizerConfig
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.quantize.vectors import Vectors, spans
from sidflow.lib.settings import Settings
from sidflow.lib.sids.behaviour import SAMPLE, Behaviour, JoinedVectors
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.sids.ledger import Assignments, assign_ids, look_up
from sidflow.lib.sids.scheme import Scheme, check_remedy
from sidflow.readers.vectors import open_vectors
from sidflow.storage import store
from sidflow.tasks.exports.sids import sid_writer

CODEBOOKS = "quantizer.safetensors"
LEDGER = "ledger.parquet"
BEHAVIOUR = "behaviour.safetensors"
ROWS_AT_ONCE = 250_000


class TokenizeConfig(Settings):
    seed: int = Field(0, ge=0, lt=1 << 31, description="Of every random choice.")
    quantizer: QuantizerConfig = QuantizerConfig()
    ids: IdConfig = IdConfig()
    events: Events = Events()


def _load(state: Path, config: TokenizeConfig) -> tuple[ResidualQuantizer, Scheme, Assignments]:
    if not (state / CODEBOOKS).exists():
        raise InputError(f"{state} has a ledger but no {CODEBOOKS}. Restore that file, or use a new --state folder.")
    quantizer = storage.from_bytes((state / CODEBOOKS).read_bytes(), config.quantizer.device)
    with store.open_parquet(str(state / LEDGER)) as file:
        ledger = file.read()
    kept = quantizer.config, IdConfig.model_validate_json(ledger.schema.metadata[b"settings"])
    for asked, own in zip((config.quantizer, config.ids), kept, strict=True):
        for name in asked.model_fields_set - {"device", "precision"}:
            if getattr(asked, name) != getattr(own, name):
                raise InputError(
                    f"{state} was made with {name} {getattr(own, name)}, not {getattr(asked, name)}. "
                    "Drop the option, or use a new --state folder."
                )
    config.ids = kept[1]
    return (
        quantizer,
        Scheme.model_validate_json(ledger.schema.metadata[b"scheme"]),
        Assignments.from_table(ledger, len(quantizer.sizes)),
    )


def _save_ledger(state: Path, ledger: Assignments, scheme: Scheme, config: IdConfig) -> None:
    """The ledger is the state's one commit point."""
    table = ledger.to_table().replace_schema_metadata(
        {"scheme": scheme.model_dump_json(), "settings": config.model_dump_json()}
    )
    store.write_parquet(str(state / LEDGER), table.schema, [table])


def _encode(quantizer: ResidualQuantizer, vectors: Vectors) -> tuple[Array, float]:
    codes = np.empty((vectors.shape[0], len(quantizer.sizes)), np.int32)
    error = 0.0
    for span, block, errors in progress(quantizer.encode_blocks(vectors), "encode"):
        codes[span] = block
        error += errors[:, -1].sum()
    return codes, error / len(codes)


def _rows_of(vectors: Vectors, rows: Array) -> Array:
    taken = np.empty((len(rows), vectors.shape[1]), np.float32)
    for span, block in spans(vectors):
        inside = (rows >= span.start) & (rows < span.stop)
        taken[inside] = block[rows[inside] - span.start]
    return taken


def _fit_behaviour(ids: pa.Array, vectors: Vectors, inputs: Inputs, config: TokenizeConfig) -> Behaviour | None:
    if config.ids.needs_events != bool(inputs.events):
        raise InputError("--events goes together with one of `ids.behaviour`, `ids.popularity` and `ids.recency`.")
    if not inputs.events:
        return None
    from sidflow.tasks.ingest.loose_events import read_loose_events

    rows = np.arange(0, len(ids), 1 + len(ids) // SAMPLE)
    sample = np.nan_to_num(_rows_of(vectors, rows), posinf=0, neginf=0)  # the fit will name such rows
    return Behaviour.fit(
        ids, (ids.take(rows), sample), read_loose_events(inputs, config.events), config.ids, config.seed
    )


def _joined(vectors: Vectors, ids: pa.Array, behaviour: Behaviour | None) -> Vectors:
    return JoinedVectors(vectors, ids, behaviour) if behaviour and behaviour.vectors.shape[1] else vectors


def _check_row_numbers(ids: pa.Array, codes: Array, ledger: Assignments, scheme: Scheme, state: Path) -> None:
    """Refuse row numbers as ids if most now name other vectors."""
    known, kept = look_up(ids, codes, ledger, scheme)
    changed = int((codes[known] != kept.codes).any(1).sum())
    if changed > len(kept.codes) / 2:
        raise InputError(
            f"Without --ids, ids are row numbers, and {changed:,} rows differ from those in {state}. "
            "Pass --ids, or a file that extends the first."
        )


def _tables(scheme: Scheme, assignments: Assignments, behaviour: Behaviour | None) -> Iterator[pa.Table]:
    count = len(assignments.codes)
    for start in range(0, count, ROWS_AT_ONCE):
        yield scheme.table(*assignments.take(np.arange(start, min(start + ROWS_AT_ONCE, count))), 1, behaviour)


def tokenize(
    source: str, out: str, id_source: str | None, inputs: Inputs, state: Path | None, config: TokenizeConfig
) -> dict[str, Any]:
    """Write the IDs of the items in `source`, in its order. Items that `state` knows keep theirs."""
    write = sid_writer(out)
    if out in (source, id_source, *inputs.events):
        raise InputError(f"--out would overwrite the input, {out}. Name another file.")
    check_remedy(len(config.quantizer.sizes or range(3)), config.ids)
    with (
        open_vectors(source, id_source, inputs.columns) as (vectors, ids),
        FileLock(state / ".lock") if state else nullcontext(),
    ):
        resumed = state is not None and (state / LEDGER).exists()
        if state and resumed:
            quantizer, scheme, ledger = _load(state, config)
            behaviour = Behaviour.from_bytes((state / BEHAVIOUR).read_bytes()) if config.ids.needs_events else None
            vectors = _joined(vectors, ids, behaviour)
            codes, error = _encode(quantizer, vectors)
            if id_source is None and source.lower().endswith(".npy"):
                _check_row_numbers(ids, codes, ledger, scheme, state)
        else:
            behaviour = _fit_behaviour(ids, vectors, inputs, config)
            vectors = _joined(vectors, ids, behaviour)
            quantizer = storage.new_quantizer(config.quantizer, len(ids), config.seed).fit(vectors)
            codes, error = _encode(quantizer, vectors)
            sizes = list(quantizer.sizes)
            scheme = Scheme.design(sizes, Scheme.second_level(codes, sizes), config.ids)
            ledger = Assignments.none(len(sizes))
        scheme, assignments, added = assign_ids(
            ids, codes, ledger, scheme, quantizer, partial(_rows_of, vectors), first=not resumed
        )
        if state and not resumed:
            store.write_bytes(str(state / CODEBOOKS), storage.to_bytes(quantizer))
            if behaviour:
                store.write_bytes(str(state / BEHAVIOUR), behaviour.to_bytes())
        if state and len(added.codes):
            _save_ledger(state, ledger.joined(added), scheme, config.ids)
    layout = next(_tables(scheme, assignments.take(np.arange(1)), behaviour)).schema
    write(out, layout, _tables(scheme, assignments, behaviour))
    changed = int((codes != assignments.codes).any(1).sum())
    moved = int((assignments.paths != scheme.paths(assignments.codes)).any(1).sum())
    counts = {"items": len(ids), "added": len(added.codes), "changed": changed, "displaced": moved}
    return {"out": out, **counts, "sizes": scheme.sizes, "separators": scheme.separators, "error": error}
