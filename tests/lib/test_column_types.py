import pyarrow as pa
import pytest

from sidflow.lib.column_types import numbers, truths, typed


def read(function, texts):
    found = function(pa.array(texts, pa.string()))
    return None if found is None else found.to_pylist()


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["True", "false", None], [True, False, None]),
        (["12", "-3"], [12, -3]),
        (["12", "1.5e3"], [12.0, 1500.0]),
        (["007", "12"], ["007", "12"]),
        (["12345678901234567891"], ["12345678901234567891"]),
        (["N", "Y"], ["N", "Y"]),
        ([None], [None]),
    ],
)
def test_a_column_has_a_type_only_where_nothing_is_lost(texts, values):
    found = read(typed, texts)
    assert found == values and list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,299.00", "5", "n/a", None], [1299, 5, None, None]),
        (["1.299,5", "12,5"], [1299.5, 12.5]),
        (["1 299,5", "3"], [1299.5, 3]),
        (["15.00 USD", "7.5 USD"], [15, 7.5]),
        (["$1,234.50", "$3"], [1234.5, 3]),
        (["007", "12"], [7, 12]),
        (["true", "false"], [1, 0]),
        ([None], [None]),
        (["1,299", "5"], None),
        (["1,5", "2.5"], None),
        (["15 USD", "7 EUR"], None),
        (["42", "2XL"], None),
        (["red", "blue"], None),
        (["2026-03-01"], None),
    ],
)
def test_numbers_are_read_as_shops_write_them_or_not_at_all(texts, values):
    assert read(numbers, texts) == values


def test_truth_values_are_words_or_counts():
    assert read(truths, ["Y", "n", None]) == read(truths, ["3", "0", None]) == [True, False, None]
    assert read(truths, ["in stock", "no"]) is None and read(truths, ["3", "many"]) is None
