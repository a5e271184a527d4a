"""Beam search and scoring with a trained generator. Unlike training, they work out only the tokens that can follow."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import LOW, replace_least
from sidflow.lib.index.allowed import Allowed
from sidflow.lib.index.vectors import dot
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.models.common import frozen
from sidflow.lib.models.common.frozen import apply_gelu
from sidflow.lib.models.common.requests import Ranked
from sidflow.lib.models.retriever.generator import Generator

EMPTY = np.iinfo(np.int64).min  # a place in the beam
PATH_COST = 200_000  # in the units of `in_parallel`


class _Tables(NamedTuple):
    gate: Array  # this and the next three: (tokens, any) weights
    prefix: Array
    output: Array
    direct: Array
    parents: Array  # this and the next three: (nodes,) of the trie
    tokens: Array
    first_children: Array
    fan_out: Array


@kernel
def _surprises(tables: _Tables, state: Array, opened: Array, node: int, direct: Array, found: Array) -> None:
    """Writes minus the log-chance of each of a node's children to `found`.

    (tokens,) `direct` keeps the state's own products from call to call. It starts as NaN.
    """
    count = tables.fan_out[node]
    first = tables.first_children[node]
    if count == 1:
        found[0] = 0
        return
    hidden = opened.copy()
    output = tables.output
    tokens = tables.tokens
    above = node
    while above:
        gate = tables.gate[tokens[above]]
        shift = tables.prefix[tokens[above]]
        for place in range(len(hidden)):
            hidden[place] += opened[place] * gate[place] + shift[place]
        above = tables.parents[above]
    apply_gelu(hidden)
    highest = np.float32(-np.inf)
    total = np.float32(0)
    for child in range(count):
        token = tokens[first + child]
        if np.isnan(direct[token]):
            direct[token] = dot(state, tables.direct[token])
        found[child] = dot(hidden, output[token]) + direct[token]
        highest = max(highest, found[child])
    for child in range(count):
        total += np.exp(found[child] - highest)
    for child in range(count):
        found[child] = abs(highest - found[child] + np.log(total))


@kernel
def _search(
    start: int,  # this and the next: a range of the states
    stop: int,
    tables: _Tables,
    states: Array,  # this and the next: (n, any)
    opened: Array,
    leading: Array,  # (nodes,) that may be followed; empty for all
    steps: int,
    nodes: Array,  # (n, width), written to; the first column has where each starts, and the others -1
    surprises: Array,  # (n, width) float32 sums, written to, the least first; they start as nought, then infinity
) -> None:
    own = np.empty(len(tables.output), np.float32)
    one = np.empty(1, np.float32)
    bits = one.view(np.int32)  # which keep the order of floats that are not negative
    for row in range(start, stop):
        direct = np.full(len(tables.output), np.nan, np.float32)
        for _ in range(steps):
            heap = np.full(nodes.shape[1], EMPTY)
            for node, surprise in zip(nodes[row], surprises[row]):  # noqa: B905
                one[0] = surprise
                if node < 0 or -(np.int64(bits[0]) << 32) < heap[0]:  # none of its children could enter the beam
                    break
                first = tables.first_children[node]
                count = tables.fan_out[node]
                if count:
                    _surprises(tables, states[row], opened[row], node, direct, own)
                else:  # an ID that has ended keeps its place
                    first = node
                    count = 1
                    own[0] = 0
                for child in range(count):
                    one[0] = surprise + own[child]
                    key = -(np.int64(bits[0]) << 32 | (first + child))
                    if key > heap[0] and (not len(leading) or leading[first + child]):
                        replace_least(heap, key)
            for place in range(len(heap) - 1, -1, -1):
                key = heap[0]
                replace_least(heap, 1)
                bits[0] = -key >> 32
                nodes[row, place] = -1 if key == EMPTY else -key & LOW
                surprises[row, place] = np.inf if key == EMPTY else one[0]


@kernel
def _score(
    start: int, stop: int, tables: _Tables, states: Array, opened: Array, rows: Array, paths: Array, found: Array
) -> None:
    """Adds to (pairs,) `found` the surprise of each of the (pairs, depth + 1) paths. They are sorted, by row first."""
    own = np.empty((paths.shape[1], len(tables.output)), np.float32)
    direct = np.empty(len(tables.output), np.float32)
    for pair in range(start, stop):
        row = rows[pair]
        is_new = pair == start or row != rows[pair - 1]
        if is_new:
            direct[:] = np.nan
        for depth in range(paths.shape[1] - 1):
            node = paths[pair, depth]
            if tables.fan_out[node]:
                if is_new or node != paths[pair - 1, depth]:
                    _surprises(tables, states[row], opened[row], node, direct, own[depth])
                found[pair] += own[depth, paths[pair, depth + 1] - tables.first_children[node]]


class Decoder:
    def __init__(self, generator: Generator) -> None:
        self._trie = generator.trie
        self._opening = frozen.Linear(generator.opening)
        weights = generator.gate, generator.prefix, generator.output, generator.direct
        nodes = self._trie.parents, self._trie.tokens, self._trie.children.starts, self._trie.fan_out
        self._tables = _Tables._make([*(frozen.as_array(each.weight) for each in weights), *nodes])

    def score(self, states: Array, rows: Array, items: Array) -> Array:
        """The log-probability of the ID of each of `items`, given that row of `states`."""
        paths = self._trie.paths[items]
        surprises = np.zeros(len(rows), np.float32)
        order = np.lexsort((*paths.T[::-1], rows))
        asked = self._tables, states, self._opening(states), rows[order], paths[order], surprises
        in_parallel(_score, len(rows), PATH_COST * len(rows), *asked)
        return np.asarray(-surprises[order.argsort()])

    def search(self, states: Array, width: int, first: Array | None = None, allowed: Allowed | None = None) -> Ranked:
        """Beam search: (states, at most width) items and log-probabilities. An ID that ends early keeps its place.

        `first` gives each row the node of its first token. Only prefixes of the `allowed` items are followed.
        """
        trie = self._trie
        nodes = np.full((len(states), min(width, len(trie.paths))), -1)
        surprises = np.full(nodes.shape, np.inf, np.float32)
        nodes[:, 0] = 0 if first is None else first
        surprises[:, 0] = 0
        leading = np.empty(0, bool) if allowed is None else allowed.kept(trie.leading_to)
        asked = self._tables, states, self._opening(states), leading, trie.depth - (first is not None), nodes, surprises
        in_parallel(_search, len(nodes), PATH_COST * nodes.size, *asked)
        return Ranked(np.where(nodes < 0, -1, trie.examples[nodes]), -surprises)
