"""The array type used in signatures, and conversions to and from Arrow. Docstrings give shapes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

Array = NDArray[Any]


def unit_rows(x: Array) -> Array:
    """Each row at unit length; a row of zeros stays as it is."""
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-20))


def to_lists(matrix: Array) -> pa.Array:
    import pyarrow as pa

    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, np.ascontiguousarray(matrix).ravel())


def to_matrix(lists: pa.Array, width: int = 0) -> Array:
    """Lists of one length as (n, length). `width` is the length to assume when there are none."""
    import pyarrow.compute as pc

    return np.asarray(pc.list_flatten(lists)).reshape(len(lists), -1 if len(lists) else width)


def string_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """The bytes of one or more strings, and the (texts + 1,) offsets between them."""
    _, offsets, data = texts.buffers()
    values = np.frombuffer(data or b"", np.uint8)
    values.flags.writeable = False  # as some are anyway; a kernel would be compiled for each kind
    return values, np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)


def group_numbers(matrix: Array) -> Array:
    """One int64 for each row of small integers (from -1 up), equal where rows are equal and ordered as they are."""
    numbers = np.zeros(len(matrix), np.int64)
    bound = 1
    for column in matrix.T:
        size = int(column.max(initial=0)) + 2
        if bound * size >= 1 << 62:
            numbers = np.unique(numbers, return_inverse=True)[1]
            bound = len(matrix)
        numbers *= size
        numbers += column
        numbers += 1
        bound *= size
    return numbers


def order_by(values: Array) -> Array:
    """A stable argsort, several times as quick as NumPy's: it sorts each row's number together with its value.

    Floats are compared to one part in 2^62 / n of their range. Integers are from 0 up.
    """
    bits = len(values).bit_length()
    if values.dtype.kind == "f" and len(values):
        values = (values - values.min()) * (2.0 ** (62 - bits) / max(np.ptp(values), 1e-30))
    elif int(values.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(values, kind="stable")
    packed = values.astype(np.int64) << bits
    packed |= np.arange(len(values))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def numbered(values: Array) -> tuple[Array, Array]:
    """As `np.unique` with `return_inverse`, for the integers that `order_by` takes."""
    order = order_by(values)
    ordered = values[order]
    numbers = np.empty(len(values), np.int64)
    begins = np.ones(len(values), bool)
    begins[1:] = ordered[1:] != ordered[:-1]
    numbers[order] = begins.cumsum() - 1
    return ordered[begins], numbers
