"""Issuing IDs. An ID is a path and a separator on it. The ledger lists every assignment of one to an item."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, group_numbers, to_lists, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError
from sidflow.lib.idmap import positions
from sidflow.lib.quantize.estimators import ResidualQuantizer
from sidflow.lib.sids.scheme import Scheme

CANDIDATES_AT_ONCE = 1 << 20
UNLIMITED = 1 << 30  # separators, until a first ledger shows how many it needs


class Assignments(NamedTuple):
    item_ids: pa.Array
    codes: Array  # (n, levels) as the quantiser gave them
    paths: Array  # (n, levels) as the tokens spell them: after any remedy or move
    separators: Array  # (n,)

    @classmethod
    def none(cls, levels: int) -> Self:
        empty = np.empty((0, levels), np.int32)
        return cls(pa.array([], pa.string()), empty, empty, np.empty(0, np.int32))

    @classmethod
    def from_table(cls, table: pa.Table, levels: int) -> Self:
        codes = to_matrix(table["codes"], levels)
        paths = to_matrix(table["path"], levels)
        return cls(table[Columns.ITEM].combine_chunks(), codes, paths, table["separator"].to_numpy())

    def to_table(self) -> pa.Table:
        columns = self.item_ids.cast(pa.string()), to_lists(self.codes), to_lists(self.paths), self.separators
        return pa.table(columns, [Columns.ITEM, "codes", "path", "separator"])

    def take(self, rows: Array) -> Self:
        return type(self)(self.item_ids.take(rows), self.codes[rows], self.paths[rows], self.separators[rows])

    def joined(self, other: Self) -> Self:
        if not len(self.codes):
            return other
        ids = pa.concat_arrays([self.item_ids, other.item_ids.cast(self.item_ids.type)])
        return type(self)(ids, *(np.concatenate(pair) for pair in zip(self[1:], other[1:], strict=True)))


class Assigned(NamedTuple):
    scheme: Scheme  # with more separators, if a first ledger needs them
    assignments: Assignments  # of every item, in the order given
    added: Assignments  # those that the ledger must gain


class NeedsAllItemsError(Exception):
    """A first-level code has no ID left, and the caller passed the items of only some first-level codes."""


def _next_separators(paths: Array, taken: Assignments, order: Array) -> Array:
    """Number the rows of each path in the given order, going on from the last separator taken there."""
    numbers = group_numbers(np.concatenate([taken.paths, paths]) if len(taken.paths) else paths)
    old = numbers[: len(taken.paths)]
    new = numbers[len(taken.paths) :]
    order = order[np.argsort(new[order], kind="stable")]
    new = new[order]
    ranks = np.arange(len(new), dtype=np.int32)
    ranks -= np.maximum.accumulate(np.where(np.diff(new, prepend=-1) != 0, ranks, 0))
    if len(old):
        by_path = np.lexsort((taken.separators, old))
        last = by_path[np.searchsorted(old[by_path], new, side="right") - 1]
        ranks += np.where(old[last] == new, taken.separators[last] + 1, 0)
    separators = np.empty_like(ranks)
    separators[order] = ranks
    return separators


class _Reassigner:
    """Assigns other paths to the items whose own is at capacity, making the shortest moves first."""

    def __init__(self, scheme: Scheme, quantizer: ResidualQuantizer, taken: Assignments) -> None:
        self.scheme = scheme
        self.quantizer = quantizer
        order = np.argsort(taken.separators, kind="stable")
        self.used = dict(zip(self._keys(taken.paths[order]), (taken.separators[order] + 1).tolist(), strict=True))

    @staticmethod
    def _keys(paths: Array) -> list[bytes]:
        return np.ascontiguousarray(paths, np.int32).view(f"V{4 * paths.shape[-1]}").ravel().tolist()  # type: ignore[no-any-return]

    def _offer(self, assignments: Assignments, rows: Array, vectors: Array, count: int, keep_first: bool) -> None:
        first = assignments.codes[rows, 0] if keep_first else None
        # Thousands of items can share one vector, and they would each repeat the same search.
        described = np.column_stack([vectors, assignments.codes[rows, 0]])
        _, sample, twin = np.unique(described, axis=0, return_index=True, return_inverse=True)
        codes, errors = self.quantizer.alternatives(vectors[sample], count, None if first is None else first[sample])
        paths = self.scheme.paths(codes)
        keys = self._keys(paths)
        waiting: list[list[int]] = [[] for _ in sample]
        for row, group in zip(rows[::-1].tolist(), twin[::-1].tolist(), strict=True):
            waiting[group].append(row)
        for offer in np.argsort((errors - errors[:, :1]).ravel(), kind="stable").tolist():
            group, place = divmod(offer, errors.shape[1])
            while waiting[group] and (separator := self.used.get(keys[offer], 0)) < self.scheme.capacity:
                row = waiting[group].pop()
                assignments.paths[row] = paths[group, place]
                assignments.separators[row] = separator
                self.used[keys[offer]] = separator + 1

    def reassign(self, assignments: Assignments, rows: Array, vectors: Array, keep_first: bool) -> None:
        """Widen the search until all of `rows` have an ID, or every path has been offered."""
        searched = self.scheme.sizes[1:] if keep_first else self.scheme.sizes
        reachable = np.prod(searched, dtype=float)
        count = 16
        while len(waiting := np.flatnonzero(assignments.separators[rows] >= self.scheme.capacity)):
            # One first-level code at a time, so that the result does not depend on how codes were grouped.
            cells = assignments.codes[rows[waiting], 0] if keep_first else np.zeros(len(waiting), int)
            for cell in np.unique(cells):
                inside = waiting[cells == cell]
                for part in np.array_split(inside, 1 + len(inside) * count // CANDIDATES_AT_ONCE):
                    if len(part):
                        self._offer(assignments, rows[part], vectors[part], count, keep_first)
            if count >= reachable:
                return
            count *= 8


def issue(
    item_ids: pa.Array,
    codes: Array,
    ledger: Assignments,
    scheme: Scheme,
    quantizer: ResidualQuantizer,
    vectors_of: Callable[[Array], Array],
    partial: bool = False,
) -> Assignments:
    """Assign IDs to new items, with the same result whatever their order.

    Items that share a path take its next separators in order of id. Where none is left, the item moves to the
    nearest path that has one, under the same first code if it can. `partial` says that the arguments hold only
    some of the first-level codes, though all the items of those.
    """
    paths = scheme.paths(codes)
    order = pc.sort_indices(item_ids).to_numpy().astype(np.int32 if len(codes) < 1 << 31 else np.int64)
    assignments = Assignments(item_ids, codes, paths, _next_separators(paths, ledger, order))
    overflow = order[assignments.separators[order] >= scheme.capacity]
    if not len(overflow):
        return assignments
    wanted = len(ledger.codes) + len(codes)
    room = scheme.path_count() * scheme.capacity
    too_small = InputError(
        f"The code space is too small: sizes {scheme.sizes} give {room:,} IDs, and {wanted:,} items need one, "
        "retired items included. Refit with larger sizes, or with a separating token."
    )
    if wanted > room:
        raise too_small
    assignments = assignments._replace(paths=paths.copy())
    within_capacity = assignments.take(np.flatnonzero(assignments.separators < scheme.capacity))
    reassigner = _Reassigner(scheme, quantizer, ledger.joined(within_capacity))
    vectors = quantizer.decode(codes[overflow]) if scheme.separators else vectors_of(overflow)
    if len(scheme.sizes) > 1:
        reassigner.reassign(assignments, overflow, vectors, keep_first=True)
    if partial and (assignments.separators >= scheme.capacity).any():
        raise NeedsAllItemsError
    reassigner.reassign(assignments, overflow, vectors, keep_first=False)
    if (assignments.separators >= scheme.capacity).any():
        raise too_small
    return assignments


def look_up(
    item_ids: pa.Array, codes: Array, ledger: Assignments, scheme: Scheme, first: bool = False
) -> tuple[Array, Assignments]:
    """Find the items that keep an ID from `ledger`. Returns their (n,) mask, and their assignments.

    With `first`, the ledger is the previous generation's: an item keeps its ID only if its `codes` give the same
    path, and it takes those codes.
    """
    rows = positions(item_ids, ledger.item_ids)
    known = rows >= 0
    if not first:
        return known, ledger.take(rows[known])
    known[known] = (scheme.paths(codes[known]) == ledger.paths[rows[known]]).all(axis=1)
    return known, ledger.take(rows[known])._replace(codes=codes[known])


def assign_ids(
    item_ids: pa.Array,
    codes: Array,
    ledger: Assignments,
    scheme: Scheme,
    quantizer: ResidualQuantizer,
    vectors_of: Callable[[Array], Array],
    *,
    first: bool = False,
    partial: bool = False,
) -> Assigned:
    """Assign every item an ID: the one that `ledger` holds for it, or else a new one.

    `first` starts a generation's ledger. `ledger` is then empty or the previous generation's, whose IDs are free
    again unless their items keep them, and the scheme gains the separators that the items need.
    `vectors_of` gives the vectors of some rows of `item_ids`. `partial` is as in `issue`.
    """
    known, kept = look_up(item_ids, codes, ledger, scheme, first)
    taken = ledger
    limits = scheme
    if first:
        taken = kept
        if scheme.separators:
            limits = scheme.model_copy(update={"separators": UNLIMITED})

    if known.any():
        new = np.flatnonzero(~known)
        issued = issue(
            item_ids.take(new), codes[new], taken, limits, quantizer, lambda rows: vectors_of(new[rows]), partial
        )
        places = np.where(known, known.cumsum(), len(kept.codes) + (~known).cumsum()) - 1
        assignments = kept.joined(issued).take(places)
    else:  # saves copying a whole catalog
        assignments = issued = issue(item_ids, codes, taken, limits, quantizer, vectors_of, partial)

    if first:
        scheme = scheme.with_room_for(int(assignments.separators.max(initial=0)) + 1)
        return Assigned(scheme, assignments, added=assignments)
    return Assigned(scheme, assignments, added=issued)
