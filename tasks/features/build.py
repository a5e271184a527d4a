"""Features, in Spark. Validation events are set aside first, and no training feature sees them.

| table | columns |
| --- | --- |
| pairs | query, item_id, weight, events |
| neighbours | item_id, other_id, weight |
| item_stats | item_id, impressions, clicks, carts, purchases, weight, first, last |
| histories | user_id, events (oldest first). An event with no user is a history of its own. |
| validation | the held-out events, each with the item before it (`previous_id`) and a fixed random `draw` |
"""

import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import BaseModel

from sidflow.config import Features as Settings
from sidflow.lib.errors import InputError
from sidflow.run import Run
from sidflow.storage.records import Data
from sidflow.tasks.features.events import SCHEMA, EventPieces

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

logger = logging.getLogger(__name__)
ROWS_A_PARTITION = 1_000_000
DAY = 86_400
GRAINS = 1 << 28  # in a weight of one


class Features(BaseModel):
    folder: str
    split: str
    validation_from: datetime | None  # under a split by time
    newest: datetime | None
    rows: dict[str, int]


def _moment(micros: int | None) -> datetime | None:
    return None if micros is None else pa.scalar(micros, pa.timestamp("us")).as_py().replace(tzinfo=UTC)


def _choose_split(log: Any, settings: Settings) -> str:
    possible = {
        "time": log.timed == log.events > 0 and log.first < log.cutoff,
        "user": log.with_user >= 2 * log.users > 0,
        "query": log.with_query > 0,
        "none": True,
    }
    if settings.split != "auto" and not possible[settings.split]:
        needs = {"time": "a time on every event", "user": "users with several events", "query": "queries"}
        raise InputError(f"`features.split={settings.split}` needs {needs[settings.split]}. Use `auto`.")
    return next(name for name in possible if possible[name]) if settings.split == "auto" else settings.split


def _chance(*columns: str) -> "Column":
    from pyspark.sql import functions as f

    return f.pmod(f.xxhash64(*columns), f.lit(1 << 40)) / (1 << 40)


def _held_out_anyhow(log: Any, split: str, settings: Settings) -> "Column":
    """The part of the split that needs no history, and so holds for impressions too."""
    from pyspark.sql import functions as f

    if split == "query":
        return f.col("query").isNotNull() & (_chance("query") < settings.validation_share)
    return f.unix_micros("timestamp") >= log.cutoff if split == "time" else f.lit(False)


def _marked(events: "DataFrame", log: Any, split: str, settings: Settings) -> "DataFrame":
    """The positive events, with their weight, whether they are held out, and the items before them."""
    from pyspark.sql import Window
    from pyspark.sql import functions as f

    share, micros = settings.validation_share, f.unix_micros("timestamp")
    # An event with no user is a history of its own, so that anonymous traffic does not pile up in one partition.
    events = events.withColumn("alone", f.when(f.col("user_id").isNull(), f.col("position")))
    history = Window.partitionBy("user_id", "alone").orderBy("timestamp", "position")
    last_of_several = f.lead("position").over(history).isNull() & f.lag("position").over(history).isNotNull()
    chosen_user = _chance("user_id") < share * log.events / max(1, log.users)
    held_out = last_of_several & chosen_user if split == "user" else _held_out_anyhow(log, split, settings)
    types = Settings().weights | settings.weights
    weight = f.coalesce(*(f.when(f.col("event_type") == name, float(value)) for name, value in types.items()))
    if log.timed:
        half_life = 1e6 * DAY * (settings.half_life_days or max(30, (log.cutoff - log.first) / 4e6 / DAY))
        weight *= f.pow(0.5, f.least(f.coalesce((log.cutoff - micros) / half_life, f.lit(0)), f.lit(60)))
    marked = events.withColumns({"weight": weight, "held_out": held_out})
    trainable = f.when(~f.col("held_out"), f.col("item_id"))
    before = f.array(*(f.lag(trainable, n).over(history) for n in range(1, settings.neighbours + 1)))
    whole = history.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    later = f.count("*").over(whole) - f.row_number().over(history)
    return marked.withColumns({"previous_id": f.lag("item_id").over(history), "before": before, "later": later})


