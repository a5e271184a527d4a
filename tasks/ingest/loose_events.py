"""A log read into memory, for a command that does not ingest it."""

import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.config import Events, Inputs, Validation
from sidflow.lib.columns import Columns
from sidflow.lib.models.common.log import by_user
from sidflow.readers.copies import FileEvents, copied_rows
from sidflow.readers.events import FIELDS, read_events
from sidflow.readers.files import find_files
from sidflow.storage import store
from sidflow.tasks.ingest.checks import check_readings


def read_loose_events(inputs: Inputs, settings: Events) -> pa.Table:
    """The positive events, in the order of a log."""
    files = []
    parts = []
    for source in find_files(inputs.events):
        with tempfile.TemporaryDirectory() as folder:
            reading = read_events(source, folder, inputs, settings)
            check_readings([reading], Validation().max_rejected, {})
            parts.append(store.read_table(f"{folder}/events", [*FIELDS, "row"]))
            files.append(FileEvents(reading, parts[-1:]))
    if len(files) > 1:
        copies = copied_rows(files)
        parts = [part.filter(~np.isin(part["row"].to_numpy(), rows)) for part, rows in zip(parts, copies, strict=True)]
    events = pa.concat_tables(parts).drop_columns(["row"]).filter(pc.field(Columns.TYPE) != "impression")
    return by_user(events.append_column("position", pa.arange(0, len(events))))
