import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import save_file

from sidflow.lib.errors import InputError
from sidflow.readers.vectors import open_vectors

X = np.array([[0.5, 0, -2], [0, 0, 0.25]], np.float32)
IDS, ROWS = ["007", "NA"], X.tolist()
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": ROWS[0]},
    {"type": 0, "size": 3, "indices": [2], "values": [0.25]},
]
TABLES = {
    "upper.parquet": pa.table({"ITEM_ID": IDS, "EMBEDDING": ROWS}),
    "spark.parquet": pa.table({"item_id": IDS, "features": SPARK}),
    "bytes.parquet": pa.table({"item_id": [each.encode() for each in IDS], "vector": ROWS}),
    "lines.jsonl": [{"item_id": each, "embedding": row} for each, row in zip(IDS, ROWS, strict=True)],
    "list.csv": f'item_id,embedding\n007,"{json.dumps(ROWS[0])}"\nNA,"{json.dumps(ROWS[1])}"\n',
    "numpy.csv": f"item_id,embedding\n007,{X[0]}\nNA,{X[1]}\n",
    "wide.tsv": "Item ID\tprice\te0\te1\te2\n007\t9\t.5\t0\t-2\nNA\t9\t0\t0\t2.5e-1\n",
}


def load(source, ids=None, **columns):
    with open_vectors(str(source), ids, columns) as (vectors, names):
        return np.concatenate(list(vectors.blocks())).tolist(), names.to_pylist()


@pytest.mark.parametrize("name", TABLES)
def test_vectors_in_tables(write, name):
    assert load(write(TABLES[name], name)) == (ROWS, IDS)
    assert load(write(TABLES[name], name), write("a\nb\n", "ids.txt")) == (ROWS, ["a", "b"])


def test_vectors_in_files_of_arrays(tmp_path, write):
    np.savez(tmp_path / "x.npz", ids=IDS, vectors=X)
    save_file({"weight": torch.tensor(X).bfloat16()}, tmp_path / "x.safetensors")
    torch.save(torch.nn.Parameter(torch.tensor(X)), tmp_path / "x.pt")
    torch.save({"item_ids": IDS, "embeddings": torch.tensor(X)}, tmp_path / "both.pt")
    assert load(tmp_path / "x.npz") == load(tmp_path / "both.pt") == (ROWS, IDS)
    assert load(tmp_path / "x.safetensors", write("007\nNA\n", "ids.txt")) == (ROWS, IDS)
    assert load(tmp_path / "x.pt") == (ROWS, ["0", "1"])


def test_ids_as_decimals_or_floats_match_a_logs(write):
    ids = pa.array([Decimal(10), Decimal(0)], pa.decimal128(38, 10))
    assert load(write(pa.table({"item_id": ids, "embedding": ROWS}), "x.parquet"))[1] == ["10", "0"]
    assert load(write("item_id,e0,e1\n10.0,1,2\n", "x.csv"))[1] == ["10"]


def test_arrays_in_doubt_need_a_name(tmp_path):
    np.savez(tmp_path / "x.npz", text=X, image=-X, codes=IDS, labels=[1, 2])
    with pytest.raises(InputError, match="--column embedding=NAME"):
        load(tmp_path / "x.npz")
    with pytest.raises(InputError, match="--column item_id=NAME"):
        load(tmp_path / "x.npz", embedding="text")
    assert load(tmp_path / "x.npz", embedding="text", item_id="codes") == (ROWS, IDS)


def test_pickled_objects_are_not_loaded(tmp_path):
    torch.save(torch.nn.Embedding(2, 3), tmp_path / "x.pt")
    np.savez(tmp_path / "x.npz", ids=np.array(IDS, object), embedding=X)
    for name, message in ("x.pt", "plain tensors"), ("x.npz", "dtype=str"):
        with pytest.raises(InputError, match=message):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", 'item_id,embedding\na,"[1, 2]"\nb,"[1, ..., 2]"\n', "Row 2"),
        ("x.csv", "item_id,e0,e1\na,1,2\nb,1\n", "Line 3"),
        ("x.csv", "1,2,3\n4,5,6\n", "header"),
        (
            "x.jsonl",
            [{"item_id": 1, "embedding": [1, 2]}, {"item_id": 2, "embedding": [1]}],
            "x.jsonl has embeddings of 2",
        ),
        *(
            (f"x.{suffix}", "nothing of the kind", f"x.{suffix} is not")
            for suffix in ("pt", "npz", "safetensors", "bin")
        ),
    ],
)
def test_faulty_vectors_are_refused_with_the_place(write, name, content, message):
    with pytest.raises(InputError, match=message):
        load(write(content, name), write("a\nb\n", "ids.txt"))
