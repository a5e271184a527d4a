"""One process's rows during a fit: packed, dealt into mini-batches, and kept on disk if they are many."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.kernels import in_parallel, kernel
from sidflow.lib.quantize.group import ProcessGroup
from sidflow.lib.quantize.packing import Rows, aligned, new_rows, pack_row
from sidflow.lib.quantize.scoring import SHORTLIST
from sidflow.lib.quantize.vectors import Vectors, block_rows, check_finite, spans

MEMORY_BYTES = 768 << 20  # larger shards live in temporary files
BATCHES = 32
LARGEST = 1e15  # in units of the typical deviation; keeps squared lengths within float32


class Batch(NamedTuple):
    rows: Rows
    labels: Array  # (n,) the cluster whose sums hold the row, or -1
    near: Array  # (n, SHORTLIST) centroids
    costs: Array  # (n, SHORTLIST) squared distance plus price
    errors: Array  # (n,) squared distance to the row's own centroid
    sides: Array  # (n,) the half of its cluster that a split would give the row


class Frame(NamedTuple):
    """The fit works on `(x - origin) / unit`, so that offset and magnitude cost no precision."""

    origin: Array
    unit: float


def robust_frame(sample: Array, group: ProcessGroup) -> Frame:
    """A frame from the sample's medians, which one outlier cannot move."""
    sample = np.nan_to_num(sample[:: max(1, len(sample) // 64)].astype(np.float64), posinf=0, neginf=0)
    present = float(len(sample) > 0)
    members = group.total(np.array([present]))[0]
    origin = group.total(np.sort(sample, axis=0)[len(sample) // 2] if present else np.zeros(sample.shape[1])) / members
    peaks = np.sort(np.abs(sample - origin).max(axis=1))
    peaks = peaks[peaks > 0]
    unit = group.total(np.array([peaks[len(peaks) // 2] if len(peaks) else 0.0]))[0] / members
    return Frame(origin, float(2.0 ** np.round(np.log2(unit or np.abs(origin).max() or 1))))


@kernel
def scramble(value: int) -> int:
    """A cheap hash to 31 bits."""
    mixed = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed >> np.uint64(33))  # type: ignore[return-value]


@kernel
def deal(first: int, last: int, edges: Array, seed: int) -> Array:
    """The (last - first,) places where rows are stored, given the (batches + 1,) `edges` of the batches.

    Each run of rows gives one to every batch, so any batch is a fair sample.
    """
    batches = len(edges) - 1
    places = np.empty(last - first, np.int64)
    for row in range(first, last):
        run = row // batches
        turn = scramble(run + (seed << 32)) if (run + 1) * batches <= edges[-1] else 0
        places[row - first] = edges[(row + turn) % batches] + run
    return places


@kernel
def _pack(start: int, stop: int, block: Array, frame: Frame, places: Array, rows: Rows, lost: Array) -> None:
    """Pack vectors in the frame of the fit, clipping those that are too large.

    block: (n, d)
    places: (n,) where each goes in `rows`
    rows: all the shard's rows; written
    lost: (n,) squared rounding errors, written; infinity for a row that is too large or not finite
    """
    vector = np.empty(block.shape[1], np.float32)
    origin = frame.origin
    inverse = 1 / frame.unit
    for row in range(start, stop):
        length = np.float32(0)
        for i in range(len(vector)):
            vector[i] = (block[row, i] - origin[i]) * inverse
            length += abs(vector[i])
        if length < LARGEST:
            lost[row] = pack_row(vector, rows, places[row])
        else:
            for i in range(len(vector)):
                vector[i] = min(max(vector[i], -LARGEST), LARGEST)
            pack_row(vector, rows, places[row])
            lost[row] = np.inf


class Shard:
    def __init__(self, vectors: Vectors, int8: bool, seed: int, group: ProcessGroup) -> None:
        self.vectors = vectors
        self.int8 = int8
        self.seed = seed % (1 << 31)
        count, self.width = vectors.shape
        self.group_rows = int(group.total(np.array([count]))[0])
        self._on_disk = count * (self.width * (1 if int8 else 4) + 100) > MEMORY_BYTES
        self._maps: list[mmap.mmap] = []

        batches = max(BATCHES, self.group_rows // group.size // (4 * block_rows(self.width)))
        self.edges = np.cumsum([0] + [count // batches + (batch < count % batches) for batch in range(batches)])
        self.whole = Batch(
            new_rows(count, self.width, int8, self._allocate),
            self._allocate((count,), np.int32),
            self._allocate((count, SHORTLIST), np.int32),
            self._allocate((count, SHORTLIST), np.float32),
            self._allocate((count,), np.float32),
            self._allocate((count,), np.bool_),
        )
        self.frame = robust_frame(next((block for _, block in spans(vectors)), np.empty((0, self.width))), group)
        self.rounding_error = group.total(np.array([self._fill()]))[0] / self.group_rows

    def _allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if not self._on_disk:
            return aligned(shape, dtype)
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        with tempfile.TemporaryFile() as file:
            # Written out, not sparse: a full disk is then an OSError here, and not a SIGBUS later.
            for _ in range(0, size, 1 << 20):
                file.write(bytes(1 << 20))
            file.flush()
            self._maps.append(mmap.mmap(file.fileno(), size))
        return np.frombuffer(self._maps[-1], dtype).reshape(shape)

    def _release(self) -> None:
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)

    def _fill(self) -> float:
        total = 0.0
        for span, block, places in self.source():
            lost = np.empty(len(block), np.float32)
            in_parallel(_pack, len(block), 200 * block.size, block, self.frame, places, self.whole.rows, lost)
            self.whole.labels[places] = -1
            total += lost.sum(dtype=np.float64)
            if not np.isfinite(total):
                check_finite(block, span.start)
        return total

    def source(self) -> Iterator[tuple[slice, Array, Array]]:
        """The original vectors, a block at a time, with the places of their rows."""
        for span, block in spans(self.vectors):
            yield span, block, deal(span.start, span.stop, self.edges, self.seed)
            self._release()

    def batches(self, share: float = 1, steps: int = 1) -> Iterator[Batch]:
        """A fair sample of the rows, in about `steps` pieces. A larger share holds every smaller one.

        Every member of a group gets the same number of pieces, empty or not.
        """
        batches = len(self.edges) - 1
        used = min(batches, int(np.ceil(share * batches)))
        pieces = used if batches > BATCHES else min(used, steps)
        for piece in range(pieces):
            span = slice(self.edges[used * piece // pieces], self.edges[used * (piece + 1) // pieces])
            yield Batch(Rows(*(array[span] for array in self.whole.rows)), *(array[span] for array in self.whole[1:]))
            self._release()
