"""Vectors on disk, read a block at a time: `.npy` files, and Parquet with `item_id` and `embedding`."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sidflow.lib.arrays import Array, to_matrix
from sidflow.lib.columns import Columns
from sidflow.lib.errors import InputError, some
from sidflow.lib.quantize.vectors import NotFiniteError, Vectors, as_block, block_rows, check_layout
from sidflow.readers import files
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
                        raise InputError(f"{piece.file} has embeddings of {self.width} numbers and of {odd or 0}.")
                    block = to_matrix(batch[0])
                    check_layout(block.shape, block.dtype)
                    yield as_block(block)


def vector_width(piece: store.Piece, column: str = "embedding") -> int:
    with store.open_parquet(piece.file) as file:
        return len(next(file.iter_batches(1, [piece.group], [column]))[0][0].as_py() or ())


def _as_ids(ids: pa.Array, source: str) -> pa.Array:
    if pa.types.is_floating(ids.type) or pa.types.is_nested(ids.type):
        raise InputError(f"The ids in {source} are {ids.type}. They must be text or integers.")
    ids = ids.cast(pa.string())
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def _read_ids(source: str, column: str) -> pa.Array:
    """From `.npy`, from a table with an `item_id` column, or from one id a line."""
    if files.suffix(source) == ".npy":
        with store.fetched(source) as path:
            try:
                return _as_ids(pa.array(np.load(path, allow_pickle=False)), source)
            except (ValueError, EOFError) as error:
                raise InputError(f"{source} is not a .npy list of text or integers ({error}).") from None
    from sidflow.readers.tables import open_records

    if files.suffix(source) in files.FORMATS:
        with open_records(source, {column}) as records:
            if (
                records.find(column)
                or records.format != "csv"
                or (len(records.columns) > 1 and files.suffix(source) != ".txt")
            ):
                ids = records.database.sql(f"SELECT {records.required('item_id', {'item_id': column})} FROM records")
                return _as_ids(ids.to_arrow_table()[0], source)
    with tempfile.TemporaryDirectory() as folder:
        files.fetch(source, Path(folder, "ids"))
        return pa.array([line.strip() for line in Path(folder, "ids").read_text("utf-8").strip().split("\n")])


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


def _parquet_vectors(sources: list[str], columns: Mapping[str, str], with_ids: bool) -> tuple[Vectors, pa.Array | None]:
    id_column, vector_column = (columns.get(name, name) for name in (Columns.ITEM, "embedding"))
    try:
        pieces = [piece for source in sources for piece in store.file_pieces(source)]
    except pa.ArrowInvalid:
        raise InputError(f"{sources[0]} is neither a .npy nor a Parquet file.") from None
    for source in sources:
        with store.open_parquet(source) as file:
            layout = file.schema_arrow
        for name in ["embedding", Columns.ITEM][: 1 + with_ids]:
            if columns.get(name, name) not in layout.names:
                found = f"Its columns are {some(layout.names, 40)}. Name the right one with --column {name}=COLUMN."
                raise InputError(f"{source} has no column {columns.get(name, name)!r}. {found}")
        if not hasattr(layout.field(vector_column).type, "value_field"):
            raise InputError(f"{vector_column!r} in {source} must hold lists of numbers.")
    if not pieces:
        raise InputError(f"{sources[0]} holds no vectors.")
    vectors = ParquetVectors(pieces, vector_width(pieces[0], vector_column), vector_column)
    ids = (_as_ids(piece.read([id_column])[0], piece.file) for piece in pieces)
    return vectors, pa.concat_arrays(list(ids)) if with_ids else None


@contextmanager
def open_vectors(source: str, id_source: str | None, columns: Mapping[str, str]) -> Iterator[tuple[Vectors, pa.Array]]:
    """Vectors and their distinct ids, which for a bare `.npy` are row numbers. NaN is reported by id."""
    sources = files.find_files([source])
    vectors: Vectors
    with ExitStack() as stack:
        if files.suffix(sources[0]) == ".npy":
            if len(sources) > 1:
                raise InputError(f"{source} names {len(sources)} files. Join them, or save the vectors as Parquet.")
            vectors, ids = NpyVectors(stack.enter_context(store.fetched(sources[0])), source), None
        else:
            vectors, ids = _parquet_vectors(sources, columns, with_ids=id_source is None)
        if not vectors.shape[0]:
            raise InputError(f"{source} holds no vectors.")
        if id_source is not None:
            ids = _read_ids(files.find_files([id_source])[0], columns.get(Columns.ITEM, Columns.ITEM))
        if ids is None:
            ids = pa.array(np.arange(vectors.shape[0])).cast(pa.string())
        else:
            _check_ids(ids, vectors.shape[0], id_source or source)
        try:
            yield vectors, ids
        except NotFiniteError as error:
            raise InputError(f"The vectors of {some(ids.take(error.rows))} hold NaN or infinity.") from None
