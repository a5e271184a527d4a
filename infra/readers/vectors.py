"""Vectors on disk, read a block at a time: `.npy` files, and Parquet with `item_id` and `embedding`.
Other forms are loaded, or copied to such Parquet, first."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.lib.quantize.vectors import ArrayVectors, NotFiniteError, Vectors, as_block, block_rows, check_layout
from sidflow.readers import files, formats, tensors, text
from sidflow.readers.headers import plain
from sidflow.storage import store


class NpyVectors:
    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError) as error:
            raise InputError(
                f"{name} is not a whole .npy file of numbers ({error}). Save one with numpy.save."
            ) from None
        check_layout(array.shape, array.dtype)
        self.shape: tuple[int, int] = array.shape[0], array.shape[1]

    def blocks(self) -> Iterator[Array]:
        step = block_rows(self.shape[1])
        for start in range(0, self.shape[0], step):
            # Mapped anew for each block, so that the pages already read leave this process's memory.
            yield as_block(np.lib.format.open_memmap(self.path, "r")[start : start + step])


@dataclass
class ParquetVectors:
    pieces: Sequence[store.Piece]
    width: int
    column: str = "embedding"
    sources: Mapping[str, str] = field(default_factory=dict)  # the user's file, for each that is a copy

    @property
    def shape(self) -> tuple[int, int]:
        return sum(piece.rows for piece in self.pieces), self.width

    def blocks(self) -> Iterator[Array]:
        for piece in self.pieces:
            with store.open_parquet(piece.file, buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(block_rows(self.width), [piece.group], [self.column], use_threads=False):
                    lengths = pc.unique(pc.list_value_length(batch[0])).to_pylist()
                    if lengths != [self.width]:
                        odd = next(length for length in lengths if length != self.width)
                        source = self.sources.get(piece.file, piece.file)
                        raise InputError(f"{source} has embeddings of {self.width} numbers and of {odd or 0}.")
                    block = to_matrix(batch[0])
                    check_layout(block.shape, block.dtype)
                    yield as_block(block)


def vector_width(piece: store.Piece, column: str = "embedding") -> int:
    with store.open_parquet(piece.file) as file:
        return len(next(file.iter_batches(1, [piece.group], [column]))[0][0].as_py() or ())


def _as_ids(ids: pa.Array, source: str) -> pa.Array:
    if pa.types.is_floating(ids.type) or pa.types.is_nested(ids.type):
        raise InputError(f"The ids in {source} are {ids.type}. They must be text or integers.")
    is_decimal = pa.types.is_decimal(ids.type)
    try:
        ids = (ids.cast(pa.decimal256(76, 0)) if is_decimal else ids).cast(pa.string())
    except pa.ArrowInvalid:
        raise InputError(f"The ids in {source} are {ids.type}, and not all text or whole numbers.") from None
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def _read_ids(source: str, column: str) -> pa.Array:
    """From `.npy`, from a table with an `item_id` column, or from one id a line."""
    if formats.suffix(source) == ".npy":
        with store.fetched(source) as path:
            try:
                return _as_ids(pa.array(np.load(path, allow_pickle=False)), source)
            except (ValueError, EOFError) as error:
                raise InputError(f"{source} is not a .npy list of text or integers ({error}).") from None
    from sidflow.readers.tables import open_records

    if formats.suffix(source) in formats.FORMATS:
        with open_records(source, {column}) as records:
            if (
                records.find(column)
                or records.format != "csv"
                or (len(records.columns) > 1 and formats.suffix(source) != ".txt")
            ):
                ids = records.database.sql(f"SELECT {records.required('item_id', {'item_id': column})} FROM records")
                return _as_ids(ids.to_arrow_table()[0], source)
    with tempfile.TemporaryDirectory() as folder:
        text.fetch_text(source, Path(folder, "ids"))
        return pa.array([line.strip() for line in Path(folder, "ids").read_text("utf-8").strip().split("\n")])


def _without_float_marks(ids: pa.Array) -> pa.Array:
    """As in a log, ids that are all like `1019.0` went through a float."""
    if len(ids) and "." in (ids[0].as_py() or "") and pc.all(pc.match_substring_regex(ids, r"^\d{1,15}\.0+$")).as_py():
        return pc.replace_substring_regex(ids, r"\.0+$", "")
    return ids


def _check_ids(ids: pa.Array, count: int, source: str) -> None:
    if len(ids) != count:
        raise InputError(f"{source} has {len(ids):,} ids, but there are {count:,} vectors.")
    if missing := ids.null_count + (pc.sum(pc.equal(ids, "")).as_py() or 0):
        raise InputError(f"{missing:,} of the {count:,} ids in {source} are empty.")
    ordered = ids.take(pc.sort_indices(ids))  # a hash table of ten million ids would take several times the memory
    repeats = ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1]))
    if len(repeats):
        distinct = count - len(repeats)
        raise InputError(
            f"{source} has {count:,} ids, but only {distinct:,} distinct. Duplicates: {some(pc.unique(repeats))}."
        )


def _column(source: str, layout: pa.Schema, name: str, columns: Mapping[str, str]) -> str:
    """The file's own name for a column of ours."""
    from sidflow.readers.vector_tables import is_spark_vector, no_column

    def holds_floats(kind: pa.DataType) -> bool:
        return is_spark_vector(kind) or (hasattr(kind, "value_type") and pa.types.is_floating(kind.value_type))

    wanted = columns.get(name, name)
    if wanted in layout.names:
        return wanted
    found: list[str] = [each for each in layout.names if plain(each) == plain(wanted)]
    if not found and name == Columns.ITEM:  # the mapping may be meant for the log
        found = [each for each in layout.names if plain(each) == plain(name)]
    elif not found and name not in columns:
        found = [each.name for each in layout if holds_floats(each.type)]
    if len(found) != 1:
        raise no_column(source, name, columns, layout.names)
    return found[0]


