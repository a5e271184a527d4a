"""The kinds of ID, and the losses, that the study compares."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.columns import Columns
from sidflow.lib.models.common.catalog import Catalog
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.sids.behaviour import SAMPLE, Behaviour
from sidflow.lib.sids.config import IdConfig
from sidflow.lib.sids.counts import Counts
from sidflow.lib.sids.diagnosis import Diagnosis, diagnose
from sidflow.lib.sids.ledger import Assignments, assign_ids
from sidflow.lib.sids.scheme import Scheme

PLAIN = "plain"
DEFAULT = "balanced"
RANDOM = "random IDs"
SWAPPED = "levels 1 and 2 swapped"
UNBALANCED = {"quantizer.balance": False}


class Variant(NamedTuple):
    name: str
    settings: dict[str, Any] | None  # that give it in the `sids` and `retriever` flows; None for a control
    codes: Array
    tokens: pa.Array
    diagnosis: Diagnosis


def diagnosed(codes: Array, sizes: list[int]) -> Diagnosis:
    return diagnose(Counts.of(codes, sizes), len(codes))


def variants(
    catalog: Catalog, events: pa.Table, sizes: list[int], top_shares: list[float], seed: int
) -> Iterator[Variant]:
    """Each kind of ID, differing in one thing from plain or balanced IDs.

    `events` are the training events, in the order of a log.
    """
    ids = catalog.table[Columns.ITEM].combine_chunks()
    vectors = catalog.vectors
    assert vectors is not None

    @cache
    def fitted(levels: int, balance: bool) -> tuple[ResidualQuantizer, Array]:
        quantizer = ResidualQuantizer(sizes[:levels], balance, seed).fit(vectors)
        return quantizer, quantizer.encode(vectors)

    def variant(name: str, settings: dict[str, Any] | None, codes: Array | None = None) -> Variant:
        stated: dict[str, Any] = settings or UNBALANCED
        own = vectors
        config = IdConfig.among(stated)
        quantizer, usual = fitted(len(stated.get("quantizer.sizes", sizes)), stated.get("quantizer.balance", True))
        behaviour = None
        step = 1 + len(ids) // SAMPLE
        if config.needs_events:
            behaviour = Behaviour.fit(ids, (ids[::step], vectors[::step]), events, config, seed)
        if behaviour and config.behaviour:
            own = behaviour.joined(ids, vectors)
            quantizer = ResidualQuantizer(sizes, True, seed).fit(own)
            usual = quantizer.encode(own)
        if codes is None:
            codes = usual
        levels = list(quantizer.sizes)
        if name == SWAPPED:
            levels[:2] = levels[1::-1]
        scheme = Scheme.design(levels, Scheme.second_level(codes, levels), config)
        assigned = assign_ids(ids, codes, Assignments.none(len(levels)), scheme, quantizer, own.__getitem__, first=True)
        tokens = assigned.scheme.table(*assigned.assignments, 0, behaviour)["tokens"].combine_chunks()
        return Variant(name, settings, codes, tokens, diagnosed(codes, levels))

    yield variant(DEFAULT, {"quantizer.balance": True})
    plain = variant(PLAIN, UNBALANCED)
    yield plain
    yield variant("two levels, fitted directly", UNBALANCED | {"quantizer.sizes": sizes[:2]})
    yield variant("level 2 removed", UNBALANCED | {"ids.remove": "level"})
    for count in sorted({max(1, round(share * sizes[1])) for share in top_shares}):
        yield variant(f"top {count} of level 2 removed", UNBALANCED | {"ids.remove": "top", "ids.top_k": count})
    for name, loss in ("Focal", "focal"), ("MiLe", "mile"):
        yield plain._replace(name=f"plain, {name} loss", settings=UNBALANCED | {"retriever.loss": loss})
    owners = events["owner"].to_numpy()
    items = events[Columns.ITEM].to_numpy()
    if ((owners[1:] == owners[:-1]) & (items[1:] != items[:-1])).any():
        yield variant("balanced, with behaviour", {"ids.behaviour": 0.5})
    statistics = {"ids.popularity": 8}
    if events[Columns.TIME].null_count < len(events):
        statistics["ids.recency"] = 8
    yield variant("balanced, with statistics", statistics)
    yield variant(
        RANDOM, None, np.random.default_rng(seed).integers(sizes, size=(len(ids), len(sizes)), dtype=np.int32)
    )
    yield variant(SWAPPED, None, plain.codes[:, [1, 0, *range(2, len(sizes))]])
