import csv
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sidflow.readers.sid_tables import read_sid_table
from sidflow.tasks.exports.sids import sid_writer
from support import ROOT, vector_table

SIGNS = ("=", "+", "-", "@", "\t", "\r", "\n")
IDS = ['=HYPERLINK("x","y")', "+1", "-5", "@SUM(A1)", "\t=1", "'=1", "''-", "'tis", "a=b", "007"]


def cells(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_no_cell_starts_a_formula_and_the_manuals_rule_gives_every_text_back(tmp_path, rng):
    texts = ["".join(rng.choice([*SIGNS, *"''a1\", é"], rng.integers(1, 5))) for _ in range(2000)]
    table, path = pa.table({"item_id": texts, "title": texts[::-1]}), str(tmp_path / "sids.csv")
    sid_writer(path)(path, table.schema, [table])
    rows = cells(path)
    assert not [cell for row in rows for cell in row.values() if cell.startswith(SIGNS)]
    (rule,) = re.findall(r're\.sub\(r"(.*?)", ""', (ROOT / "docs/personal-data.md").read_text())
    assert [{name: re.sub(rule, "", cell) for name, cell in row.items()} for row in rows] == table.to_pylist()


def test_our_own_readers_get_the_ids_of_a_csv_export_exactly(tmp_path, cli):
    vectors = vector_table(range(len(IDS))).set_column(0, "item_id", pa.array(IDS))
    pq.write_table(vectors, tmp_path / "vectors.parquet")
    np.save(tmp_path / "vectors.npy", vectors["embedding"].to_pylist())
    exported, again = tmp_path / "sids.csv", tmp_path / "again.parquet"
    cli("tokenize", tmp_path / "vectors.parquet", "--sizes", "2,2", "--out", exported)
    assert [row["item_id"] for row in cells(exported)] == [f"'{each}" for each in IDS[:7]] + IDS[7:]
    assert read_sid_table(str(exported), None)[1].to_pylist() == IDS
    cli("tokenize", tmp_path / "vectors.npy", "--ids", exported, "--sizes", "2,2", "--out", again)
    assert pq.read_table(again)["item_id"].to_pylist() == IDS


def test_another_programs_csv_keeps_its_apostrophes(tmp_path):
    (tmp_path / "theirs.csv").write_text("item_id,codes\n'=1,0 1\nb,1 0\n")
    assert read_sid_table(str(tmp_path / "theirs.csv"), None)[1].to_pylist() == ["'=1", "b"]
