"""What the encoder learns from, summed in Spark over the training events.

| table | columns |
| --- | --- |
| pairs | query, item_id, weight |
| neighbours | item_id, other_id, weight |
"""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from sidflow.lib.columns import Columns
from sidflow.lib.features.pairs import GRAINS, neighbour_pairs, query_pairs
from sidflow.lib.features.roles import Role
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Folder
from sidflow.tasks.features.split import Features

_READ = [Columns.OWNER, Columns.ITEM, Columns.QUERY, Columns.WEIGHT]


def _counted(files: list[str], count: Callable[[pa.Table], pa.Table], number: int) -> pa.Table:
    with store.open_parquet(files[number]) as file:
        return count(file.read(_READ))


def count_pairs(run: Run, features: Features) -> str:
    """Returns the folder of the two tables."""
    files = store.table_files(run.at(features.table(Role.TRAIN)))
    counts: dict[str, tuple[list[str], Callable[[pa.Table], pa.Table]]] = {
        "pairs": ([Columns.QUERY, Columns.ITEM], query_pairs),
        "neighbours": ([Columns.ITEM, "other_id"], partial(neighbour_pairs, reach=run.config.features.neighbours)),
    }

    def build(folder: str) -> Folder:
        from pyspark.sql import functions as f

        from sidflow.spark import tables

        run.cluster.shuffle_into(len(files))
        weight = f.greatest(f.sum("grains") / GRAINS, f.lit(1e-12)).alias(Columns.WEIGHT)
        for name, (keys, count) in counts.items():
            layout = pa.schema([*((key, pa.string()) for key in keys), ("grains", pa.float64())])
            parts = tables.read(run.cluster.session, len(files), layout, partial(_counted, files, count))
            tables.write(parts.groupBy(keys).agg(weight), run.at(folder, name))
        run.cluster.return_memory()
        return Folder(folder=folder)

    return run.workspace.step("pairs", features.folder, Folder, build).folder
