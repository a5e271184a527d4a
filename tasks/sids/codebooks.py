"""Fit the codebooks on all the vectors, each process reading its own row groups."""

import logging
import time
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.quantize import storage
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.quantize.matching import matched_order, warm_start
from sidflow.readers.vectors import ParquetVectors, vector_width
from sidflow.run import Run
from sidflow.runners import LocalRunner, Runner
from sidflow.storage import store
from sidflow.storage.records import Release

logger = logging.getLogger(__name__)
FILE = "quantizer.safetensors"
SAMPLE_BYTES = 256 << 20  # of the items that link the old codes to the new


class Codebooks(BaseModel):
    folder: str
    seconds: float


@lru_cache(maxsize=2)
def load_quantizer(folder: str, device: str = "cpu") -> ResidualQuantizer:
    return storage.from_bytes(store.read_bytes(f"{folder}/{FILE}") or b"", device)


def fit_on_pieces(
    runner: Runner, quantizer: ResidualQuantizer, pieces: list[store.Piece], start: list[Array] | None = None
) -> ResidualQuantizer:
    width = vector_width(pieces[0])
    config = quantizer.config
    seed = quantizer.seed

    def fit(rank: int, group: ProcessGroup) -> bytes:
        own = ParquetVectors(pieces[rank :: group.size], width)
        return storage.to_bytes(storage.new_quantizer(config, 0, seed).fit(own, start=start, group=group))

    one_process = config.method == "rqvae" or config.device != "cpu"
    return storage.from_bytes((LocalRunner() if one_process else runner).together(fit))


def _linked_sample(pieces: list[store.Piece], old_sids: str) -> tuple[Array, Array]:
    """New vectors and old codes of the same items."""
    stride = 1 + sum(piece.size for piece in pieces) // SAMPLE_BYTES
    sample = pa.concat_tables(piece.read([Columns.ITEM, "embedding"]) for piece in pieces[::stride])
    wanted = pc.field(Columns.ITEM).isin(sample[Columns.ITEM].combine_chunks())
    old = pa.concat_tables(piece.read([Columns.ITEM, "codes"]).filter(wanted) for piece in store.pieces(old_sids))
    return to_matrix(sample["embedding"])[positions(old[Columns.ITEM], sample[Columns.ITEM])], to_matrix(old["codes"])


def fit_codebooks(run: Run, vectors: str, parent: Release | None) -> Codebooks:
    """After a `parent` with the same sizes, the fit starts from its clusters and keeps its numbering."""
    pieces = store.pieces(run.at(vectors, "rows"))
    config = run.config.quantizer_on_device()
    items = sum(piece.rows for piece in pieces)

    def build(folder: str) -> Codebooks:
        began = time.monotonic()
        quantizer = storage.new_quantizer(config, items, run.config.seed)
        x = old_codes = np.empty((0, 0))
        if parent and tuple(parent.ids.scheme.sizes) == quantizer.sizes:
            x, old_codes = _linked_sample(pieces, run.at(parent.ids.folder, "sids"))
        start = warm_start(x, old_codes, quantizer.sizes) if len(x) and not config.normalize else None
        quantizer = fit_on_pieces(run.runner(items, vector_width(pieces[0])), quantizer, pieces, start)
        if len(x):
            quantizer.renumber(
                list(map(matched_order, old_codes.T, quantizer.encode(x).T, quantizer.sizes, strict=True))
            )
        store.write_bytes(run.at(folder, FILE), storage.to_bytes(quantizer))
        logger.info("codebooks: %s codes, in %.1f s", " x ".join(map(str, quantizer.sizes)), time.monotonic() - began)
        return Codebooks(folder=folder, seconds=time.monotonic() - began)

    return run.workspace.step(
        "codebooks", (vectors, config, run.config.seed, parent and parent.ids.folder), Codebooks, build
    )
