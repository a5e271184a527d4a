"""Ids, times and types as warehouses write them, and values that stand for nothing."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from sidflow.config import Events, Inputs
from sidflow.lib.encoder.documents import text_columns
from sidflow.lib.errors import InputError
from sidflow.readers.events import reading_settings
from sidflow.storage.workspace import fingerprint

IDS = ("item_id", "user_id")


def test_ids_that_went_through_a_float_are_whole_numbers(read, write, catalog):
    rows, reading = read("item_id,user_id\n1019.0,5.0\n20.0,\n", show=IDS)
    assert rows == [("1019", "5"), ("20", None)] and "floats" in reading.notes[-1]
    assert read([{"item_id": 1019.0}], "log.jsonl", ["item_id"])[0] == [("1019",)]
    assert catalog(write("item_id,size\n7.0,2.0\n", "items.csv"))[0].to_pylist() == [{"item_id": "7", "size": "2.0"}]
    with pytest.raises(InputError, match="lost digits"):
        read("item_id\n9007199254740996.0\n")


def test_ids_that_only_look_like_floats_are_kept(read):
    for ids in ["2.0", "2.5"], ["1", "1.0", "01", "NA", "a b"], ["5090042.1756700000"]:
        assert read("\n".join(["item_id", *ids]), show=["item_id"])[0] == [(each,) for each in ids]


def test_whole_numbers_beside_floats_need_the_setting(read):
    log = "item_id\n1019\n1019.0\n"
    with pytest.raises(InputError, match=r"row 2 has '1019.0'.*inputs.float_ids=integer"):
        read(log)
    assert read(log, show=["item_id"], inputs={"float_ids": "integer"})[0] == [("1019",), ("1019",)]
    assert read(log, show=["item_id"], inputs={"float_ids": "text"})[0] == [("1019",), ("1019.0",)]


def test_parquet_decimals_and_bare_bytes(read, write, catalog):
    ids = pa.array([Decimal(1000), Decimal(10**20)], pa.decimal128(38, 10))
    table = pa.table({"item_id": ids, "user_id": [b"u", b"\xff\x01"], "query": ["café's".encode(), b""]})
    expected = [("1000", "u", "café's"), (str(10**20), r"\xFF\x01", None)]
    assert read(table, "log.parquet", [*IDS, "query"])[0] == expected
    items = catalog(write(pa.table({"item_id": ids[:1], "title": ["高级".encode()]}), "items.parquet"))[0]
    assert items.to_pylist() == [{"item_id": "1000", "title": "高级"}]


@pytest.mark.parametrize(
    "time",
    [
        *("0001-01-01T00:00:00Z", "1970-01-01 00:00:00", "1969-12-31T19:00:00-05:00", "1900-01-01", "2099-12-31"),
        *("9999-12-31 23:59:59", "0000-00-00 00:00:00", "0", "0.0", "-1", "-62135596800", "4070908800", "253402300799"),
    ],
)
def test_a_time_that_stands_for_none_is_no_time_and_the_event_is_kept(read, time):
    rows, reading = read(f"item_id,timestamp\n1,1997-09-20\n2,{time}\n", show=["timestamp"])
    assert (rows, reading.rejected) == ([(datetime(1997, 9, 20, tzinfo=UTC),), (None,)], {})
    assert "count as no time (1)" in reading.notes[-1]


def test_parquet_times_of_the_year_1(read):
    table = pa.table({"item_id": ["a"], "timestamp": [datetime(1, 1, 1)]})
    assert read(table, "log.parquet")[0] == [("a", None, None)]


def test_a_row_with_no_type_among_typed_rows_is_no_click(read):
    stream = [
        {"event": "item", "item": "1", "fields": [{"name": "title", "value": "Mug"}]},
        {"event": "ranking", "user": "u", "items": [{"id": "1"}]},
        {"event": "interaction", "user": "u", "type": "click", "item": "1"},
    ]
    rows, reading = read(stream, "log.jsonl", ["event_type"], {"item_id": "item", "event_type": "type"})
    assert (rows, reading.ignored, reading.rejected) == ([("click",)], 2, {})
    assert "(2; see `events.untyped`)" in reading.notes[-1]
    assert read("item_id,event_type\n1,cart\n2,\n", show=["event_type"], untyped="click")[0] == [("cart",), ("click",)]
    assert read("item_id,event_type\n1,\n", show=["event_type"])[0] == [("click",)]


def shop(user=None, query=None, share=0.6, burst=False, items=80):
    """A query leads to its own five items. The share of events with `query` goes to any of `items`."""
    chance, lines = random.Random(0), ["user_id,item_id,query,timestamp"]
    for n in range(1000):
        odd = n < 1000 * share if burst else chance.random() < share
        item = chance.randrange(items if odd else 80)
        values = user if odd and user else 500 + chance.randrange(60), item, query if odd and query else f"q{item // 5}"
        lines.append(",".join(map(str, (*values, 1772445600 + 60 * n))))
    return "\n".join(lines)


@pytest.mark.parametrize("value", ["guest", "0", "None", r"\N", "(not set)", "NA", "-1", "invité", "999999"])
def test_a_value_for_most_of_the_traffic_is_no_user(read, value):
    rows, reading = read(shop(user=value), show=["user_id"])
    assert len(rows) == 1000 and (value,) not in rows and 550 < rows.count((None,)) < 650
    assert f"{value!r} for user_id" in reading.notes[-1]


@pytest.mark.parametrize(
    "log",
    [shop("NA", share=0.02), shop("0", share=0.03), shop("17850"), shop("crawler", burst=True), shop("bot", share=0.2)],
    ids=["NA", "0", "wholesaler", "burst", "bot"],
)
def test_real_users_are_kept_whatever_their_spelling_or_traffic(read, log):
    assert (None,) not in read(log, show=["user_id"])[0]


@pytest.mark.parametrize(("value", "share"), [("(not set)", 0.5), ("-", 0.1), ("null", 1), ("browse", 0.6)])
def test_a_query_that_says_nothing_of_the_click_is_no_query(read, value, share):
    rows, reading = read(shop(query=value, share=share), show=["query"])
    assert len(rows) == 1000 and (value,) not in rows and f"{value!r} for query" in reading.notes[-1]


@pytest.mark.parametrize("value", ["kettle", "none"])
def test_a_popular_query_is_kept(read, value):
    assert (None,) not in read(shop(query=value, items=6), show=["query"])[0]


def test_stated_placeholders_replace_detection(read):
    assert "events.placeholders.user_id=" in read(shop("17850"))[1].notes[-1]
    assert ("17850",) not in read(shop("17850"), show=["user_id"], placeholders={"user_id": 17850})[0]
    assert ("guest",) in read(shop("guest"), show=["user_id"], placeholders={"user_id": []})[0]


def test_links_are_not_item_text(write, catalog):
    link = "https://img.example/images/I/1001q0Zx._AC_SL1500_.jpg"
    row = {
        "item_id": "1",
        "title": "Mug",
        "store": "Norda",
        "images": [{"thumb": link, "large": link, "hi_res": None, "variant": "MAIN"}],
        "gallery": [link, link],
        "photo": "/media/catalog/blue-mug.png",
        "about": "A blue mug for every day, in stoneware. See https://x.example/mug",
        "tags": [{"category_name": "Home"}],
    }
    assert text_columns(catalog(write([row], "items.jsonl"))[0]) == ["title", "about", "store", "tags"]


def test_later_settings_change_a_logs_fingerprint_only_when_stated():
    columns = dict.fromkeys(("item_id", "user_id", "query", "timestamp", "event_type"))
    earlier = fingerprint(columns, None, {"where": None, "types": {}, "time_format": None})
    assert fingerprint(*reading_settings(Inputs(variants=True), Events())) == earlier
    assert fingerprint(*reading_settings(Inputs(quotes="text"), Events())) != earlier
    assert fingerprint(*reading_settings(Inputs(), Events(placeholders={"query": []}))) != earlier
