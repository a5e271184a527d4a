"""The truth values and numbers in a column of text. A catalog is stored as text, whatever its file was."""

import pyarrow as pa
import pyarrow.compute as pc

_TRUE = ["true", "yes", "t", "y"]
_FALSE = ["false", "no", "f", "n"]
# With no leading nought, as in a code, and with no more digits than a float holds.
_INTEGER = r"-?(0|[1-9]\d{0,14})"
_PLAIN = rf"{_INTEGER}(\.\d+)?([eE][-+]?\d\d?)?"
_UNIT = r"^(?P<before>[^\d.,+-]*)(?P<number>[-+]?[\d.,' ]*\d(?:[eE][-+]?\d+)?)(?P<after>\D*)$"


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^({pattern})$")).as_py())


def _as_truths(texts: pa.Array) -> pa.Array:
    """Null where a text is no word for true or false."""
    places = pc.index_in(pc.utf8_lower(texts), pa.array(_TRUE + _FALSE))
    return pc.less(places, len(_TRUE))


def typed(texts: pa.Array) -> pa.Array:
    """As truth values, integers or floats where every value is plainly one; otherwise the text."""
    if _all_match(texts, "(?i)true|false|yes|no"):
        return _as_truths(texts)
    if _all_match(texts, _INTEGER):
        return texts.cast(pa.int64())
    return texts.cast(pa.float64()) if _all_match(texts, _PLAIN) else texts


def _with_marks(numbers: pa.Array, decimal: str, thousands: str) -> pa.Array | None:
    whole = rf"\d*|[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+"
    if not _all_match(numbers, rf"[-+]?({whole})([{decimal}]\d+)?([eE][-+]?\d+)?"):
        return None
    digits = pc.replace_substring_regex(numbers, f"[{thousands}' ]", "")
    return pc.replace_substring(digits, decimal, ".").cast(pa.float64())


def numbers(texts: pa.Array) -> pa.Array | None:
    """Floats from the likes of `1,299.00`, `12,5` and `15.00 USD`. A value with no digit, such as `n/a`, is null.

    None unless all the others are written in one way, with one unit, and have one reading.
    """
    column = typed(texts)
    if column.type != texts.type or texts.null_count == len(texts):
        return column.cast(pa.float64())
    with_digits = pc.if_else(pc.match_substring_regex(texts, r"\d"), texts, None)
    parts = pc.extract_regex(with_digits, _UNIT)
    if parts.null_count > with_digits.null_count:
        return None
    before, number, after = (pc.utf8_trim_whitespace(pc.struct_field(parts, n)) for n in ("before", "number", "after"))
    if len(pc.unique(pc.binary_join_element_wise(before, after, " ")).drop_null()) != 1:
        return None
    with_point = _with_marks(number, ".", ",")
    with_comma = _with_marks(number, ",", ".")
    if with_point is None or with_comma is None:
        return with_comma if with_point is None else with_point
    return with_point if with_point.equals(with_comma) else None


def truths(texts: pa.Array) -> pa.Array | None:
    """From words such as `yes`, or from counts, of which nought is false. None for any other column."""
    words = _as_truths(texts)
    if words.null_count == texts.null_count:
        return words
    counts = numbers(texts)
    return None if counts is None or counts.null_count > texts.null_count else pc.greater(counts, 0)
