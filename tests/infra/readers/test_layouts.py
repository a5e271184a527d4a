"""Ordinary files whose layout is not ours."""

import json

import openpyxl
import pyarrow as pa
import pytest

from sidflow.config import Config
from sidflow.lib.errors import InputError
from sidflow.lib.settings import validated
from sidflow.overrides import assignments


def ga4(name, items, term=None):
    parameters = [{"key": "page", "value": {"string_value": None, "int_value": 3}}]
    parameters += [{"key": "search_term", "value": {"string_value": term, "int_value": None}}] * bool(term)
    items = [{"item_id": item, "price": 5 * len(item)} for item in items]
    return {"event_name": name, "user_pseudo_id": "5.17", "event_params": parameters, "items": items}


GA4 = [ga4("select_item", ["a"], "oak rug"), ga4("page_view", []), ga4("purchase", ["b", "cc"])]


def as_csv(rows):
    def cell(value):
        return '"' + json.dumps(value).replace('"', '""') + '"' if isinstance(value, list) else value

    return "\n".join([",".join(rows[0]), *(",".join(map(cell, row.values())) for row in rows)])


@pytest.mark.parametrize(
    ("content", "name"), [(GA4, "log.json"), (pa.Table.from_pylist(GA4), "log.parquet"), (as_csv(GA4), "log.csv")]
)
def test_an_event_for_each_item_of_a_list_with_the_query_from_named_values(read, content, name):
    columns = {"item_id": "items.item_id", "query": "event_params.search_term", "event_type": "event_name"}
    types, show = {"select_item": "click"}, ("item_id", "query", "event_type", "row")
    rows, reading = read(content, name, show, columns, types=types)
    assert rows == [("a", "oak rug", "click", 1), ("b", None, "purchase", 3), ("cc", None, "purchase", 4)]
    assert (reading.ignored, reading.rejected) == (1, {})
    where = "items.price > 5 AND event_params.page = 3"
    assert read(content, name, ["item_id"], columns, types=types, where=where)[0] == [("cc",)]
    flags = "item_id=items.item_id --column user_id=user_pseudo_id --column query=event_params.search_term"
    with pytest.raises(InputError, match=flags):
        read(content, name)
    with pytest.raises(InputError, match=r"no column 'items.sku'"):
        read(content, name, columns={"item_id": "items.sku"})


def test_lists_of_bare_ids_and_plain_named_values(read):
    log = [{"objectIDs": ["a", 7], "fields": [{"name": "q", "value": "mug"}]}, {"objectIDs": "c"}, {"objectIDs": []}]
    rows, reading = read(log, "log.jsonl", ("item_id", "query"), {"item_id": "objectIDs", "query": "fields.q"})
    assert (rows, reading.rejected) == ([("a", "mug"), ("7", "mug"), ("c", None)], {})


def test_bare_ids_among_lists_in_csv_are_kept_exactly(read):
    rows, _ = read('item_id\n"[""a"", ""b""]"\n1.10\n007\n', show=["item_id"])
    assert rows == [("a",), ("b",), ("1.10",), ("007",)]


def test_unused_columns_that_look_like_ours_are_named_at_once_with_their_flags(read, caplog):
    _, reading = read("user,item_id,query,query_time,Click Time\nu,1,a,2026-03-02,2026-03-02\n")
    flags = "--column user_id=user --column 'timestamp=Click Time'"
    assert flags in reading.notes[-1] and flags in caplog.text
    assert "--column" not in " ".join(read("item_id,price\n1,2\n")[1].notes)


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_ubi_queries_in_a_file_of_their_own(tmp_path, write, read_all, form):
    event = {"action_name": "click", "client_id": "c", "event_attributes": {"object": {"object_id": "B1"}}}
    suffix = "jsonl" if form is list else "parquet"
    write(form([event | {"query_id": "q"}, event | {"query_id": "lost"}]), f"ubi/events.{suffix}")
    for query in "lamp", "floor lamp":
        write(form([{"query_id": "q", "user_query": query}]), f"ubi/queries.{suffix}")
        assert read_all(tmp_path / "ubi", ("item_id", "user_id", "query")) == [("B1", "c", query), ("B1", "c", None)]


def test_variant_rows_are_one_item(write, catalog):
    export = 'Handle,Title,Body,Size\nmug,Mug,"<p>a</p>\n12"" wide",S\nmug,,,L\nmug,Mug,,XL\ncap,Cap,,S\ncap,Cap L,,L\n'
    source, columns = write(export, "items.csv"), {"item_id": "Handle"}
    table, reading = catalog(source, columns=columns)
    assert (table["title"].to_pylist(), reading.rows, reading.ignored) == (["Cap", "Mug"], 2, 2)
    assert reading.rejected == {"item_id repeated with other values": 1}
    assert catalog(source, columns=columns, variants=True)[1].rejected == {}


