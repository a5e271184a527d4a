"""Whether any tool's IDs mean anything, by a catalog and a log that are not ingested."""

import tempfile

import numpy as np
import pyarrow as pa

from sidflow.config import Events, Inputs, Validation
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.sids.coherence import FEWEST_PAIRS, Coherence, chosen_together, measure_coherence
from sidflow.readers.files import find_files
from sidflow.readers.sid_tables import read_ids
from sidflow.readers.snapshots import read_snapshot
from sidflow.storage import store
from sidflow.tasks.ingest.checks import check_readings
from sidflow.tasks.ingest.loose_events import read_loose_events


def _catalog(inputs: Inputs) -> pa.Table:
    with tempfile.TemporaryDirectory() as folder:
        readings = read_snapshot(find_files(inputs.items), Columns.ITEM, folder, inputs)
        check_readings(readings, Validation().max_rejected, {})
        return store.read_table(f"{folder}/rows")


def _pairs(inputs: Inputs, settings: Events) -> pa.Table:
    events = read_loose_events(inputs, settings)
    is_first = np.diff(events[Columns.OWNER].to_numpy(), prepend=-1) != 0
    previous = events[Columns.ITEM].take(pa.array(np.arange(len(events)) - 1, mask=is_first))
    return chosen_together(events.append_column(Columns.PREVIOUS, previous))


def diagnose_meaning(location: str, inputs: Inputs, settings: Events) -> Coherence:
    item_ids, ids, _ = read_ids(location)
    attributes = _catalog(inputs) if inputs.items else None
    found = measure_coherence(item_ids, ids, attributes, _pairs(inputs, settings) if inputs.events else None)
    if found is None:
        raise InputError(
            f"There is too little to judge the IDs' meaning by. It takes a catalog column that groups items, or "
            f"{FEWEST_PAIRS} pairs of items that share a user or a query, with the item ids of {location}."
        )
    return found
