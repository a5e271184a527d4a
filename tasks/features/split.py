"""The table of events, in which each has a role. Spark brings each user's events together, and `lib` splits them.

It is partitioned by role, as `events/role=train` and so on. A file has whole users, in the order of a log.
"""

import logging
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sidflow.config import Features as Settings
from sidflow.lib.columns import Columns
from sidflow.lib.features.pairs import event_weights
from sidflow.lib.features.planning import LogCounts, choose_split, plan_split
from sidflow.lib.features.roles import DAY, Role, Split, SplitPlan, assign_roles, event_keys, with_history_columns
from sidflow.lib.models.common.log import by_user
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data
from sidflow.tasks.features import events as ingested
from sidflow.tasks.features.events import EventPieces
from sidflow.tasks.features.hours import start_of_latest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

logger = logging.getLogger(__name__)
SCHEMA = pa.schema(
    [
        *ingested.SCHEMA,
        (Columns.OWNER, pa.int64()),
        (Columns.ROLE, pa.int8()),
        ("later", pa.int64()),  # the events after it in its history
        ("previous_id", pa.string()),  # of held-out events only, as is the key
        (Columns.KEY, pa.uint64()),
        (Columns.WEIGHT, pa.float64()),
    ]
)
ROWS_A_PARTITION = 1_000_000
SPARE_EVENTS = 1.5  # read for each that a model may train on, since some get other roles


class Features(BaseModel):
    folder: str
    split: Split
    newest: datetime | None
    rows: dict[str, int]  # by role, and in all as `events`

    def table(self, role: Role) -> str:
        return _role_folder(self.folder, role)


def _role_folder(folder: str, role: Role) -> str:
    return f"{folder}/events/role={role.name.lower()}"


class _Splitter(NamedTuple):
    """What an executor needs to write its part of the table."""

    folder: str
    plan: SplitPlan
    weights: dict[str, float]
    half_life: float  # microseconds

    def write(self, batches: Iterator[pa.RecordBatch], part: int) -> dict[str, int]:
        tables = (pa.table(batch).cast(ingested.SCHEMA) for batch in batches)
        events = by_user(pa.concat_tables([ingested.SCHEMA.empty_table(), *tables]).combine_chunks())
        keys = event_keys(events)
        roles = assign_roles(events, keys, self.plan)
        events = with_history_columns(events, roles)
        events = events.append_column(Columns.KEY, pa.array(keys, mask=~np.isin(roles, (Role.VALIDATION, Role.JUDGE))))
        weights = event_weights(events, self.weights, self.plan.validation_from, self.half_life)
        events = events.append_column(Columns.WEIGHT, pa.array(weights))
        for role in Role:
            store.write_table(_role_folder(self.folder, role), events.filter(roles == role).cast(SCHEMA), part)
        return {role.name.lower(): int((roles == role).sum()) for role in Role}


def _count_days(events: "DataFrame") -> pa.Table:
    from pyspark.sql import functions as f

    items = events.groupBy(f.floor(f.unix_micros(Columns.TIME) / DAY).alias("day"), Columns.ITEM).count()
    days = items.groupBy("day").agg(f.sum("count").alias("events"), f.max(f.struct("count", Columns.ITEM)).alias("top"))
    days = days.select(
        "day", "events", f.col("top.count").alias("top_events"), days.top[Columns.ITEM].alias("top_item")
    )
    table = days.toArrow()
    return table.take(np.argsort(table["day"].fill_null(-DAY).to_numpy()))


def _count_log(events: "DataFrame", validation_share: float) -> LogCounts:
    from pyspark.sql import functions as f

    micros, user = f.unix_micros(Columns.TIME), f.col(Columns.USER)
    session = f.when(user.isNotNull(), f.xxhash64(user, f.floor(micros / DAY)))
    counts = events.agg(
        f.count("*").alias("events"),
        f.count(Columns.TIME).alias("timed"),
        f.count(user).alias("with_user"),
        f.count(Columns.QUERY).alias("with_query"),
        f.approx_count_distinct(user).alias("users"),
        f.approx_count_distinct(session).alias("sessions"),
        f.min(micros).alias("first"),
        f.max(micros).alias("last"),
        f.percentile_approx(micros, 1 - validation_share).alias("cutoff"),
    )
    return LogCounts(**counts.collect()[0].asDict())


def _half_life(log: LogCounts, settings: Settings) -> float:
    if settings.half_life_days:
        return settings.half_life_days * DAY
    return max(30 * DAY, ((log.cutoff or 0) - (log.first or 0)) / 4)


def _catalog_events(run: Run, data: Data, pieces: EventPieces) -> "DataFrame":
    from pyspark.sql import functions as f

    from sidflow.spark import tables

    session = run.cluster.session
    catalog = tables.read_table(session, run.at(data.catalog.folder, "rows"), [Columns.ITEM])
    if data.catalog.rows < 2_000_000:
        catalog = f.broadcast(catalog)
    events = tables.read(session, len(pieces.pieces), ingested.SCHEMA, pieces.load)
    return events.join(catalog, Columns.ITEM, "left_semi").select(ingested.SCHEMA.names)


def split_events(run: Run, data: Data, since: datetime | None = None) -> Features:
    """With `since`, of the recent events only."""
    settings, cases = run.config.features, run.config.gates.cases

    def build(folder: str) -> Features:
        from pyspark.sql import functions as f

        from sidflow.spark import tables

        pieces = EventPieces.of(run, data, since)
        logger.info("features: reading %s events in Spark", f"{pieces.rows:,}")
        partitions = run.cluster.shuffle_into(math.ceil(pieces.rows / ROWS_A_PARTITION))
        events = _catalog_events(run, data, pieces).persist()
        try:
            days = _count_days(events)
            # A share of what a model trains on, not of all there is: else a long log would leave it only old events.
            trained_share = min(1, settings.max_events / max(1, days["events"].to_numpy().sum()))
            log = _count_log(events, settings.validation_share * trained_share)
            split = choose_split(log, settings.split)
            plan = plan_split(log, days, split, settings.validation_share, cases)
            weights = {str(name): weight for name, weight in (Settings().weights | settings.weights).items()}
            splitter = _Splitter(run.at(folder), plan, weights, _half_life(log, settings))
            # An event with no user is a history of its own, so that anonymous traffic does not pile up in one place.
            alone = f.when(f.col(Columns.USER).isNull(), f.col(Columns.POSITION))
            parts = tables.each_partition(events.repartition(partitions, Columns.USER, alone), splitter.write)
        finally:
            events.unpersist(blocking=True)
        if not parts:  # Spark runs no task for an empty log
            splitter.write(iter(()), 0)
        run.cluster.return_memory()
        rows = {role.name.lower(): sum(part[role.name.lower()] for part in parts) for role in Role}
        logger.info("features: %s events, %s of them kept to judge", f"{log.events:,}", f"{rows['judge']:,}")
        newest = None if log.last is None else datetime.fromtimestamp(0, UTC) + timedelta(microseconds=log.last)
        return Features(folder=folder, split=split, newest=newest, rows=rows | {"events": log.events})

    return run.workspace.step("features", (data.fingerprint, settings, cases, since), Features, build)


def split_latest_events(run: Run, data: Data) -> Features:
    """Of as many days as a model trains on, so that a longer log costs no more."""
    return split_events(run, data, start_of_latest(run, data, SPARE_EVENTS * run.config.features.max_events))
