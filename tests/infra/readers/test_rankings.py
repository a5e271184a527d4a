"""A user's own rankings."""

import pytest

from sidflow.config import Inputs
from sidflow.lib.errors import InputError
from sidflow.readers.rankings import read_rankings


@pytest.mark.parametrize(("column", "order"), [("rank", "bca"), ("Score", "acb"), ("note", "abc")])
def test_rows_are_ordered_by_their_number(write, column, order):
    file = write(f"user_id,item_id,{column}\nu,a,10\nu,b,2\nu,c,2.5\n", "own.csv")
    assert read_rankings(file, Inputs()) == {("u", None): list(order)}


@pytest.mark.parametrize("score", ["NaN", "", "n/a", '"1,5"'])
def test_a_score_that_is_no_number_is_refused_with_its_row(write, score):
    with pytest.raises(InputError, match=r"Row 2 of .* needs a score that is a number"):
        read_rankings(write(f"user_id,item_id,score\nu,a,1\nu,b,{score}\n", "own.csv"), Inputs())
