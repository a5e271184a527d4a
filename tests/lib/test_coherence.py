import numpy as np
import pyarrow as pa
import pytest

from sidflow.lib.arrays import to_lists
from sidflow.lib.sids.advice import advise
from sidflow.lib.sids.coherence import chosen_together, measure_coherence
from sidflow.lib.sids.counts import Counts
from sidflow.lib.sids.diagnosis import diagnose

ITEMS = 2000
IDS = pa.array(map(str, range(ITEMS)))


def measured(codes, rng, stay=0.5):
    """Item `n` is of kind `n % 16`. Shoppers favour a few items, and `stay` with a kind."""
    chances = 1 / (3 + np.arange(ITEMS))
    earlier, later = rng.choice(ITEMS, (2, 3000), p=chances / chances.sum())
    later = np.where(rng.random(3000) < stay, later // 16 * 16 + earlier % 16, later)
    events = pa.table({"item_id": IDS.take(later), "previous_id": IDS.take(earlier)})
    catalog = pa.table({"item_id": IDS, "title": IDS, "kind": [f"k{n % 16}" for n in range(ITEMS)]})
    return measure_coherence(IDS, to_lists(codes), catalog, chosen_together(events))


def test_random_ids_show_no_meaning_however_popular_some_items_are(rng):
    for size in (4, 16, 256) * 5:
        found = measured(rng.integers(size, size=(ITEMS, 3)), rng, stay=0)
        assert not found.is_meaningful and found.bits < 0.02 and "no meaning" in found.verdict


def test_the_more_of_the_first_tokens_follow_the_kind_the_more_they_tell(rng):
    bits = []
    for share in 0.3, 0.7, 1:
        codes = rng.integers(16, size=(ITEMS, 3))
        codes[:, 0] = np.where(rng.random(ITEMS) < share, np.arange(ITEMS) % 16, codes[:, 0])
        found = measured(codes, rng)
        bits.append(found.bits)
    kind, together = (each for each in found.agreements if each.depth == 1)
    assert bits == sorted(bits) and found.is_meaningful and (kind.name, kind.observed) == ("kind", 1)
    assert kind.chance == pytest.approx(1 / 16, abs=0.001) and together.observed == pytest.approx(0.5, abs=0.06)


def test_with_no_users_items_of_one_query_are_chosen_together():
    events = {"item_id": list("abcdd"), "query": ["x", "y", "x", None, "x"], "previous_id": pa.nulls(5, pa.string())}
    assert chosen_together(pa.table(events)).to_pydict() == {"item_id": ["c", "d"], "previous_id": ["a", "c"]}


@pytest.mark.parametrize(
    ("crowded", "is_balanced", "settings"),
    [
        ([], None, []),
        ([0], False, ["quantizer.balance=true"]),
        ([0], True, ["quantizer.sizes=32,64,64"]),
        ([1], None, ["quantizer.balance=true", "ids.remove=top"]),
        ([2], True, ["quantizer.sizes=64,64"]),
    ],
)
def test_advice_is_for_the_level_that_is_crowded(rng, crowded, is_balanced, settings):
    codes = rng.integers(64, size=(5000, 3))
    codes[:3000, crowded] %= 2
    advice = advise(diagnose(Counts.of(codes, [64] * 3), 5000), is_balanced, "sidflow run sids")
    assert [each.command for each in advice] == [f"sidflow run sids --set {setting}" for setting in settings]
    assert all(f"level {crowded[0] + 1}" in each.text.lower() for each in advice)
