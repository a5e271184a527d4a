import gzip
import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from sidflow.config import Config, Inputs
from sidflow.lib.errors import InputError
from sidflow.lib.settings import fields, validated
from sidflow.overrides import assignments
from sidflow.readers.files import find_files
from sidflow.readers.snapshots import read_snapshot
from sidflow.storage import store

CLEAN = 'item_id,query,timestamp\n007,"café, ""au"" lait",2026-03-02 10:00:00\nNA,null,2026-03-02 10:00:00\n'
MOMENT = datetime(2026, 3, 2, 10, tzinfo=UTC)
EXPECTED = [("007", 'café, "au" lait', MOMENT), ("NA", "null", MOMENT)]


def delimited(sign):
    return CLEAN.replace(",", sign).replace(f"é{sign}", "é,")


VARIANTS = {
    "clean": CLEAN,
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Search export, March,,\n\n" + CLEAN,
    "header case": CLEAN.replace("item_id,query", " Item ID ,QUERY"),
    "extra column": CLEAN.replace("\n", ",x\n"),
    "repeated header": CLEAN.replace("\nNA", "\nitem_id,query,timestamp\nNA"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, variant):
    rows, reading = read(VARIANTS[variant])
    assert (rows, reading.rejected) == (EXPECTED, {})


def test_odd_text_does_not_make_utf_8_pass_for_another_encoding(read):
    query = "\x1b[32mKöln\x1b[0m"
    assert read(f"item_id,query\n1,{query}\n", show=["query"])[0] == [(query,)]


def test_gzip_and_awkward_names_and_quoted_line_breaks(read):
    assert read(gzip.compress(CLEAN.encode()), "day [1] it's *.CSV.gz")[0] == EXPECTED
    assert read('item_id,query\n1,"a\nb"\n2,c\n', show=("query", "row"))[0] == [("a\nb", 1), ("c", 2)]


@pytest.mark.parametrize(
    "time",
    [
        *("2026-03-02T10:00:00Z", "2026-03-02T11:00:00.000+01:00", "2026-03-02 05:00:00 -0500", "2026/03/02 10:00"),
        *("1772445600", "1772445600.0", "1772445600000", "1772445600000000000", "20260302100000", "2 Mar 2026 10:00"),
    ],
)
def test_times_in_any_plain_form(read, time):
    assert read(f"item_id,timestamp\n1,{time}\n", show=["timestamp"])[0] == [(MOMENT,)]


def test_day_and_month_in_doubt_are_not_guessed(read):
    log = "item_id,timestamp\n1,02/03/2026 10:00\n"
    assert read(log)[1].rejected == {"unreadable timestamp": 1}
    assert read(log, show=["timestamp"], time_format="%d/%m/%Y %H:%M")[0] == [(MOMENT,)]


def test_parquet_integers_and_nanoseconds_are_kept_and_float_ids_refused(read):
    table = pa.table(
        {"item_id": pa.array([2**64 - 1], pa.uint64()), "timestamp": pa.array([MOMENT], pa.timestamp("ns"))}
    )
    assert read(table, "log.parquet")[0] == [(str(2**64 - 1), None, MOMENT)]
    with pytest.raises(InputError, match="floats"):
        read(pa.table({"item_id": [1.0]}), "log.parquet")


def test_json_keeps_long_ids_follows_paths_and_rejects_broken_lines(read):
    log = '{"hit": {"sku": 12345678901234567890123}, "query": "nan"}\n{"hit": \n\n{"hit": {"sku": "x"}}\n'
    rows, reading = read(log, "log.jsonl", columns={"item_id": "hit.sku"})
    assert rows == [("12345678901234567890123", "nan", None), ("x", None, None)]
    assert reading.rejected == {"not valid JSON": 1}


def test_unusable_rows_go_to_the_rejects_table_with_their_reason(read, tmp_path):
    log = "item_id,event_type\n1,Buy\n,click\n3,hover\n4,click,extra\n1.23E+15,click\n6,scroll\n"
    rows, reading = read(log, show=("item_id", "event_type"), types={"buy": "purchase", "scroll": "ignore"})
    assert (rows, reading.ignored) == ([("1", "purchase")], 1)
    reasons = store.read_table(str(tmp_path / "out/rejects"))["reason"].to_pylist()
    assert [reason.split(";")[0] for reason in reasons] == [
        "no item_id",
        "unknown event type hover",
        "item_id rounded to a float",
        "malformed line (too many columns)",
    ]


def test_a_flag_column_is_never_read_as_all_clicks(read):
    rows, reading = read("item_id,is_clicked,is_purchased\n1,0,0\n2,1,0\n3,true,1\n", show=["event_type"])
    assert rows == [("impression",), ("click",), ("purchase",)]
    assert "is_clicked" in reading.notes[-1]


def test_user_behavior_insights_logs_are_read_as_they_are(read):
    lines = [
        {"index": {"_index": "ubi_queries"}},
        {"query_id": "q", "client_id": "c", "user_query": "lamp"},
        {"index": {"_index": "ubi_events"}},
        {
            "action_name": "add_to_cart",
            "query_id": "q",
            "client_id": "c",
            "event_attributes": {"object": {"object_id": "B1"}},
        },
        {"action_name": "page_exit", "query_id": "q", "query": None},
        {"action_name": "hover", "event_attributes": {"object": {"object_id": "B2"}}},
    ]
    rows, reading = read("\n".join(map(json.dumps, lines)), "ubi.ndjson", ("item_id", "user_id", "query", "event_type"))
    assert (rows, reading.rejected) == ([("B1", "c", "lamp", "cart")], {})
    assert "'hover' were ignored" in reading.notes[-1]


def test_where_compares_numbers_as_numbers_and_runs_nothing_else(read):
    log = "item_id,Relevance,country\n1,10,US\n2,2.33,US\n3,2.3,US\n4,3,it's\n"
    assert read(log, show=["item_id"], where="relevance >= 2.33 and country != 'it''s'")[0] == [("1",), ("2",)]
    for where, message in ("(SELECT 1) = 1", "cannot use"), ("relevanse > 1", "Relevance"), ("country > 1", "US"):
        with pytest.raises(InputError, match=message):
            read(log, where=where)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,query\n1,a\n", "'sku', 'query'.*--column item_id=COLUMN"),
        ('item_id,query\n1,"open\n2,b 12"\n3,c\n', "line 2 .* never closes"),
        ("item_id,item_id\n1,2\n", "2 columns named"),
        ("item_id,query\n1,高级静奢风法式长款遮肉显瘦\n".encode("gbk"), "inputs.encoding"),
        ("item_id,query\n1," + "x" * (3 << 20) + "\n", "longer than the limit"),
    ],
    ids=["column", "quote", "twice", "encoding", "length"],
)
def test_an_unreadable_file_gets_a_message_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_folders_and_globs_find_data_files_only(tmp_path):
    names = ["day=1/a.csv", "day=2/b [x].jsonl", "day=2/_SUCCESS", "day=2/.a.csv", "_tmp/c.csv", "README.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    wanted = [str(tmp_path / name) for name in names[:2]]
    assert find_files([str(tmp_path)]) == find_files([f"{tmp_path}/day=*"]) == find_files(wanted) == wanted
    with pytest.raises(InputError, match="does not exist"):
        find_files([f"{tmp_path}/*.parquet"])


def test_a_catalog_joins_files_with_other_columns_and_keeps_an_ids_first_row(tmp_path):
    (tmp_path / "a.csv").write_text("sku,Name\n2,Cap\n1,Mug\n2,Cap\n1,Jug\n")
    (tmp_path / "b.jsonl").write_text('{"sku": 3, "brand": "Acme"}\n')
    sources = [str(tmp_path / "a.csv"), str(tmp_path / "b.jsonl")]
    inputs = Inputs(columns={"item_id": "sku", "title": "name"})
    readings = read_snapshot(sources, "item_id", str(tmp_path / "out"), inputs)
    expected = {"item_id": ["1", "2", "3"], "title": ["Mug", "Cap", None], "brand": [None, None, "Acme"]}
    assert store.read_table(str(tmp_path / "out/rows")).to_pydict() == expected
    assert readings[0].rejected == {"item_id repeated with other values": 1}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("quantiser.sizes=4", "nearest is `quantizer.sizes`"),
        ("quantizer.sizes=0", "quantizer.sizes"),
        ("refit=sometimes", "'auto', 'always' or 'never'"),
        ("as_of=20260302", "YYYY-MM-DD"),
        ("spark.conf.spark.hadoop.fs.s3a.secret.key=hunter2", "looks like a secret"),
        ("storage.tables=s3://key:hunter2@bucket", "credentials"),
    ],
)
def test_bad_settings_are_refused_by_name_and_secrets_are_not_echoed(setting, message):
    with pytest.raises(InputError, match=message) as refusal:
        validated(Config, assignments([setting]))
    assert "hunter2" not in str(refusal.value)


def test_every_setting_is_described():
    assert [key for key, field in fields(Config) if not field.description] == []
