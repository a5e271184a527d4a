"""Codes from the IDs of any tool: `<a_12><b_7>`, `12-7`, or lists of tokens or numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, group_numbers
from sidflow.lib.errors import InputError, some
from sidflow.lib.quantize.config import MAX_CODES, MAX_LEVELS


class Parsed(NamedTuple):
    codes: Array  # (n, levels), without the separator; -1 where an ID leaves a level out
    sizes: list[int]
    distinct_ids: int


def code_matrix(ids: pa.Array) -> Array:
    """(n, positions). A token's letter gives its position; without letters, its place in the ID does."""
    if pa.types.is_string(ids.type) or pa.types.is_large_string(ids.type):
        spaced = pc.replace_substring_regex(ids, r"[^\pL\pN_.]+", " ")
        ids = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    if ids.null_count or not pa.types.is_nested(ids.type):
        raise InputError("Every item needs an ID that is text or a list, but some are missing or of another kind.")
    lengths = pc.list_value_length(ids).to_numpy()
    encoded = pc.list_flatten(ids).dictionary_encode("encode")
    names = encoded.dictionary.cast(pa.string())
    if pc.any(tags := pc.match_substring_regex(names, r"^<?(pop|rec)_\d+>?$")).as_py():  # ours, and no levels
        kept = ~np.asarray(tags)[encoded.indices]
        offsets = np.append(0, kept.cumsum())[np.append(0, lengths.cumsum())].astype(np.int32)
        return code_matrix(pa.ListArray.from_arrays(offsets, encoded.filter(kept).cast(pa.string())))
    parts = pc.extract_regex(names, r"^<?\|?(?:(?P<level>\w*?\pL\w*?_|\pL+))?(?P<code>\d{1,7})\|?>?$")
    if parts.null_count or not lengths.all():
        wrong = some(names.filter(parts.is_null()).to_pylist() or [""])
        raise InputError(f"These are not tokens: {wrong}. Expected whole numbers, or tokens such as <a_12>.")
    tokens = encoded.indices.to_numpy()
    rows = np.repeat(np.arange(len(ids)), lengths)
    places = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
    letters = parts.field("level").dictionary_encode()
    if len(letters.dictionary) > 1 and lengths.min() < lengths.max():
        # Order the letters by where they stand, on average, and by name where that ties.
        letter = letters.indices.to_numpy()[tokens]
        names_in_order = np.argsort(pc.sort_indices(letters.dictionary).to_numpy())
        ranks = np.argsort(np.lexsort((names_in_order, np.bincount(letter, places) / np.bincount(letter))))
        places = ranks[letter]
    if places.max() > MAX_LEVELS:
        raise InputError(f"An ID has {places.max() + 1} tokens; the limit is {MAX_LEVELS} and a separator.")
    codes = np.full((len(ids), places.max() + 1), -1, np.int32)
    codes[rows, places] = parts.field("code").cast(pa.int32()).to_numpy()[tokens]
    return codes


def _ends_with_separator(codes: Array) -> bool:
    """Whether the last token numbers the items of each path from the start. A real level's codes start anywhere."""
    last = codes[:, -1]
    if codes.shape[1] < 2:
        return False
    paths = group_numbers(codes[:, :-1])
    if last.min() < 0:  # some tools add one only where IDs collide
        paths = paths[last >= 0]
        last = last[last >= 0]
    first = last == last.min()
    once_a_path = len(np.unique(paths[first])) == first.sum() >= 0.8 * len(np.unique(paths))
    return bool(last.min() <= 1 and once_a_path and (first.all() or first.sum() > (last == last.max()).sum()))


def parse_ids(ids: pa.Array, sizes: Sequence[int] | None = None, may_end_with_separator: bool = True) -> Parsed:
    """Read the codes of some IDs.

    Without `sizes`, they are read off the codes, and a last token that numbers collisions is left out.
    """
    if not len(ids):
        raise InputError("The table has no IDs.")
    codes = code_matrix(ids)
    distinct = len(np.unique(group_numbers(codes)))
    if sizes is None:
        if may_end_with_separator and _ends_with_separator(codes):
            codes = codes[:, :-1]
        codes, sizes = _inferred_sizes(codes)
    elif not len(sizes) <= codes.shape[1] <= len(sizes) + 1:
        raise InputError(f"{len(sizes)} sizes were given, but the IDs have {codes.shape[1]} tokens.")
    codes = codes[:, : len(sizes)]
    if (codes >= sizes).any() or max(sizes) > MAX_CODES:
        largest = codes.max(axis=0).tolist()
        raise InputError(
            f"The largest codes are {largest}, beyond the sizes {list(sizes)} or the limit, {MAX_CODES:,}."
        )
    return Parsed(codes, list(sizes), distinct)


def _inferred_sizes(codes: Array) -> tuple[Array, list[int]]:
    lows = np.where(codes < 0, codes.max(), codes).min(axis=0)
    if codes.shape[1] > 1 and (lows[1:] > codes.max(axis=0)[:-1]).all():  # one numbering that runs through the levels
        codes = np.where(codes < 0, -1, codes - lows)
    sizes = []
    for column in codes.T:
        needed = int(column.max()) + 1
        used = len(np.unique(column[column >= 0]))
        power = 1 << (needed - 1).bit_length()
        # When nearly every code up to the largest is used, a long unused run above it means a smaller codebook.
        sizes.append(needed if used >= 0.9 * needed else power)
    return codes, sizes
