import pyarrow as pa
import pytest

from sidflow.runners import LocalRunner, Source
from sidflow.storage import store


@pytest.mark.parametrize("buckets", [1, 3, 50])
def test_rows_meet_in_the_bucket_of_their_key_in_order_and_are_read_once(buckets, tmp_path, rng, monkeypatch):
    keys, reads, read = rng.integers(20, size=(2, 300)), [], store.Piece.read
    for side, own in enumerate(keys):
        table = pa.table({"key": own, "row": range(300)})
        for part in range(3):
            store.write_table(f"{tmp_path}/{side}", table[100 * part : 100 * part + 100], part)
    monkeypatch.setattr(store.Piece, "read", lambda piece, columns: reads.append(piece) or read(piece, columns))
    found = LocalRunner().grouped(
        lambda _, *tables: [table["row"].to_pylist() for table in tables],
        lambda table: table["key"].to_numpy(),
        [Source.of(f"{tmp_path}/{side}") for side in range(2)],
        buckets,
        "",
    )
    assert found == [[(own % buckets == bucket).nonzero()[0].tolist() for own in keys] for bucket in range(buckets)]
    assert len(reads) == 6
