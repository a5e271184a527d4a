import json
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.config import Events, Inputs
from sidflow.readers.events import read_events
from sidflow.readers.files import find_files
from sidflow.readers.snapshots import read_snapshot
from sidflow.storage import store


@pytest.fixture
def write(tmp_path):
    """A table becomes Parquet, and a list JSON Lines."""

    def write(content, name):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def read(tmp_path, write):
    def read(content, name="log.csv", show=("item_id", "query", "timestamp"), columns=None, inputs=None, **settings):
        inputs = Inputs(columns=columns or {}, **inputs or {})
        reading = read_events(write(content, name), str(tmp_path / "out"), inputs, Events(**settings))
        rows = store.read_table(str(tmp_path / "out/events"), show).to_pylist()
        return [tuple(row.values()) for row in rows], reading

    return read


@pytest.fixture
def read_all(tmp_path):
    """The events of a folder or a glob."""

    def read_all(location, show, **settings):
        inputs, rows = Inputs(events=str(location)), []
        for source in find_files(inputs.events):
            read_events(source, str(tmp_path / "out"), inputs, Events(**settings))
            rows += [tuple(row.values()) for row in store.read_table(str(tmp_path / "out/events"), show).to_pylist()]
        return rows

    return read_all


@pytest.fixture
def catalog(tmp_path):
    turns = count()

    def catalog(location, **options):
        inputs, folder = Inputs(items=str(location), **options), str(tmp_path / f"catalog{next(turns)}")
        readings = read_snapshot(find_files(inputs.items), "item_id", folder, inputs)
        return store.read_table(f"{folder}/rows"), readings[-1]

    return catalog
