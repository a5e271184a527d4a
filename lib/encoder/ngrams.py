"""Hashed words and character n-grams, for any script, and the fixed random vector of each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.digests import code_points, digests, hash_span, mix
from sidflow.lib.kernels import kernel

WORD, SPACE, DIGIT, UNSPACED = range(4)


class Bags(NamedTuple):
    """The features of some texts: those of text `i` are `keys[starts[i] : starts[i + 1]]`."""

    starts: Array
    keys: Array  # uint64


@kernel
def _kind(point: int) -> int:
    if point == 32:
        return SPACE
    if 48 <= point <= 57:
        return DIGIT
    # Thai to Myanmar, Khmer, and Chinese, Japanese and Korean: words are not spaced, or a character is a syllable
    if 0xE00 <= point < 0x10A0 or 0x1780 <= point < 0x1800 or point >= 0x2E80:
        return UNSPACED
    return WORD


@kernel
def _features(points: Array, edges: Array) -> tuple[Array, Array]:
    starts = np.zeros(len(edges), np.int64)
    keys = np.empty(4 * len(points) + 1, np.uint64)
    padded = np.empty(len(points) + 2, np.uint32)
    count = 0
    for text in range(len(edges) - 1):
        at = edges[text]
        end = edges[text + 1]
        previous = np.uint64(0)
        while at < end:
            kind = _kind(points[at])
            start = at
            while at < end and _kind(points[at]) == kind:
                at += 1
            if kind == SPACE:
                continue
            length = at - start
            padded[0], padded[1 : length + 1], padded[length + 1] = 32, points[start:at], 32
            word = hash_span(points, start, at, 2)
            if kind != UNSPACED:
                keys[count] = word
                count += 1
                if previous:
                    keys[count] = mix(previous * np.uint64(3) + word)
                    count += 1
            previous = word
            if kind == UNSPACED:
                sizes = range(1, 3)
            elif kind == WORD:
                sizes = range(3, 5)
            else:
                sizes = range(3, 4)
            edge = 1 if kind == UNSPACED else 0
            for size in sizes:
                for first in range(edge, length + 3 - size - edge):
                    keys[count] = hash_span(padded, first, first + size, 3)
                    count += 1
        starts[text + 1] = count
    return starts, keys[:count].copy()


def bags(texts: pa.Array) -> Bags:
    """Words, pairs of words, and 3- and 4-grams (1- and 2-grams where words are not spaced)."""
    return Bags(*_features(*code_points(texts)))


def id_bags(ids: pa.Array) -> Bags:
    """Each id as one feature. An empty id has none."""
    keys = digests(ids)
    return Bags(np.append(0, np.cumsum(keys != 0)), keys[keys != 0])


@kernel
def random_vectors(keys: Array, width: int) -> Array:
    """A vector of signs and unit length for each key. Two are nearly orthogonal, so sums of them match words."""
    vectors = np.empty((len(keys), width), np.float32)
    size = np.float32(1 / np.sqrt(width))
    for row in range(len(keys)):
        for first in range(0, width, 64):
            bits = mix(keys[row] + np.uint64(first + 1))
            for i in range(min(64, width - first)):
                vectors[row, first + i] = size if (bits >> np.uint64(i)) & np.uint64(1) else -size
    return vectors
