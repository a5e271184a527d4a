"""The hash of an id. Stored models key their rows by it, so it must never change."""

from itertools import accumulate

import numpy as np
import pyarrow as pa

from sidflow.lib.arrays import Array, string_buffers
from sidflow.lib.kernels import kernel

ID_SALT = 1


@kernel
def mix(key: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@kernel
def _hashed_on(key: np.uint64, point: np.int64) -> np.uint64:
    return mix(key * np.uint64(0x9E3779B97F4A7C15) + np.uint64(point))


@kernel
def hash_span(points: Array, start: int, stop: int, salt: int) -> np.uint64:
    """Hash the code points `points[start:stop]`."""
    key = np.uint64(salt)
    for at in range(start, stop):
        key = _hashed_on(key, points[at])
    return key


@kernel
def hash_spans(points: Array, starts: Array, stops: Array) -> Array:
    """(texts,) hashes of the (texts,) ranges of `points`. An empty one has 0."""
    keys = np.zeros(len(starts), np.uint64)
    for text in range(len(keys)):
        if starts[text] < stops[text]:
            keys[text] = hash_span(points, starts[text], stops[text], ID_SALT)
    return keys


def code_points(texts: pa.Array) -> tuple[Array, Array]:
    """The code points of all the texts, and the (texts + 1,) edges between them."""
    strings = texts.to_pylist()
    encoded = bytearray("".join(strings), "utf-32-le")  # kernels would be compiled once more for read-only bytes
    edges = np.fromiter(accumulate(map(len, strings), initial=0), np.int64)
    return np.frombuffer(encoded, np.uint32), edges


@kernel
def _hash_utf8(data: Array, offsets: Array) -> Array:
    """As `hash_spans` of the texts' code points."""
    keys = np.zeros(len(offsets) - 1, np.uint64)
    for text in range(len(keys)):
        at = offsets[text]
        key = np.uint64(ID_SALT)
        while at < offsets[text + 1]:
            point = np.int64(data[at])
            following = (point >= 0xC0) + (point >= 0xE0) + (point >= 0xF0)
            if following:
                point &= 0x3F >> following
            for place in range(at + 1, at + 1 + following):
                point = point << 6 | (data[place] & 0x3F)
            at += 1 + following
            keys[text] = key = _hashed_on(key, point)
    return keys


def digests(ids: pa.Array) -> Array:
    """A uint64 for each id, the same in every process and version. An empty id has 0."""
    if not len(ids):
        return np.empty(0, np.uint64)
    if isinstance(ids, pa.ChunkedArray):
        return np.concatenate([digests(chunk) for chunk in ids.chunks])
    return _hash_utf8(*string_buffers(ids if ids.type == pa.string() else ids.cast(pa.string())))


def column_digests(column: pa.Array) -> Array:
    """As `digests`, for a column that may have nulls. They have 0."""
    return digests(column.fill_null(""))


@kernel
def _fold(keys: Array, values: Array) -> None:
    """Mix (n,) `values` into (n,) `keys`, which it writes to."""
    for row in range(len(keys)):
        keys[row] = mix(keys[row] * np.uint64(0x9E3779B97F4A7C15) + values[row] + np.uint64(1))


def combined(*columns: Array) -> Array:
    """One uint64 for each row of some (n,) columns of integers."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        _fold(keys, column.astype(np.uint64))
    return keys


@kernel
def _fold_rows(words: Array, factors: Array) -> Array:
    keys = np.zeros(len(words), np.uint64)
    for row in range(len(words)):
        total = np.uint64(0)
        for place in range(len(factors)):
            total += np.uint64(words[row, place]) * factors[place]
        keys[row] = mix(total)
    return keys


def row_digests(vectors: Array) -> Array:
    """One uint64 for each row of (n, width) float32."""
    factors = combined(np.arange(vectors.shape[1])) | np.uint64(1)
    return _fold_rows(np.ascontiguousarray(vectors).view(np.uint32), factors)


def uniform(keys: Array) -> Array:
    """Each hash as a number from 0 up to 1."""
    return np.asarray((keys >> np.uint64(11)) / (1 << 53))
