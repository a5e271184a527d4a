"""Hashed words and character n-grams, for any script, and the fixed random vector of each."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array
from sidflow.lib.digests import code_points, digests, hash_span, hash_spans, mix
from sidflow.lib.kernels import kernel
from sidflow.lib.ragged import Ragged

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
def _features(points: Array, firsts: Array, ends: Array) -> tuple[Array, Array]:
    """The fields of `Bags`, for the (texts,) ranges of `points`."""
    starts = np.zeros(len(firsts) + 1, np.int64)
    keys = np.empty(4 * (ends - firsts).sum() + 1, np.uint64)
    padded = np.empty(len(points) + 2, np.uint32)
    count = 0
    for text in range(len(firsts)):
        at = firsts[text]
        end = ends[text]
        previous = np.uint64(0)
        while at < end:
            kind = _kind(points[at])
            start = at
            while at < end and _kind(points[at]) == kind:
                at += 1
            if kind == SPACE:
                continue
            length = at - start
            padded[0] = 32
            for place in range(length):
                padded[place + 1] = points[start + place]
            padded[length + 1] = 32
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
    points, edges = code_points(texts)
    return Bags(*_features(points, edges[:-1], edges[1:]))


@kernel
def _split(points: Array, edges: Array) -> tuple[Array, Array, Array]:
    found = np.empty((3, len(points)), np.int64)
    count = 0
    for text in range(len(edges) - 1):
        before = SPACE
        for at in range(edges[text], edges[text + 1]):
            kind = _kind(points[at])
            if kind != SPACE:
                if kind != before or kind == UNSPACED:
                    found[0, count] = text
                    found[1, count] = at
                    count += 1
                found[2, count - 1] = at + 1
            before = kind
    return found[0, :count], found[1, :count], found[2, :count]


def split_words(texts: pa.Array) -> tuple[Array, Ragged]:
    """For every word of some normalised texts: its text's row, and its code points.

    Numbers are words of their own, and so is each character of a script that has no spaces.
    """
    points, edges = code_points(texts)
    rows, starts, stops = _split(points, edges)
    return rows, Ragged(points, starts, stops)


def word_keys(words: Ragged) -> Array:
    return hash_spans(words.values, words.starts, words.stops)


def word_bags(words: Ragged) -> Bags:
    return Bags(*_features(words.values, words.starts, words.stops))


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