def _tables(marked: "DataFrame", shown: "DataFrame", settings: Settings) -> dict[str, "DataFrame"]:
    from pyspark.sql import functions as f

    training = marked.where(~f.col("held_out"))
    # Sums of whole numbers do not depend on the order of adding, so neither do the IDs.
    weight = f.greatest(f.sum(f.rint(f.col("weight") * GRAINS)) / GRAINS, f.lit(1e-12)).alias("weight")
    steps = training.select("item_id", "weight", f.posexplode("before").alias("gap", "other_id"))
    steps = steps.where(f.col("other_id") != f.col("item_id")).withColumn(
        "weight", f.col("weight") / (f.col("gap") + 1)
    )
    event = f.struct("timestamp", "position", "item_id", "query", "event_type", "weight")
    recent = training.where(f.col("later") < settings.max_history).groupBy("user_id", "alone")
    counts = [
        f.count_if(f.col("event_type") == name).alias(f"{name}s")
        for name in ("impression", "click", "cart", "purchase")
    ]
    times = f.min("timestamp").alias("first"), f.max("timestamp").alias("last")
    return {
        "pairs": training.where(f.col("query").isNotNull())
        .groupBy("query", "item_id")
        .agg(weight, f.count("*").alias("events")),
        "neighbours": steps.groupBy("item_id", "other_id").agg(weight),
        "item_stats": training.unionByName(shown, allowMissingColumns=True)
        .groupBy("item_id")
        .agg(*counts, weight, *times),
        "histories": recent.agg(f.sort_array(f.collect_list(event)).alias("events")).drop("alone"),
        "validation": marked.where("held_out").select(
            *SCHEMA.names, "weight", "previous_id", _chance("position").alias("draw")
        ),
    }


def build_features(run: Run, data: Data, since: datetime | None = None) -> Features:
    """With `since`, of the recent events only."""
    settings = run.config.features

    def build(folder: str) -> Features:
        from pyspark.sql import functions as f

        from sidflow.spark import tables

        session, pieces = run.cluster.session, EventPieces.of(run, data, since)
        logger.info("features: reading %s events in Spark", f"{pieces.rows:,}")
        partitions = max(run.cluster.wait_for_slots(), pieces.rows // ROWS_A_PARTITION)
        session.conf.set(
            "spark.sql.shuffle.partitions", run.config.spark.conf.get("spark.sql.shuffle.partitions", partitions)
        )
        catalog = tables.read_table(session, run.at(data.catalog.folder, "rows"), ["item_id"])
        catalog = f.broadcast(catalog) if data.catalog.rows < 2_000_000 else catalog
        events = (
            tables.read(session, len(pieces.pieces), SCHEMA, pieces.load)
            .join(catalog, "item_id", "left_semi")
            .persist()
        )
        positive, micros = f.col("event_type") != "impression", f.unix_micros("timestamp")
        log = events.where(positive).agg(
            f.count("*").alias("events"),
            f.count("timestamp").alias("timed"),
            f.count("user_id").alias("with_user"),
            f.count("query").alias("with_query"),
            f.approx_count_distinct("user_id").alias("users"),
            f.min(micros).alias("first"),
            f.max(micros).alias("last"),
            f.percentile_approx(micros, 1 - settings.validation_share).alias("cutoff"),
        ).collect()[0]  # fmt: skip
        split = _choose_split(log, settings)
        marked = _marked(events.where(positive), log, split, settings).persist()
        shown = events.where(~positive & ~_held_out_anyhow(log, split, settings))
        try:
            rows = {
                name: tables.write(frame, run.at(folder, name))
                for name, frame in _tables(marked, shown, settings).items()
            }
        finally:
            marked.unpersist(blocking=True)
            events.unpersist(blocking=True)
        run.cluster.return_memory()
        logger.info(
            "features: %s events, %s of them held out by %s", f"{log.events:,}", f"{rows['validation']:,}", split
        )
        cutoff = _moment(log.cutoff if split == "time" else None)
        return Features(
            folder=folder,
            split=split,
            validation_from=cutoff,
            newest=_moment(log.last),
            rows=rows | {"events": log.events},
        )

    return run.workspace.step("features", (data.fingerprint, settings, since), Features, build)
