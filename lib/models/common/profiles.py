"""Users' profiles, which are maps from a column's name to its value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sidflow.lib.arrays import Array
from sidflow.lib.digests import digests
from sidflow.lib.encoder.ngrams import random_vectors
from sidflow.lib.idmap import positions
from sidflow.lib.text import normalize

PROFILES = pa.map_(pa.string(), pa.string())
WIDTH = 64
FEWEST_HOLDERS = 5


def _parts(profiles: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    lists = profiles.cast(pa.list_(pa.struct([pa.field("key", pa.string(), False), ("value", pa.string())])))
    names, values = lists.flatten().flatten()
    return np.asarray(pc.list_parent_indices(lists)), names, values


def shared_values(profiles: pa.Array) -> pa.Array:
    """Without the values that few users have, such as names and addresses: they would teach nothing, and leak."""
    rows, names, values = _parts(profiles)
    columns, texts = (np.asarray(each.dictionary_encode().indices.fill_null(0), np.int64) for each in (names, values))
    kept = np.array(values.is_valid())
    _, groups, holders = np.unique((columns << 32 | texts)[kept], return_inverse=True, return_counts=True)
    kept[kept] = holders[groups] >= FEWEST_HOLDERS
    offsets = np.append(0, np.bincount(rows[kept], minlength=len(profiles)).cumsum()).astype(np.int32)
    return pa.MapArray.from_arrays(offsets, names.filter(kept), values.filter(kept), PROFILES)


def entries(profiles: pa.Array) -> tuple[Array, pa.Array]:
    """For every value: its profile's row, and `name=value`."""
    rows, names, values = _parts(profiles)
    values = pc.replace_substring_regex(values, r"^(\d+)\.0+$", r"\1")  # pandas makes floats of a column with gaps
    return rows, pc.binary_join_element_wise(names, normalize(values), "=")


def profile_vectors(profiles: pa.Array, known: pa.Array | None = None) -> Array:
    """(n, WIDTH): the sum of a fixed random vector for each entry, or for each that is `known`."""
    if known is not None and not len(known):
        return np.zeros((len(profiles), WIDTH), np.float32)
    rows, texts = entries(profiles)
    known = pc.unique(texts) if known is None else known
    columns = positions(texts, known)
    ends = rows[columns >= 0], columns[columns >= 0]
    holds = sparse.csr_array((np.ones(len(ends[0]), np.float32), ends), shape=(len(profiles), len(known)))
    return np.asarray(holds @ random_vectors(digests(known), WIDTH))


def as_columns(table: pa.Table) -> pa.Table:
    """A table of users, with a column for each attribute of their profiles. Any other table stays as it is."""
    if table.schema.types[1:] != [PROFILES]:
        return table
    profiles = table["profile"].combine_chunks()
    names = pc.unique(_parts(profiles)[1]).to_pylist()
    return pa.table(
        {table.column_names[0]: table[0]} | {name: pc.map_lookup(profiles, name, "first") for name in names}
    )
