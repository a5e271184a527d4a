"""Tables that are folders, and the files that a folder holds."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from sidflow.lib.errors import InputError
from sidflow.readers.files import digest, find_files, passed_over, superseded

ONE = pa.table({"item_id": ["1"]})


def test_a_delta_table_is_read_at_its_current_version(tmp_path, read_all, write):
    table, show = tmp_path / "lake/events", ("item_id", "event_type")
    rows = pa.table({"item_id": ["1", "2", "3"], "event_type": ["click", "click", "cart"], "site": ["a b/é%"] * 3})
    write_deltalake(table, rows, partition_by=["event_type", "site"])
    rotated, before = write("item_id\n9\n", "old.csv"), find_files([str(table)])
    DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("item_id = '2'")
    for location in table, table.parent, f"{table}/**/*.parquet", f"{table}/*":
        assert sorted(read_all(location, show, where="site = 'a b/é%'")) == [("1", "click"), ("3", "cart")]
    assert read_all(table / "event_type=click", show) == [("1", "click")]
    assert superseded([str(table)], [*before, rotated]) == {file for file in before if "=click" in file}
    assert superseded([rotated], before) == set()

    DeltaTable(table).delete()
    DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert superseded([str(table)], before) == set(before)


def test_a_delta_catalog_under_an_awkward_name(tmp_path, catalog):
    write_deltalake(tmp_path / "items", pa.table({"item_id": ["1", "2"]}))
    write_deltalake(tmp_path / "items", ONE, mode="overwrite")
    assert catalog((tmp_path / "items").rename(tmp_path / "it's [1] 100%"))[0] == ONE


def test_a_delta_table_that_cannot_be_read_rightly_is_refused(tmp_path):
    write_deltalake(tmp_path, ONE, configuration={"delta.enableDeletionVectors": "true"})
    (file,) = find_files([str(tmp_path)])
    add = {"path": Path(file).name, "partitionValues": {}, "size": 1, "modificationTime": 1, "dataChange": True}
    mask = {
        "storageType": "u",
        "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^",
        "offset": 1,
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    commit = tmp_path / f"_delta_log/{1:020}.json"
    for actions, message in (
        ([{"remove": add}, {"add": add | {"deletionVector": mask}}], "deletion vectors"),
        ([{"add": add | {"path": "lost.parquet"}}], "lost.parquet"),
        ([{"add": 7}], "Cannot read the log"),
    ):
        commit.write_text("\n".join(map(json.dumps, actions)))
        with pytest.raises(InputError, match=message):
            find_files([str(tmp_path)])


@pytest.mark.parametrize(("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
@pytest.mark.parametrize("location", ["", "/t", "/t/data", "/t/**/*.parquet"])
def test_iceberg_and_hudi_are_refused_by_name(tmp_path, write, marker, name, location):
    write(ONE, "t/data/day=1/a.parquet")
    write("{}", f"t/{marker}")
    with pytest.raises(InputError, match=name):
        find_files([f"{tmp_path}{location}"])


def test_folders_give_columns(tmp_path, write, read_all):
    kinds = "__HIVE_DEFAULT_PARTITION__", "cart", "impression"
    files = [write(ONE, f"log/event_type={kind}/query=oak%20rug/item_id=0/part.parquet") for kind in kinds]
    expected = [("1", "cart", "oak rug"), ("1", "impression", "oak rug")]
    assert read_all(tmp_path / "log", ("item_id", "event_type", "query")) == expected
    assert len(set(map(digest, files))) == 3


def test_a_catalog_takes_columns_only_from_the_folders_below_the_one_named(tmp_path, write, catalog):
    write("item_id\n1\n", "day=monday/brand=Acme/items.csv")
    assert catalog(tmp_path / "day=monday")[0].to_pylist() == [{"item_id": "1", "brand": "Acme"}]


def test_globs_skip_staging_folders_unless_they_name_them(tmp_path, write):
    good = write(ONE, "day=1/a.parquet")
    staged = [write(ONE, f"{folder}/a.parquet") for folder in ("_temporary/0", ".spark-staging-1", "day=1/_temporary")]
    for pattern in "**/*.parquet", "*/*.parquet", "*/*", "**":
        assert find_files([f"{tmp_path}/{pattern}"]) == [good]
    assert find_files([f"{tmp_path}/*/_temporary/*"]) == staged[2:]


def test_every_file_of_a_folder_is_read_or_named(tmp_path, write, read_all):
    folder = str(tmp_path / "log")
    for name in "old.zip", "items.xlsx", "000000_0":
        write(b"PK\3\4\0", f"log/{name}")
    with pytest.raises(InputError, match=r"'000000_0', 'items.xlsx', 'old.zip'"):
        find_files([folder])
    write("item_id\n1\n", "log/a.csv.1")
    write(gzip.compress(b"item_id\n2\n"), "log/a.csv.2.gz")
    write([{"item_id": 3}], "log/b.jsonl-20260901")
    assert read_all(folder, ["item_id"]) == [("1",), ("2",), ("3",)]
    (note,) = passed_over([folder, f"{folder}/items.xlsx"])
    assert "(2): '000000_0', 'old.zip'" in note
    with pytest.raises(InputError, match="Unpack"):
        read_all(f"{folder}/old.zip", ["item_id"])


@pytest.mark.parametrize("content", [ONE, [{"item_id": 1}], "item_id\n1\n"], ids=["parquet", "json", "csv"])
def test_a_named_file_needs_no_suffix(read, content):
    assert read(content, "000000_0", ["item_id"])[0] == [("1",)]
