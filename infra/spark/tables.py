"""Between our tables and Spark DataFrames. pyarrow does the I/O inside the tasks, so S3 needs no extra jars."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from sidflow.storage import store


def read(session: SparkSession, count: int, layout: pa.Schema, load: Callable[[int], pa.Table]) -> DataFrame:
    """The rows of `load(0)` to `load(count - 1)`."""

    def batches(numbers: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for number in batch[0].to_pylist():
                yield from load(number).cast(layout).to_batches(50_000)

    partitions = max(1, min(count, 4 * session.sparkContext.defaultParallelism))
    return session.range(count, numPartitions=partitions).mapInArrow(batches, from_arrow_schema(layout))


def read_table(session: SparkSession, table: str, columns: Sequence[str]) -> DataFrame:
    pieces = store.pieces(table)
    layout = store.schema(table)
    return read(session, len(pieces), pa.schema(map(layout.field, columns)), lambda n: pieces[n].read(columns))


def write(frame: DataFrame, table: str) -> int:
    """Write one file a partition; a task that runs twice replaces its own. Returns the rows."""
    layout = to_arrow_schema(frame.schema, timezone="UTC")

    def save(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task
        file = store.part_file(table, task.partitionId())
        yield pa.record_batch({"rows": [store.write_parquet(file, layout, (pa.table(batch) for batch in batches))]})

    rows = sum(row.rows for row in frame.mapInArrow(save, "rows long").collect())
    if not rows:
        store.write_table(table, layout.empty_table())
    return int(rows)
