import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.lib.sids.scheme import Scheme


@pytest.fixture
def write_ids(tmp_path):
    """Writes a table of 3 x 4 codes with a separator, and returns its path and each item's tokens."""

    def write(count=60, generation=1, removed=(), name="sids.parquet"):
        scheme = Scheme(sizes=[4, 4, 4], separators=16, removed=list(removed))
        codes = np.random.default_rng(0).integers(4, size=(count, 3))
        paths = scheme.paths(codes)
        separators = np.array([(paths[:row] == paths[row]).all(1).sum() for row in range(count)])
        table = scheme.table(pa.array([f"i{n}" for n in range(count)]), codes, paths, separators, generation)
        pq.write_table(table, tmp_path / name)
        return tmp_path / name, dict(zip(table["item_id"].to_pylist(), table["tokens"].to_pylist(), strict=True))

    return write


@pytest.fixture
def write_index(tmp_path):
    def write(index):
        (tmp_path / "other.index.json").write_text(json.dumps(index))
        return tmp_path / "other.index.json"

    return write
