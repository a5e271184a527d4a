"""Splitting and merging clusters: how a codebook grows, and how centroids get to where they are needed."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.quantize.clusters import Clusters
from sidflow.lib.quantize.packing import FAR, Rows, fetch_ahead, new_rows, pack_row
from sidflow.lib.quantize.scoring import SHORTLIST, search
from sidflow.lib.quantize.shard import Batch, scramble

PEELING_DEVIATIONS = 3  # of one dimension
FURTHEST = 0.3  # of a cluster's radius, or in few dimensions no row would lie beyond


class Splits(NamedTuple):
    """The best cut found for each of some clusters."""

    clusters: Array
    gains: Array  # the squared error that each cut would save
    counts: Array  # the rows in one half


@kernel
def _rows_in_slots(first: int, last: int, labels: Array, slots: Array) -> Array:
    """The rows whose clusters have the slots from `first` to `last`.

    labels: (n,)
    slots: (k + 1,) each cluster's place among the m that are being cut, or -1
    """
    rows = np.empty(len(labels) + 1, np.int32)
    count = 0
    for row in range(len(labels)):
        rows[count] = row
        slot = slots[labels[row]]
        count += (first <= slot) & (slot < last)
    return rows[:count]


@kernel
def _sum_with_random_signs(
    first: int, last: int, batch: Batch, slots: Array, mean_errors: Array, seed: int, sums: Array, counts: Array
) -> None:
    """Sum each cluster's rows, with random signs and weights that favour the far ones, to get a first normal.

    batch: n rows
    slots: (k + 1,) as in `_rows_in_slots`
    mean_errors: (m,)
    sums: (m, d), added to
    counts: (m,) the sums of the weights, added to
    """
    values = batch.rows.values
    words = batch.rows.words
    scales = batch.rows.scales
    labels = batch.labels
    own = _rows_in_slots(first, last, labels, slots)
    for at in range(len(own)):
        fetch_ahead(words, own, at, len(own))
        row = own[at]
        slot = slots[labels[row]]
        sign = 2 * (scramble(row + seed) & 1) - 1
        weight = np.float32(min(batch.errors[row] / mean_errors[slot], 100) ** 6 * sign)
        if weight != 0:
            counts[slot] += weight
            weight *= scales[row]
            for i in range(sums.shape[1]):
                sums[slot, i] += weight * np.float32(values[row, i])


@kernel
def _sum_beyond_planes(
    first: int, last: int, batch: Batch, slots: Array, normals: Array, levels: Array, sums: Array, counts: Array
) -> None:
    """Mark, sum and count the rows beyond each cluster's plane.

    batch: n rows; `sides` is written
    slots: (k + 1,) as in `_rows_in_slots`
    normals, levels: (m, d), (m,); a plane is where `normal . x == level`
    sums, counts: (m, d), (m,), added to
    """
    values = batch.rows.values
    words = batch.rows.words
    scales = batch.rows.scales
    labels = batch.labels
    own = _rows_in_slots(first, last, labels, slots)
    for at in range(len(own)):
        fetch_ahead(words, own, at, len(own))
        row = own[at]
        slot = slots[labels[row]]
        scale = scales[row]
        height = np.float32(0)
        for i in range(normals.shape[1]):
            height += normals[slot, i] * np.float32(values[row, i])
        batch.sides[row] = height * scale > levels[slot]
        if batch.sides[row]:
            counts[slot] += 1
            for i in range(sums.shape[1]):
                sums[slot, i] += scale * np.float32(values[row, i])


@kernel
def _next_planes(
    first: int,
    last: int,
    cuts: Splits,
    means: Array,
    sizes: Array,
    sums: Array,
    seeding: bool,
    normals: Array,
    levels: Array,
) -> None:
    """Put each plane midway between the means of its halves, or when seeding, through the centroid.

    cuts: m cuts; `gains` is written
    means, sizes: (k, d), (k,) of the clusters
    sums: (m, d) of the rows that `cuts.counts` counts
    normals, levels: (m, d), (m,), written
    """
    for slot in range(first, last):
        cluster = cuts.clusters[slot]
        half = cuts.counts[slot]
        size = sizes[cluster]
        length = 0.0
        level = 0.0
        for i in range(means.shape[1]):
            pull = sums[slot, i] - half * means[cluster, i]
            length += pull * pull
            level += pull * means[cluster, i]
        inverse = 1 / np.sqrt(length + 1e-60)
        for i in range(means.shape[1]):
            normals[slot, i] = (sums[slot, i] - half * means[cluster, i]) * inverse
        levels[slot] = level * inverse
        cuts.gains[slot] = 0
        if not seeding and 0 < half < size:
            levels[slot] += np.sqrt(length) * (1 / half - 1 / (size - half)) / 2
            cuts.gains[slot] = length * size / (half * (size - half))


def propose_splits(clusters: Clusters, chosen: Array, share: float, seed: int, peeling: bool = False) -> Splits:
    """Two rounds of 2-means inside each chosen cluster.

    `peeling` starts off centre and takes a round more. Where a cluster has many modes, that finds the largest.
    """
    slots = np.full(clusters.size + 1, -1)  # the last entry serves rows labelled -1
    slots[chosen] = np.arange(len(chosen))
    normals, sums = np.zeros((2, len(chosen), clusters.shard.width), np.float32)
    levels = np.empty(len(chosen))
    mean_errors = clusters.errors()[chosen] / np.maximum(clusters.counts[chosen], 1) + 1e-30
    salt = 1 + (seed % (1 << 30) << 32)
    work = 100 * clusters.local.counts[chosen].sum() * (clusters.shard.width + 32)
    for number in range(4 if peeling else 3):
        seeding = number == 0
        sums[:] = 0
        counts = np.zeros(len(chosen))
        for batch in clusters.shard.batches(share):
            if seeding:
                in_parallel(_sum_with_random_signs, len(chosen), work, batch, slots, mean_errors, salt, sums, counts)
            else:
                in_parallel(_sum_beyond_planes, len(chosen), work, batch, slots, normals, levels, sums, counts)
        cuts = Splits(chosen, np.empty(len(chosen)), clusters.group.total(counts))
        arguments = cuts, clusters.means, clusters.counts, clusters.group.total(sums), seeding, normals, levels
        in_parallel(_next_planes, len(chosen), 100 * sums.size, *arguments)
        if seeding and peeling:
            levels += min(PEELING_DEVIATIONS / np.sqrt(clusters.shard.width), FURTHEST) * np.sqrt(mean_errors)
    return cuts


def _renaming(clusters: Clusters, old: Array, new: Array) -> Array:
    names = np.append(np.arange(clusters.size, dtype=np.int32), np.int32(-1))
    names[old] = new
    return names


def split(clusters: Clusters, sources: Array, into: Array, share: float) -> None:
    """Carry out proposed splits, giving one half of each source to an empty cluster of `into`."""
    local = clusters.local
    names = _renaming(clusters, sources, into)
    clusters.active = max(clusters.active, int(into.max(initial=0)) + 1)
    local.errors[sources] = local.errors[into] = local.errors[sources] / 2
    local.stale[into] = 1
    for array in clusters.means, clusters.prices:
        array[into] = array[sources]
    for batch in clusters.shard.batches(share):
        clusters.relabel(batch, np.where(batch.sides, names[batch.labels], batch.labels))
    clusters.refresh()


def cheapest_merges(clusters: Clusters) -> tuple[Array, Array]:
    """For each cluster, the neighbour that it could join for the least added error (Ward's cost), and that error."""
    active = clusters.active
    counts = clusters.counts
    rows = new_rows(active, clusters.shard.width, clusters.shard.int8)
    _pack_all(clusters.means[:active], rows)
    near = np.empty((active, SHORTLIST), np.int32)
    distances = np.empty((active, SHORTLIST), np.float32)
    in_parallel(search, active, active * rows.words.nbytes, rows, clusters.packed, active, near, distances)
    own = np.arange(active)[:, None]
    weights = counts[own] * counts[near] / np.maximum(counts[own] + counts[near], 1)
    costs = np.where((near == own) | (distances > FAR / 2), np.inf, weights * (distances - clusters.prices[near]))
    best = costs.argmin(axis=1)
    return near[own[:, 0], best], np.maximum(costs[own[:, 0], best], 0)


@kernel
def _pack_all(vectors: Array, rows: Rows) -> None:
    """Pack (n, d) `vectors`, writing the first n of `rows`."""
    for row in range(len(vectors)):
        pack_row(vectors[row], rows, row)


def merge(clusters: Clusters, leaving: Array, joining: Array, share: float) -> None:
    for totals in clusters.local:
        totals[joining] += totals[leaving]
        totals[leaving] = 0
    clusters.local.stale[joining] = 1
    names = _renaming(clusters, leaving, joining)
    for batch in clusters.shard.batches(share):
        batch.labels[:] = names[batch.labels]


def pair_off(gains: Array, sources: Array, costs: Array, partners: Array, empty: Array) -> tuple[Array, Array, Array]:
    """Match the best splits with the cheapest merges while they gain more than they cost, using no cluster twice.

    Returns the picked splits, the clusters that make way for them, and the clusters that those join.
    """
    taken: set[int] = set()
    cheapest = iter(np.argsort(costs, kind="stable").tolist())
    moves = []
    for pick in np.argsort(-gains, kind="stable").tolist():
        source = int(sources[pick])
        if source in taken:
            continue
        taken.add(source)
        leaving = next((c for c in cheapest if c not in taken and (empty[c] or partners[c] not in taken)), None)
        if leaving is None or gains[pick] <= costs[leaving]:
            break
        joining = leaving if empty[leaving] else int(partners[leaving])
        taken.update((leaving, joining))
        moves.append((pick, leaving, joining))
    picks, leavers, joiners = np.array(moves, np.int64).reshape(-1, 3).T
    return picks, leavers, joiners


def grow(clusters: Clusters, target: int, share: float, seed: int, by_count: bool) -> None:
    """Add clusters, up to `target`, by splitting those that gain most (or that hold most rows)."""
    extra = target - clusters.active
    need = clusters.counts if by_count else clusters.errors()
    splits = propose_splits(clusters, np.sort(np.argsort(-need, kind="stable")[: 2 * extra]), share, seed)
    merit = np.where(splits.gains > 0, need[splits.clusters], 0) if by_count else splits.gains
    split(
        clusters, splits.clusters[np.argsort(-merit, kind="stable")[:extra]], np.arange(clusters.active, target), share
    )


def relocate(clusters: Clusters, share: float, seed: int, by_count: bool, least: float = 0) -> float:
    """Merge where that costs little, to split where that gains more. Returns the share of the error saved.

    `by_count` judges by the sum of squared cluster sizes instead, which is least when sizes are equal.
    Nothing moves unless more than the share `least` is saved.
    """
    counts = clusters.counts
    before = (counts**2 if by_count else clusters.errors()).sum()
    partners, costs = cheapest_merges(clusters)
    splits = propose_splits(clusters, np.arange(clusters.active), share, seed, peeling=not by_count)
    gains = splits.gains
    if by_count:
        gains = 2 * splits.counts * (counts - splits.counts)
        costs = 2 * counts * counts[partners]
    picks, leaving, joining = pair_off(gains, splits.clusters, costs, partners, counts == 0)
    saved = float((gains[picks] - costs[leaving]).sum() / (before + 1e-30))
    if saved <= least:
        return 0.0
    merge(clusters, leaving, joining, share)
    split(clusters, splits.clusters[picks], leaving, share)
    return saved
