"""What the encoder learns from, summed over the training events.

| table | columns |
| --- | --- |
| pairs | query, item_id, weight |
| neighbours | item_id, other_id, weight |
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.features.pairs import GRAINS, neighbour_pairs, query_pairs
from sidflow.lib.features.roles import Role
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Folder
from sidflow.tasks.features.split import Features

Count = Callable[[pa.Table], pa.Table]
SPARK_FROM = 5_000_000  # pairs. Fewer are summed in less time than a Spark job takes to start.
LEAST_WEIGHT = 1e-12
_READ = [Columns.OWNER, Columns.ITEM, Columns.QUERY, Columns.WEIGHT]


def _counted(files: list[str], count: Count, number: int) -> pa.Table:
    with store.open_parquet(files[number]) as file:
        return count(file.read(_READ))


def _sum_here(files: list[str], keys: list[str], count: Count, target: str) -> None:
    parts = pa.concat_tables(_counted(files, count, number) for number in range(len(files)))
    sums = parts.group_by(keys).aggregate([("grains", "sum")])
    weights = np.maximum(sums["grains_sum"].to_numpy() / GRAINS, LEAST_WEIGHT)
    store.write_table(target, sums.select(keys).append_column(Columns.WEIGHT, pa.array(weights)))


def _sum_in_spark(run: Run, files: list[str], keys: list[str], count: Count, target: str) -> None:
    from pyspark.sql import functions as f

    from sidflow.spark import tables

    run.cluster.shuffle_into(len(files))
    layout = pa.schema([*((key, pa.string()) for key in keys), ("grains", pa.float64())])
    parts = tables.read(run.cluster.session, len(files), layout, partial(_counted, files, count))
    weight = f.greatest(f.sum("grains") / GRAINS, f.lit(LEAST_WEIGHT)).alias(Columns.WEIGHT)
    tables.write(parts.groupBy(keys).agg(weight), target)
    run.cluster.return_memory()


def count_pairs(run: Run, features: Features) -> str:
    """Returns the folder of the two tables."""
    files, reach = store.table_files(run.at(features.table(Role.TRAIN))), run.config.features.neighbours
    counts: dict[str, tuple[list[str], Count]] = {
        "pairs": ([Columns.QUERY, Columns.ITEM], query_pairs),
        "neighbours": ([Columns.ITEM, "other_id"], partial(neighbour_pairs, reach=reach)),
    }

    def build(folder: str) -> Folder:
        for name, (keys, count) in counts.items():
            if features.rows["train"] * reach < SPARK_FROM:
                _sum_here(files, keys, count, run.at(folder, name))
            else:
                _sum_in_spark(run, files, keys, count, run.at(folder, name))
        return Folder(folder=folder)

    return run.workspace.step("pairs", features.folder, Folder, build).folder
