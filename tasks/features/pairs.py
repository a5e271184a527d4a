"""What the encoder learns from: the heaviest pairs of the training events.

| table | columns |
| --- | --- |
| pairs | query, item_id, weight |
| neighbours | item_id, other_id, weight |
"""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.columns import Columns
from sidflow.lib.digests import digests
from sidflow.lib.features.pairs import heaviest_pairs, neighbour_pairs, query_pairs
from sidflow.lib.features.roles import Role
from sidflow.lib.kernels import side_by_side
from sidflow.run import Run
from sidflow.storage import store
from sidflow.storage.records import Data, Folder
from sidflow.tasks.features.split import Features, SplitStretch, latest_table, older_stretches

TABLES = "pairs", "neighbours"
EVENTS_A_STEP = 10_000  # ten times what the encoder draws. Older events would only be counted, and never drawn.
_READ = [Columns.OWNER, Columns.ITEM, Columns.QUERY, Columns.WEIGHT]


def count_pairs(
    run: Run, data: Data, features: Features, about: pa.Array | None = None, since: datetime | None = None
) -> str:
    """Returns the folder of the two tables. With `about`, they have only those items' pairs.

    With `since`, they are of the events from then on, and of those for validation too.
    """
    reach = run.config.features.neighbours
    most = run.config.encoder.max_pairs
    enough = EVENTS_A_STEP * run.config.encoder.max_steps
    wanted = pc.field(Columns.ROLE) == int(Role.TRAIN)
    if since:
        is_recent = pc.field(Columns.TIME).is_null() | (pc.field(Columns.TIME) >= since)
        wanted = (pc.field(Columns.ROLE) <= int(Role.VALIDATION)) & is_recent

    def build(folder: str) -> Folder:
        target = run.at(folder)

        def count(number: int, events: pa.Table) -> None:
            events = events.select([*_READ, Columns.ROLE, Columns.TIME]).filter(wanted).select(_READ)
            counts = {
                "pairs": lambda: query_pairs(events, 2 * most, about),
                "neighbours": lambda: neighbour_pairs(events, reach, 2 * most, about),
            }
            for name, table in zip(counts, side_by_side(lambda each: each(), list(counts.values())), strict=True):
                store.write_parquet(
                    store.part_file(f"{target}/parts/{name}", number), table.schema, [table], is_cache=True
                )

        def count_older(number: int, stretch: SplitStretch) -> None:
            count(1 + number, stretch.read())

        def add_up(name: str) -> None:
            parts = (store.read_file(file) for file in store.table_files(f"{target}/parts/{name}"))
            store.write_table(f"{target}/{name}", heaviest_pairs(parts, most))

        count(0, latest_table(run, features))
        if not since and (older := older_stretches(run, data, features, enough)):
            run.kept.drop("events")
            run.events_runner(data.events, at_once=1).map(count_older, older, "pairs")
        side_by_side(add_up, TABLES)
        store.delete(f"{target}/parts")
        return Folder(folder=folder)

    items = None if about is None else int(digests(about).sum())
    return run.workspace.step("pairs", (features.folder, most, enough, items, since), Folder, build).folder
