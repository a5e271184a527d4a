"""Between our tables and Spark DataFrames. pyarrow does the I/O inside the tasks, so S3 needs no extra jars."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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


def each_partition(frame: DataFrame, function: Callable[[Iterator[pa.RecordBatch], int], Any]) -> list[Any]:
    """The results, which must suit JSON, of `function(batches, number)` on every partition."""

    def call(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        task = TaskContext.get()
        assert task
        yield pa.record_batch({"result": [json.dumps(function(batches, task.partitionId()))]})

    return [json.loads(row.result) for row in frame.mapInArrow(call, "result string").collect()]


def write(frame: DataFrame, table: str) -> None:
    """One file a partition; a task that runs twice replaces its own."""
    layout = to_arrow_schema(frame.schema, timezone="UTC")

    def save(batches: Iterator[pa.RecordBatch], part: int) -> int:
        return store.write_parquet(store.part_file(table, part), layout, (pa.table(batch) for batch in batches))

    if not sum(each_partition(frame, save)):
        store.write_table(table, layout.empty_table())
