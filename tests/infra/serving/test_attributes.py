"""`where`, on a catalog alone."""

import numpy as np
import pyarrow as pa
import pytest

from sidflow.lib.conditions import MAX_LENGTH
from sidflow.lib.errors import InputError
from sidflow.serving.attributes import MOST_MENTIONS, Attributes
from sidflow.storage import store

CATALOG = {
    "item_id": ["1", "2", "3", "4"],
    "title": ["Steel kettle", "it's a tent", "lamp", None],
    "price": ["100", "20.0", "9.5", None],
    "list_price": ["99", "25", "10", "1"],
    "in_stock": ["True", "False", "True", None],
    "feed_price": ["1,299.00 USD", "5.00 USD", "on request", None],
    "size": ["42", "2XL", "S", "42"],
    "added": ["2026-03-01", "2025-12-31", None, "2026-01-15 10:00:00"],
}


@pytest.fixture
def attributes(tmp_path):
    store.write_table(str(tmp_path / "rows"), pa.table(CATALOG)[::-1])
    attributes = Attributes(tmp_path / "rows", pa.array(CATALOG["item_id"]))
    store.delete(str(tmp_path / "rows"))  # as pruning may
    return attributes


@pytest.mark.parametrize(
    ("condition", "passing"),
    [
        ("in_stock AND price < 20", "3"),
        ("NOT in_stock", "2"),
        ("in_stock = 'true'", "13"),
        ("in_stock = 1 OR in_stock IS NULL", "134"),
        ("in_stock IS NOT TRUE", "24"),
        ("price > '20'", "1"),
        ("price = 20", "2"),
        ("(price) BETWEEN -1 AND 20", "23"),
        ("price IN ('100', 'free')", "1"),
        ("price < list_price", "23"),
        ('"Feed Price" > 1000', "1"),
        ("size = '42'", "14"),
        ("added >= '2026-01-01'", "14"),
        ("title ILIKE '%KETTLE%' OR title = 'it''s a tent' -- either", "12"),
        ("item_id NOT IN ('1', '3')", "24"),
        ("title = 'x'') OR true --'", ""),
        ("true", "1234"),
    ],
)
def test_a_condition_compares_values_by_their_type(attributes, condition, passing):
    assert "".join(np.array(CATALOG["item_id"])[attributes.passing(condition).mask]) == passing


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("prize < 3", "columns are 'item_id', 'title', 'price'"),
        ("size = 42", "not all numbers.*2XL"),
        ("title", "true or false"),
        ("price <", "is not a condition"),
        ("length(title) > 3", "cannot use"),
        ("item_id IN (SELECT * FROM 'secrets.csv')", "cannot use"),
        ("item_id IN 'secrets.csv'", "cannot use"),
        ("true; COPY (SELECT 1) TO 'out.csv'", "cannot use"),
        ("(" * 2000 + "true" + ")" * 2000, "is not a condition"),
        (" OR ".join(["price < 3"] * (MOST_MENTIONS + 1)), "use IN"),
        ("x" * (MAX_LENGTH + 1), "the limit is"),
        ("'maybe'", "cannot be applied"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_with_its_cause(attributes, condition, message):
    with pytest.raises(InputError, match=message):
        attributes.passing(condition)


def test_an_items_attributes_have_their_types(attributes):
    (found,) = attributes.of(np.array([1]))
    assert (found["price"], found["list_price"], found["in_stock"], found["size"]) == (20.0, 25, False, "2XL")