def test_a_second_snapshot_is_not_taken_for_variants(tmp_path, write, catalog):
    for price in 1, 2:
        write(f"item_id,title,price\n1,Mug,{price}\n", f"items/{price}.csv")
    assert catalog(tmp_path / "items")[1].rejected == {"item_id repeated with other values": 1}


@pytest.mark.parametrize(("name", "sign"), [("ratings.dat", "::"), ("u.data", "\t"), ("log.csv", ",")])
def test_a_file_with_no_header_is_read_once_its_columns_are_named(read, name, sign):
    log = "509,1019,4,1788220800\n549,1079,4,1788223680\n".replace(",", sign)
    setting = "inputs.header.events=user_id,item_id,rating,timestamp"
    with pytest.raises(InputError, match=f"its 4 columns in order, as in --set {setting}"):
        read(log, name)
    inputs = validated(Config, assignments([setting])).inputs.model_dump(include={"header"})
    assert read(log, name, ("user_id", "item_id"), inputs=inputs)[0] == [("509", "1019"), ("549", "1079")]
    assert read("item_id\n7\n", name, ["item_id"], inputs=inputs)[0] == [("7",)]


def test_a_movielens_catalog(write, catalog):
    source = write('1::Alien: Part 2, The (1995)::Drama\n2::"Up" Again::Comedy|Drama\n', "movies.dat")
    table, _ = catalog(source, header={"items": "item_id,title,genres"})
    assert table["title"].to_pylist() == ["Alien: Part 2, The (1995)", '"Up" Again']


def test_recbole_files(read, write, catalog):
    log = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n509\t1019\t4.0\t1788220800\n"
    assert read(log, "shop.inter", ("user_id", "item_id"), where="rating > 3")[0] == [("509", "1019")]
    table, _ = catalog(write("item_id:token\ttitle:token_seq\n1019\tOak rug\n", "shop.item"))
    assert table.to_pylist() == [{"item_id": "1019", "title": "Oak rug"}]


def test_an_xlsx_catalog(tmp_path, write, catalog):
    book, path = openpyxl.Workbook(), tmp_path / "items.xlsx"
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("Products")
    for row in ["Spring"], [], ["Item\nID", "Title"], [1019, 'Café 12",\nwide'], ["007", None], [10**17 + 1, "Long"]:
        sheet.append(row)
    book.save(path)
    table, reading = catalog(path)
    assert table.to_pydict() == {"item_id": ["007", "1019"], "title": [None, 'Café 12",\nwide']}
    assert "rounded" in next(iter(reading.rejected)) and "'Products'" in reading.notes[0]
    book.create_sheet("Old").append(["item_id"])
    book.save(path)
    with pytest.raises(InputError, match="'Products', 'Old'"):
        catalog(path)
    with pytest.raises(InputError, match="Cannot read"):
        catalog(write("item_id\n1\n", "text.xlsx"))


def test_windows_1252_is_detected_past_32_mb(read):
    log = "item_id,query,pad\n" + f"1,lamp,{'plain words ' * 90}\n" * 33_000 + "2,café crème,\n"
    rows, reading = read(log.encode("cp1252"), show=["query"])
    assert rows[-1] == ("café crème",) and "encoding" in reading.notes[-1]


def test_utf_8_with_a_damaged_character_is_not_taken_for_windows_1252(read):
    with pytest.raises(InputError, match="line 7"):
        read(("item_id,query\n" + "1,café\n" * 5).encode() + b"2,caf\xc3\n")


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        ("item_id,title,price\na,Cap,2\nb,Mug,3\nTotal,,5\n,,\n", ["a", "b"]),
        ("title;item_id;price\nCap;a;2,5\nGrand total:;;2,5\n", ["a"]),
        ("item_id,price\na,2\nb,3\nTOTAL,5\n", ["a", "b"]),
        ("item_id,price\na,2\nb,3\nTotal,4\n", ["Total", "a", "b"]),
        ("item_id,title,price\na,Cap,2\nTotal,Engine oil,\n", ["Total", "a"]),
        ("item_id,title,price\n7,Cap,2\n8,Total,\n", ["7", "8"]),
    ],
)
def test_a_row_of_totals_is_no_item_and_an_item_called_total_is(write, catalog, rows, ids):
    table, reading = catalog(write(rows, "items.csv"))
    assert table["item_id"].to_pylist() == ids and not reading.rejected
    assert ("row of totals" in " ".join(reading.notes)) == (not {"Total", "8"} & set(ids))


def test_no_break_spaces_are_spaces_in_text_and_stay_in_ids(write, catalog):
    table, _ = catalog(write("item_id,title\na\xa0b,steel\xa0kettle\u202f2\n", "items.csv"))
    assert table.to_pylist() == [{"item_id": "a\xa0b", "title": "steel kettle 2"}]


def test_an_event_type_matches_however_its_accents_are_encoded(read):
    log = "item_id,event_type\na,achet\u00e9\nb,achete\u0301\n"
    assert read(log, show=["event_type"], types={"achet\u00e9": "purchase"})[0] == [("purchase",)] * 2
