"""Train the two-tower encoder, in this process or across executors."""

import time
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.columns import Columns
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.encoder.encoder import Encoder
from sidflow.lib.encoder.examples import Examples
from sidflow.lib.errors import InputError, some
from sidflow.lib.features.roles import Role
from sidflow.lib.idmap import positions
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.training.curves import Point, listening
from sidflow.run import Run
from sidflow.runners import LocalRunner
from sidflow.storage import store
from sidflow.storage.records import Data, Release
from sidflow.tasks.features.pairs import TABLES
from sidflow.tasks.features.seen import Seen, read_seen, record_seen
from sidflow.tasks.features.split import Features
from sidflow.tracking.training import training_run

OTHER_ITEMS = 200_000  # beyond those in pairs, as negatives and for word counts


class TrainedEncoder(BaseModel):
    folder: str
    trained_until: datetime | None
    metrics: dict[str, float]
    training_run: str


@lru_cache(maxsize=2)
def load_encoder(folder: str) -> Encoder:
    with store.fetched(f"{folder}/model") as path:
        return Encoder.load(path)


def encoder_seen(run: Run, release: Release) -> Seen | None:
    """What a release's encoder has learned from. Before format 3 that was not recorded, so it errs towards more."""
    generation = release.generation
    if generation.encoder is None:
        return None
    return read_seen(run, generation.encoder) or Seen.everything(release.data, generation.trained_until)


def _items(catalog: str, wanted: pa.Array, stride: int) -> pa.Table:
    parts = (piece.read() for piece in store.pieces(catalog))
    kept = [
        part.filter((positions(part[Columns.ITEM], wanted) >= 0) | (np.arange(len(part)) % stride == 0))
        for part in parts
    ]
    return pa.concat_tables(kept).combine_chunks()


def train_encoder(run: Run, data: Data, features: Features, pairs: str, parent: Release | None) -> TrainedEncoder:
    config = run.config.encoder
    seed = run.config.seed
    tables = run.at(pairs)
    catalog = run.at(data.catalog.folder, "rows")
    validation = run.at(features.table(Role.VALIDATION))
    start = start_seen = None
    if parent and parent.generation.encoder and config.model == "dssm":
        start = run.at(parent.generation.encoder)
        start_seen = encoder_seen(run, parent)
    if start_seen and start_seen.has_withdrawn_events(data):
        start = start_seen = None
    stride = 1 + data.catalog.rows // OTHER_ITEMS
    attributes = store.schema(catalog).names[1:]
    if lacking := set(config.text_columns or ()) - set(attributes):
        raise InputError(f"`encoder.text_columns` names {some(lacking)}, but the catalog has {some(attributes, 40)}.")

    def build(folder: str) -> TrainedEncoder:
        target = run.at(folder, "model")

        def fit(rank: int, group: ProcessGroup) -> tuple[dict[str, float], list[Point]]:
            from sidflow.lib.encoder.fit import fit_encoder

            searches, neighbours = (store.read_table(f"{tables}/{name}") for name in TABLES)
            cases = store.read_table(validation).combine_chunks()
            named = (
                searches[Columns.ITEM],
                neighbours[Columns.ITEM],
                neighbours["other_id"],
                cases[Columns.ITEM],
                cases[Columns.PREVIOUS],
            )
            items = _items(
                catalog,
                pc.unique(pa.chunked_array([chunk for ids in named for chunk in ids.chunks], pa.string())),
                stride,
            )
            columns = text_columns(items) if config.text_columns is None else config.text_columns
            if not columns and config.model != "dssm":
                raise InputError("A transformer needs item text, and the catalog has none. Use `encoder.model=dssm`.")
            began = time.monotonic()
            examples = Examples.of(items, columns, searches, neighbours)
            old = load_encoder(start) if start else None
            encoder, history = fit_encoder(examples, columns, cases, config, seed, old, rank, group.size)
            if rank == 0:
                with store.staged(target) as draft:
                    encoder.save(draft)
            best = {"encoder_validation_ndcg_100": max(history.scores)} if history.scores else {}
            cost = {"encoder_seconds": time.monotonic() - began, "encoder_rounds": len(history.losses)}
            return best | cost, history.points

        # The DSSM's sparse gradients cost more to exchange than to compute, so `auto` leaves it in one process.
        alone = config.model == "dssm" and run.config.spark.distribute == "auto"
        runner = run.runner(0 if alone else data.catalog.rows)
        origin = "the last encoder" if start else "nothing"
        with training_run(run.workspace, "encoder", {"starts_from": origin}) as tracked, listening(tracked.add):
            metrics, points = runner.together(fit)
            if not isinstance(runner, LocalRunner):
                for point in points:
                    tracked.add(point)
        until = record_seen(run, folder, data, features, start_seen).until
        return TrainedEncoder(folder=folder, trained_until=until, metrics=metrics, training_run=tracked.id)

    return run.workspace.step("encoder", (features.folder, config, seed, start), TrainedEncoder, build)
