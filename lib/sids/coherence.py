"""Whether items under one prefix belong together. Random IDs have no hourglass, and fail here."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from sidflow.lib.arrays import Array, group_numbers
from sidflow.lib.columns import Columns
from sidflow.lib.idmap import positions
from sidflow.lib.sids.parsing import code_matrix

DEPTHS = 3
FEWEST_PAIRS = 100
MOST_PAIRS = 1_000_000
SURE = 4  # standard errors
LEAST_EXCESS = 0.02  # of the pairs that chance would keep apart
FITTING_ROUNDS = 100


class Agreement(BaseModel):
    """An attribute: how often two items under one prefix have the same value. Behaviour: how often two items that
    are chosen together have the same prefix."""

    kind: Literal["attribute", "behaviour"]
    name: str  # of the column, or "chosen together"
    depth: int  # tokens of the prefix
    observed: float
    chance: float
    is_clear: bool

    def __str__(self) -> str:
        shares = f"{self.observed:.1%} of the time, against {self.chance:.1%} by chance"
        if self.kind == "behaviour":
            return f"items that are chosen together share their first token {shares}"
        return f"items with the same first token share their {self.name} {shares}"


class Coherence(BaseModel):
    agreements: list[Agreement]
    bits: float | None  # that an item's prefixes tell of the item chosen with it, beyond popularity
    is_meaningful: bool
    verdict: str


def _prefixes(ids: pa.Array) -> list[Array]:
    """For each depth, the (items,) numbers of their prefixes, from nought up."""
    codes = code_matrix(ids).astype(np.int64)
    tokens = np.where(codes < 0, -1, codes * codes.shape[1] + np.arange(codes.shape[1]))
    tokens = np.take_along_axis(tokens, np.argsort(codes < 0, axis=1, kind="stable"), 1)
    depths = range(1, min(DEPTHS, tokens.shape[1]) + 1)
    return [np.unique(group_numbers(tokens[:, :depth]), return_inverse=True)[1] for depth in depths]


def _is_clear(observed: float, chance: float, trials: int) -> bool:
    noise = math.sqrt(max(chance * (1 - chance), 1 / trials) / trials)
    return observed - chance > max(SURE * noise, LEAST_EXCESS * (1 - chance))


def _pairs_within(groups: Array) -> int:
    sizes = np.unique(groups, return_counts=True)[1]
    return int(sizes @ (sizes - 1)) // 2


def _by_attribute(name: str, column: pa.Array, prefixes: list[Array]) -> Iterator[Agreement]:
    encoded = pc.if_else(pc.equal(column, ""), None, column).dictionary_encode()
    values = np.asarray(encoded.indices.fill_null(-1), np.int64)
    is_known = values >= 0
    kinds = len(encoded.dictionary)
    values = values[is_known]
    if not 2 <= kinds <= len(values) / 2:  # a title or a link groups nothing
        return
    chance = _pairs_within(values) / math.comb(len(values), 2)
    for depth, groups in enumerate(prefixes, 1):
        pairs = _pairs_within(groups[is_known])
        if pairs >= FEWEST_PAIRS:
            observed = _pairs_within(groups[is_known] * kinds + values) / pairs
            is_clear = _is_clear(observed, chance, min(pairs, len(values)))
            yield Agreement(
                kind="attribute", name=name, depth=depth, observed=observed, chance=chance, is_clear=is_clear
            )


def chosen_together(events: pa.Table) -> pa.Table:
    """Pairs of different items, as `item_id` and `previous_id`: from one user in a row, or else after one query."""
    pairs = events.select([Columns.ITEM, Columns.PREVIOUS]).filter(pc.field(Columns.ITEM) != pc.field(Columns.PREVIOUS))
    if len(pairs) < FEWEST_PAIRS:
        asked = events.select([Columns.QUERY, Columns.ITEM]).drop_null().sort_by(Columns.QUERY)
        pairs = pa.table({Columns.ITEM: asked[Columns.ITEM][1:], Columns.PREVIOUS: asked[Columns.ITEM][:-1]})
        pairs = pairs.filter(pc.equal(asked[Columns.QUERY][1:], asked[Columns.QUERY][:-1]))
        pairs = pairs.filter(pc.field(Columns.ITEM) != pc.field(Columns.PREVIOUS))
    return pairs.take(np.arange(0, len(pairs), 1 + len(pairs) // MOST_PAIRS))


def _information(lifts: Array) -> float:
    """Bits, of the best mixture of (ways, pairs) `lifts`: how much likelier than popularity each makes a pair."""
    weights = np.full(len(lifts), 1 / len(lifts))
    for _ in range(FITTING_ROUNDS):
        weights *= lifts @ (1 / (weights @ lifts)) / lifts.shape[1]
    return max(0.0, float(np.log2(weights @ lifts).mean()))


def _by_behaviour(earlier: Array, later: Array, prefixes: list[Array]) -> tuple[list[Agreement], float]:
    """From (pairs,) items. Chance pairs them at random, but never an item with itself."""
    count = len(earlier)
    items = len(prefixes[0])
    first, second = (np.bincount(side, minlength=items) / count for side in (earlier, later))
    itself = first @ second
    agreements = []
    lifts = [np.ones(count)]
    distinct = len(np.unique(earlier * items + later))  # a pair that recurs is no new evidence
    for depth, groups in enumerate(prefixes, 1):
        is_shared = groups[earlier] == groups[later]
        masses = np.bincount(groups, second)
        observed = float(is_shared.mean())
        chance = max(0.0, float((np.bincount(groups, first) @ masses - itself) / (1 - itself)))
        is_clear = _is_clear(observed, chance, distinct)
        agreements.append(
            Agreement(
                kind="behaviour",
                name="chosen together",
                depth=depth,
                observed=observed,
                chance=chance,
                is_clear=is_clear,
            )
        )
        others = masses[groups[earlier]] - second[earlier]
        lift = is_shared * (1 - second[earlier]) / np.maximum(others, 1 / count)
        lifts.append(np.where(others > 0.5 / count, lift, 1))  # an item alone under its prefix tells nothing
    return agreements, _information(np.array(lifts))


def _verdict(agreements: list[Agreement], is_meaningful: bool) -> str:
    best: dict[str, Agreement] = {}
    for each in sorted(agreements, key=lambda each: each.chance - each.observed):
        if each.depth == 1:
            best.setdefault(each.kind, each)
    figures = "; ".join(map(str, best.values()))
    if is_meaningful:
        return f"Items under one prefix belong together: {figures}."
    return f"The IDs show no meaning beyond chance: {figures}."


def measure_coherence(
    item_ids: pa.Array, ids: pa.Array, attributes: pa.Table | None, pairs: pa.Table | None
) -> Coherence | None:
    """`ids` are as `code_matrix` takes them, and `pairs` as `chosen_together` gives them. `attributes` has `item_id`
    and columns of text. None, where those have too little to go by."""
    prefixes = _prefixes(ids)
    agreements = list[Agreement]()
    bits = None
    if attributes is not None:
        rows = positions(attributes[Columns.ITEM], item_ids)
        known = attributes.drop_columns(Columns.ITEM).filter(rows >= 0)
        own = [each[rows[rows >= 0]] for each in prefixes]
        for name in known.column_names:
            agreements += _by_attribute(name, known[name].combine_chunks(), own)
    if pairs is not None:
        earlier, later = (positions(pairs[name], item_ids) for name in (Columns.PREVIOUS, Columns.ITEM))
        is_known = (earlier >= 0) & (later >= 0)
        if is_known.sum() >= FEWEST_PAIRS:
            found, bits = _by_behaviour(earlier[is_known], later[is_known], prefixes)
            agreements += found
    if not agreements:
        return None
    is_meaningful = any(each.is_clear for each in agreements)
    verdict = _verdict(agreements, is_meaningful)
    return Coherence(agreements=agreements, bits=bits, is_meaningful=is_meaningful, verdict=verdict)