def _as_parquet(source: str, copy: str, columns: Mapping[str, str], with_ids: bool) -> tuple[str, str | None, str]:
    """A Parquet file with the vectors as lists: the source, or a copy. With the names of its ids and its vectors."""
    from sidflow.readers import vector_tables

    copied = copy, Columns.ITEM if with_ids else None, "embedding"
    if (formats.FORMATS | formats.NAMED_FORMATS).get(formats.suffix(source), "parquet") != "parquet":
        vector_tables.copy_text_vectors(source, copy, columns, with_ids)
        return copied
    try:
        with store.open_parquet(source) as file:
            layout = file.schema_arrow
    except pa.ArrowInvalid:
        forms = ", ".join((".npy", *tensors.SUFFIXES))
        raise InputError(f"{source} is not Parquet. Vectors may also be CSV, JSON Lines, {forms}.") from None
    vector_column = _column(source, layout, "embedding", columns)
    id_column = _column(source, layout, Columns.ITEM, columns) if with_ids else None
    if vector_tables.is_spark_vector(layout.field(vector_column).type):
        vector_tables.copy_spark_vectors(source, copy, id_column, vector_column)
        return copied
    if not hasattr(layout.field(vector_column).type, "value_field"):
        raise InputError(f"{vector_column!r} in {source} must hold lists of numbers.")
    return source, id_column, vector_column


def _table_vectors(
    sources: list[str], folder: str, columns: Mapping[str, str], with_ids: bool
) -> tuple[Vectors, pa.Array | None]:
    tables = [_as_parquet(source, store.part_file(folder, n), columns, with_ids) for n, source in enumerate(sources)]
    if len({table[1:] for table in tables}) > 1:
        raise InputError(f"The files of vectors beside {sources[0]} differ in their format or their columns' names.")
    _, id_column, vector_column = tables[0]
    pieces = [piece for file, _, _ in tables for piece in store.file_pieces(file)]
    if not pieces:
        raise InputError(f"{sources[0]} holds no vectors.")
    names = {table[0]: source for table, source in zip(tables, sources, strict=True)}
    vectors = ParquetVectors(pieces, vector_width(pieces[0], vector_column), vector_column, names)
    if id_column is None:
        return vectors, None
    return vectors, pa.concat_arrays([_as_ids(piece.read([id_column])[0], names[piece.file]) for piece in pieces])


@contextmanager
def open_vectors(source: str, id_source: str | None, columns: Mapping[str, str]) -> Iterator[tuple[Vectors, pa.Array]]:
    """Vectors and their distinct ids, which for a bare matrix are row numbers. NaN is reported by id."""
    sources = files.find_files([source])
    suffix = formats.suffix(sources[0])
    vectors: Vectors
    with ExitStack() as stack:
        if suffix in (".npy", *tensors.SUFFIXES) and len(sources) > 1:
            raise InputError(f"{source} names {len(sources)} files. Join them, or save the vectors as Parquet.")
        if suffix == ".npy":
            vectors = NpyVectors(stack.enter_context(store.fetched(sources[0])), source)
            ids = None
        elif suffix in tensors.SUFFIXES:
            path = stack.enter_context(store.fetched(sources[0]))
            matrix, keys = tensors.read_tensors(path, source, suffix, columns, with_ids=id_source is None)
            vectors = ArrayVectors(matrix)
            ids = None if keys is None else _as_ids(pa.array(keys), source)
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            vectors, ids = _table_vectors(sources, folder, columns, with_ids=id_source is None)
        if not vectors.shape[0]:
            raise InputError(f"{source} holds no vectors.")
        if id_source is not None:
            ids = _read_ids(files.find_files([id_source])[0], columns.get(Columns.ITEM, Columns.ITEM))
        if ids is None:
            ids = pa.array(np.arange(vectors.shape[0])).cast(pa.string())
        else:
            ids = _without_float_marks(ids)
            _check_ids(ids, vectors.shape[0], id_source or source)
        try:
            yield vectors, ids
        except NotFiniteError as error:
            raise InputError(f"The vectors of {some(ids.take(error.rows))} hold NaN or infinity.") from None
