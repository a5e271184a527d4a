"""Join what the log says of each item to its vector, before the codebooks see it."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, to_lists, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.features.roles import Role
from sidflow.lib.sids.behaviour import SAMPLE, Behaviour
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Folder
from sidflow.tasks.features.histories import latest_events
from sidflow.tasks.features.split import Features

FILE = "behaviour.safetensors"


@lru_cache(maxsize=2)
def load_behaviour(folder: str) -> Behaviour:
    return Behaviour.from_bytes(store.read_bytes(f"{folder}/{FILE}") or b"")


def _sample(table: str) -> tuple[pa.Array, Array]:
    pieces = store.pieces(table)
    stride = 1 + sum(piece.rows for piece in pieces) // SAMPLE
    sample = pa.concat_tables(
        piece.read([Columns.ITEM, "embedding"]).take(np.arange(0, piece.rows, stride)) for piece in pieces
    )
    return sample[Columns.ITEM].combine_chunks(), to_matrix(sample["embedding"])


def fit_behaviour(run: Run, features: Features, vectors: str) -> str:
    config = run.config
    table = run.at(vectors, "rows")

    def build(folder: str) -> Folder:
        ids = store.read_table(table, [Columns.ITEM])[Columns.ITEM].combine_chunks()
        events = latest_events(run, features, Role.TRAIN)
        behaviour = Behaviour.fit(ids, _sample(table), events, config.ids, config.seed)
        store.write_bytes(run.at(folder, FILE), behaviour.to_bytes())
        return Folder(folder=folder)

    return run.workspace.step("behaviour", (features.folder, vectors, config.ids, config.seed), Folder, build).folder


def join_behaviour(run: Run, vectors: str, behaviour: str | None) -> str:
    """The folder of the vectors that the codebooks quantise."""
    if behaviour is None or not load_behaviour(source := run.at(behaviour)).vectors.shape[1]:
        return vectors

    def build(folder: str) -> Folder:
        pieces = store.pieces(run.at(vectors, "rows"))
        target = run.at(folder, "rows")

        def join(number: int, piece: store.Piece) -> None:
            table = piece.read()
            joined = load_behaviour(source).joined(table[Columns.ITEM].combine_chunks(), to_matrix(table["embedding"]))
            store.write_table(
                target, table.drop_columns("embedding").append_column("embedding", to_lists(joined)), number
            )

        run.runner(sum(piece.rows for piece in pieces)).map(join, pieces, "join behaviour")
        return Folder(folder=folder)

    return run.workspace.step("joined-vectors", (vectors, behaviour), Folder, build).folder
