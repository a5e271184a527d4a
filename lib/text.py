"""Normalised text, the same in Spark, in training and in the registered models."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, string_buffers
from sidflow.lib.kernels import kernel

_EMPTY = pa.scalar("")
_NULL = pa.scalar(None, pa.string())


@kernel
def _normalize_ascii(data: Array, offsets: Array) -> tuple[Array, Array]:
    """From the bytes of a string array and their offsets, to the same. There are no offsets if a byte is not ASCII."""
    kept = np.empty(offsets[-1] - offsets[0], np.uint8)
    edges = np.zeros(len(offsets), np.int32)
    count = 0
    for text in range(len(offsets) - 1):
        is_apart = False
        for byte in data[offsets[text] : offsets[text + 1]]:
            if byte > 127:
                return kept, edges[:0]
            lower = byte + 32 if 65 <= byte <= 90 else byte
            if 97 <= lower <= 122 or 48 <= lower <= 57:
                if is_apart:
                    kept[count] = 32
                    count += 1
                kept[count] = lower
                is_apart = False
                count += 1
            else:
                is_apart = count > edges[text]
        edges[text + 1] = count
    return kept[:count], edges


def normalize(texts: pa.Array) -> pa.Array:
    """NFKC, lower case, and single spaces for everything but letters, marks and digits. Null becomes empty."""
    if texts.type != pa.string():
        texts = texts.cast(pa.string())
    if texts.null_count:
        texts = texts.fill_null("")
    if isinstance(texts, pa.Array) and len(texts):  # compiling a pattern takes a tenth of a whole request
        data, edges = _normalize_ascii(*string_buffers(texts))
        if len(edges):
            return pa.StringArray.from_buffers(len(texts), pa.py_buffer(edges), pa.py_buffer(data))
    lowered = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(lowered, r"[^\p{L}\p{M}\p{N}]+", " "))


def normalize_queries(queries: pa.Array) -> pa.Array:
    """One with no letter or digit becomes null, as where there was no query."""
    texts = normalize(queries)
    return pc.if_else(pc.equal(texts, _EMPTY), _NULL, texts)


def squashed(normalized: pa.Array) -> pa.Array:
    """Without the spaces, so that `xr 4410 b` is `xr4410b`."""
    return pc.replace_substring(normalized, " ", "")
