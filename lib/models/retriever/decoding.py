"""Beam search and scoring with a trained generator. Unlike training, they work out only the tokens that can follow."""

from typing import NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.counts.scores import LOW, replace_least
from sidflow.lib.index.vectors import dot
from sidflow.lib.kernels import kernel

EMPTY = np.iinfo(np.int64).min  # a place in the beam


class Decoder(NamedTuple):
    gate: Array  # this and the next three: (tokens, any) weights
    prefix: Array
    output: Array
    direct: Array
    parents: Array  # this and the next three: (nodes,) of the trie
    tokens: Array
    first_children: Array
    fan_out: Array


@kernel
def _gelu(x: float) -> float:
    """By formula 7.1.28 of Abramowitz and Stegun, within 3e-7. Unlike `math.erf`, it vectorises."""
    z = min(abs(x) * np.float32(0.70710678), np.float32(8))
    series = np.float32(0.0001520143) + z * (np.float32(0.0002765672) + z * np.float32(0.0000430638))
    series = np.float32(0.0422820123) + z * (np.float32(0.0092705272) + z * series)
    power = np.float32(1) + z * (np.float32(0.0705230784) + z * series)
    for _ in range(4):
        power *= power
    return max(x, np.float32(0)) - np.float32(0.5) * abs(x) / power  # type: ignore[no-any-return,type-var]


@kernel
def _surprises(decoder: Decoder, state: Array, opened: Array, node: int, direct: Array, found: Array) -> None:
    """Writes minus the log-chance of each of a node's children to `found`.

    (tokens,) `direct` keeps the state's own products from call to call. It starts as NaN.
    """
    count, first = decoder.fan_out[node], decoder.first_children[node]
    if count == 1:
        found[0] = 0
        return
    hidden, output, tokens, above = opened.copy(), decoder.output, decoder.tokens, node
    while above:
        gate, shift = decoder.gate[tokens[above]], decoder.prefix[tokens[above]]
        for place in range(len(hidden)):
            hidden[place] += opened[place] * gate[place] + shift[place]
        above = decoder.parents[above]
    for place in range(len(hidden)):
        hidden[place] = _gelu(hidden[place])
    highest, total = np.float32(-np.inf), np.float32(0)
    for child in range(count):
        token = tokens[first + child]
        if np.isnan(direct[token]):
            direct[token] = dot(state, decoder.direct[token])
        found[child] = dot(hidden, output[token]) + direct[token]
        highest = max(highest, found[child])
    for child in range(count):
        total += np.exp(found[child] - highest)
    for child in range(count):
        found[child] = abs(highest - found[child] + np.log(total))


@kernel
def search(
    start: int,  # this and the next: a range of the states
    stop: int,
    decoder: Decoder,
    states: Array,  # this and the next: (n, any)
    opened: Array,
    leading: Array,  # (nodes,) that may be followed; empty for all
    steps: int,
    nodes: Array,  # (n, width), written to; the first column has where each starts, and the others -1
    surprises: Array,  # (n, width) float32 sums, written to, the least first; they start as nought, then infinity
) -> None:
    own, one = np.empty(len(decoder.output), np.float32), np.empty(1, np.float32)
    bits = one.view(np.int32)  # which keep the order of floats that are not negative
    for row in range(start, stop):
        direct = np.full(len(decoder.output), np.nan, np.float32)
        for _ in range(steps):
            heap = np.full(nodes.shape[1], EMPTY)
            for node, surprise in zip(nodes[row], surprises[row]):  # noqa: B905
                one[0] = surprise
                if node < 0 or -(np.int64(bits[0]) << 32) < heap[0]:  # none of its children could enter the beam
                    break
                first, count = decoder.first_children[node], decoder.fan_out[node]
                if count:
                    _surprises(decoder, states[row], opened[row], node, direct, own)
                else:  # an ID that has ended keeps its place
                    first, count, own[0] = node, 1, 0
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
def score(
    start: int, stop: int, decoder: Decoder, states: Array, opened: Array, rows: Array, paths: Array, found: Array
) -> None:
    """Adds to (pairs,) `found` the surprise of each of the (pairs, depth + 1) paths. They are sorted, by row first."""
    own = np.empty((paths.shape[1], len(decoder.output)), np.float32)
    direct = np.empty(len(decoder.output), np.float32)
    for pair in range(start, stop):
        row = rows[pair]
        is_new = pair == start or row != rows[pair - 1]
        if is_new:
            direct[:] = np.nan
        for depth in range(paths.shape[1] - 1):
            node = paths[pair, depth]
            if decoder.fan_out[node]:
                if is_new or node != paths[pair - 1, depth]:
                    _surprises(decoder, states[row], opened[row], node, direct, own[depth])
                found[pair] += own[depth, paths[pair, depth + 1] - decoder.first_children[node]]
