import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.erasure.files import erase_folder
from sidflow.lib.digests import digests
from sidflow.lib.errors import InputError
from sidflow.lib.forgotten import Forgotten
from sidflow.lib.models.erasure import without_users
from sidflow.readers.user_lists import read_user_list
from sidflow.storage import store
from traces import traces


def forgotten(*ids):
    return Forgotten(7, Forgotten(7, np.empty(0, np.uint64)).marks_of(pa.array(ids, pa.string())))


@pytest.mark.parametrize("seed", range(10))
def test_any_table_with_users_loses_their_rows_and_nothing_else(tmp_path, seed):
    rng, ids = np.random.default_rng(seed), ["ann-7", "Ann-7", "ann-7 ", "ann-77", "é", None]
    gone = [each for each in ids[:-1] if rng.random() < 0.4]
    users = [ids[n] for n in rng.integers(len(ids), size=5 * seed)]
    lists = pa.array([[n] * (n % 3) for n in range(len(users))], pa.large_list(pa.int8()))
    table = pa.table({"later": lists, "user_id": pa.array(users, pa.string())}, metadata={"some": "thing"})
    pq.write_table(table, tmp_path / "new.parquet", row_group_size=4)
    expected = [row for row in table.to_pylist() if row["user_id"] not in gone]
    assert sum(erase_folder(str(tmp_path), forgotten(*gone)).values()) == len(table) - len(expected)
    left = pq.read_table(tmp_path / "new.parquet")
    assert left.to_pylist() == expected and left.schema == table.schema and left.schema.metadata[b"some"] == b"thing"
    assert erase_folder(str(tmp_path), forgotten(*gone)) == {}


def test_a_dictionary_keeps_no_value_of_a_removed_row(tmp_path):
    columns = {"user_id": ["ann-7", "bob"], "query": ["rash cream", "tent"]}
    table = pa.table({name: pa.array(values).dictionary_encode() for name, values in columns.items()})
    pq.write_table(table, tmp_path / "t.parquet")
    erase_folder(str(tmp_path), forgotten("ann-7"))
    left = pq.read_table(tmp_path / "t.parquet")
    assert [column.chunk(0).dictionary.to_pylist() for column in left.columns] == [["bob"], ["tent"]]


@pytest.mark.parametrize("folder", ["data/1800000000-items-0123abcd/rows", "artifacts/attributes"])
def test_an_item_outlives_its_seller(tmp_path, folder):
    table = f"{tmp_path}/{folder}"
    store.write_table(table, pa.table({"item_id": ["a", "b"], "user_id": ["ann-7", "bob"]}))
    erase_folder(str(tmp_path), forgotten("ann-7"))
    assert store.read_table(table).to_pydict() == {"item_id": ["a", "b"], "user_id": [None, "bob"]}
    assert not traces(tmp_path, "ann-7")


def test_a_users_vector_goes_but_not_that_of_an_item_with_the_same_id():
    keys = digests(pa.array(["1", "2", "3"])).view(np.int64)
    tensors = {
        "users.keys": keys,
        "users.sizes": np.array([1, 3, 2], np.uint8),
        "users.values": np.arange(6),
        "users.network.bias": np.arange(3),
        "user_keys": keys[::-1].copy(),
        "user_counts": np.arange(3),
        "items.keys": keys,
        "items.weight": np.eye(3),
    }
    left, removed = without_users(tensors, forgotten("2").has_keys)
    changed = {name: each.tolist() for name, each in left.items() if each.shape != tensors[name].shape}
    assert removed == 2 and changed == {
        "users.keys": [keys[0], keys[2]],
        "users.sizes": [1, 2],
        "users.values": [0, 4, 5],
        "user_keys": [keys[2], keys[0]],
        "user_counts": [0, 2],
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "\ufeff007\r\n\r\n a,b \r\n"),
        ("ids", "007\na,b"),
        ("ids.csv", 'reason,User ID\nasked,007\nleft,"a,b"\n'),
        ("ids.jsonl", '{"user_id": "007"}\n{"user_id": "a,b"}\n'),
    ],
)
def test_a_list_of_users_is_read_exactly(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_user_list(str(tmp_path / name)) == ["007", "a,b"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("ann\nbob\n", "no column `user_id`"), ("user_id,why\nann,x\n,y\n", "Row 2"), ("user_id\nann\nb,c\n", "Line 3")],
)
def test_a_table_in_which_a_user_could_be_missed_is_refused(tmp_path, content, cause):
    (tmp_path / "ids.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_user_list(str(tmp_path / "ids.csv"))
