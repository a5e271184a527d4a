import csv
import io
import random

import pytest

from sidflow.lib.errors import InputError


def log(queries, sign=",", rows=40):
    lines = [sign.join(("user_id", "item_id", "query", "timestamp"))]
    lines += [sign.join((f"u{n}", str(n), queries.get(n, "lamp"), str(1772445600 + n))) for n in range(rows)]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("sign", ",\t;|")
@pytest.mark.parametrize(
    "queries",
    [
        {5: '"steel kettle”', 30: 'clock 12"'},
        {5: '"steel kettle" large', 30: '"steel kettle" large'},
        {5: '"open'},
        {5: '"', 20: '"'},
        {39: '"last'},
        {5: '"open', 6: '"again', 7: '12" x 14"'},
    ],
    ids=str,
)
def test_quotes_that_shoppers_type_are_text(read, sign, queries):
    rows, reading = read(log(queries, sign), show=["query"])
    assert (rows, reading.rejected) == ([(queries.get(n, "lamp"),) for n in range(40)], {})
    assert f"first in line {min(queries) + 2}" in reading.notes[-1]


def test_a_stray_quote_in_a_large_quoted_file_hides_nothing(read):
    queries = dict.fromkeys(range(0, 200_000, 70_000), '"a, b"') | {9: '"stray'}
    rows, reading = read(log(queries, rows=200_000), show=["query"])
    assert (len(rows), rows[9], rows[70_000], reading.rejected) == (200_000, ('"stray',), ("a, b",), {})


def test_two_readings_are_refused_and_either_setting_settles_it(read):
    content = log({5: '"open', 6: 'clock 12"'})
    with pytest.raises(InputError, match=r"line 7 .*inputs.quotes=text.*inputs.quotes=doubled"):
        read(content)
    assert len(read(content, inputs={"quotes": "text"})[0]) == 40
    assert len(read(content, inputs={"quotes": "doubled"})[0]) == 39


@pytest.mark.parametrize("later", [{}, {30: 'clock 12"'}])
def test_an_open_quote_among_fields_of_several_lines_is_refused(read, later):
    with pytest.raises(InputError, match="line 13 "):
        read(log({2: '"two\nlines"', 10: '"open'} | later))


def test_commas_in_the_hidden_row_do_not_make_it_pass_for_prose(read):
    with pytest.raises(InputError, match="line 7 "):
        read(log({5: '"open', 6: 'red, 12"'}))


def test_a_large_catalog_with_prose_of_several_lines_is_read(write, catalog):
    chance, content = random.Random(0), io.StringIO()
    texts = ["\n".join(chance.choices(["soft", "red, 2 sizes", "12 in, a, b"], k=8)) for _ in range(300)]
    csv.writer(content).writerows([("item_id", "title", "about"), *((n, "Mug", text) for n, text in enumerate(texts))])
    table, reading = catalog(write(content.getvalue(), "items.csv"))
    assert sorted(table["about"].to_pylist()) == sorted(texts) and "several lines, first in line 2" in reading.notes[0]


@pytest.mark.parametrize("later", [{}, {190: 'clock 12"'}])
def test_many_real_fields_of_several_lines_do_not_excuse_an_open_quote(read, later):
    with pytest.raises(InputError, match="line 122 "):
        read(log(dict.fromkeys(range(20), '"two\nlines"') | {100: '"open'} | later, rows=200))


def test_prose_with_a_rows_number_of_commas_is_still_a_field(write, catalog):
    table, _ = catalog(write('item_id,title,about\n1,Mug,"Nice\nbig, blue, round"\n2,Cap,\n', "items.csv"))
    assert table["about"].to_pylist() == ["Nice\nbig, blue, round", None]


@pytest.mark.parametrize(
    ("field", "query"),
    [
        (r'"clock 12\""', 'clock 12"'),
        (r'"\"a\", b"', '"a", b'),
        (r'"12\", steel"', '12", steel'),
        (r'"a\\b \"c\""', r'a\b "c"'),
        ('"a\\"\nb"', 'a"\nb'),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"a \""b\"""', r"a \"b\""),
    ],
)
def test_backslashes_escape_quotes_as_in_spark_and_are_text_elsewhere(read, field, query):
    rows, reading = read(log({3: field, 9: '"x, y"'}), show=["query"])
    assert (len(rows), rows[3], rows[9], reading.rejected) == (40, (query,), ("x, y",), {})


def test_a_file_cut_off_in_a_quoted_field_has_a_reject(read):
    rows, reading = read('item_id,query\n1,"a"\n2,"ste')
    assert (len(rows), sum(reading.rejected.values())) == (1, 1)


@pytest.mark.parametrize(
    ("name", "start", "filler", "end"),
    [
        ("log.csv", "item_id,query\n1,a\n2,", "xx", "\n3,c\n"),
        ("log.csv", 'item_id,query\n1,a\n2,"', "x" * 999 + "\n", '"\n3,c\n'),
        ("log.jsonl", '{"item_id": 1}\n\n{"item_id": 2, "query": "', "xx", '"}\n'),
    ],
    ids=["line", "field", "json"],
)
def test_a_line_of_40_mb_is_refused_by_its_number(read, name, start, filler, end):
    with pytest.raises(InputError, match=r"Line 3 .* longer than the limit"):
        read(start + filler * ((40 << 20) // len(filler)) + end, name)


@pytest.mark.parametrize("seed", range(12))
def test_no_line_of_an_unquoted_log_goes_uncounted(read, seed):
    chance = random.Random(seed)
    queries = {n: "".join(chance.choices('"""ab \\', k=chance.randint(1, 4))) for n in chance.sample(range(40), 3)}
    try:
        _, reading = read(log(queries))
    except InputError as error:
        assert "inputs.quotes=text" in str(error)
        _, reading = read(log(queries), inputs={"quotes": "text"})
    assert reading.rows + sum(reading.rejected.values()) == 40


@pytest.mark.parametrize("seed", range(12))
def test_what_a_csv_writer_wrote_is_read_back(read, seed):
    chance, content = random.Random(seed), io.StringIO()
    queries = [
        "a" + "".join(chance.choices('"",\n\\ b', k=chance.randint(0, 5))) + chance.choice('z"') for _ in range(30)
    ]
    dialect = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL} if seed % 2 else {}
    csv.writer(content, **dialect).writerows([("item_id", "query"), *enumerate(queries)])
    assert read(content.getvalue(), show=["query"])[0] == [(query,) for query in queries]
