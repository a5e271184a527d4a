"""Normalised text, the same in Spark, in training and in the registered models."""

import pyarrow as pa
import pyarrow.compute as pc


def normalize(texts: pa.Array) -> pa.Array:
    """NFKC, lower case, and single spaces for everything but letters, marks and digits. Null becomes empty."""
    lowered = pc.utf8_lower(pc.utf8_normalize(pc.fill_null(texts.cast(pa.string()), ""), "NFKC"))
    # Compiling the Unicode classes takes longer than all the rest of a request.
    others = "[^a-z0-9]+" if pc.all(pc.string_is_ascii(lowered), min_count=0).as_py() else r"[^\p{L}\p{M}\p{N}]+"
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(lowered, others, " "))


def normalize_queries(queries: pa.Array) -> pa.Array:
    """One with no letter or digit becomes null, as where there was no query."""
    texts = normalize(queries)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def squashed(normalized: pa.Array) -> pa.Array:
    """Without the spaces, so that `xr 4410 b` is `xr4410b`."""
    return pc.replace_substring(normalized, " ", "")
