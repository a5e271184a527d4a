"""`KMeans` and `ResidualQuantizer`."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Self

import numpy as np

from sidflow.lib.arrays import Array
from sidflow.lib.errors import InputError
from sidflow.lib.progress import progress
from sidflow.lib.quantize.beam import beam_search
from sidflow.lib.quantize.config import QuantizerConfig
from sidflow.lib.quantize.exact import Codebooks, encode_block, pack_codebooks
from sidflow.lib.quantize.fit import Level, fit_level
from sidflow.lib.quantize.group import ALONE, ProcessGroup
from sidflow.lib.quantize.vectors import SampledVectors, Vectors, as_block, as_vectors, check_finite, check_width, spans
from sidflow.lib.settings import validated

ENOUGH_ROWS, ENOUGH_ROWS_A_CODE = 1 << 20, 256  # past both, the fit takes a sample of that many


class _Residuals:
    """What the fitted levels leave of the vectors, worked out as it is read."""

    def __init__(self, vectors: Vectors, book: Codebooks, size: int) -> None:
        self.vectors = vectors
        self.book = book
        self.shape = vectors.shape
        self.codes = np.empty((vectors.shape[0], size), np.int32)
        self.coded = np.zeros(vectors.shape[0], np.int8)  # levels of `codes` that hold each row's code

    def blocks(self) -> Iterator[Array]:
        for span, block in spans(self.vectors):
            residuals = np.empty(block.shape, np.float32)
            encode_block(block, self.book, self.codes[span], int(self.coded[span.start]), residuals)
            self.coded[span] = len(self.book.sizes)
            yield as_block(residuals)


class ResidualQuantizer:
    """Residual k-means: each level is fitted on what the levels before it leave.

    `sizes` gives the number of codes at each level. The other options are those of `QuantizerConfig`:
    `slack`, `normalize`, `beam`, `precision` and `device`.
    """

    def __init__(self, sizes: Sequence[int] = (256, 256, 256), balance: bool = True, seed: int = 0, **options: Any):
        self.config = validated(QuantizerConfig, {"sizes": list(sizes), "balance": balance, **options})
        if self.config.normalize and (self.config.beam > 1 or self.config.device != "cpu"):
            raise InputError("`normalize` works with greedy encoding on the CPU only. Drop it, `beam` or `device`.")
        self.sizes = tuple(self.config.sizes or ())
        self.seed = seed
        self._set_levels([])

    def _set_levels(self, levels: list[Level], gains: Array | None = None) -> None:
        self.levels = levels
        self.gains = np.ones(len(levels)) if gains is None else gains  # the length of each level's input
        self._book = pack_codebooks(levels, self.config.precision == "auto", self.config.normalize) if levels else None

    @property
    def _codebooks(self) -> Codebooks:
        if self._book is None:
            raise InputError("The quantiser has no codebooks yet. Call `fit` first.")
        return self._book

    @property
    def centroids(self) -> list[Array]:
        """(k, d) float32 for each level."""
        return [level.centroids for level in self.levels]

    @property
    def prices(self) -> list[Array]:
        """(k,) float64 for each level; zeros without balance."""
        return [level.prices for level in self.levels]

    @property
    def width(self) -> int:
        return int(self._codebooks.centroids.shape[1])

    def fit(self, x: Array | Vectors, *, start: Sequence[Array] | None = None, group: ProcessGroup = ALONE) -> Self:
        """Fit on (n, d) vectors. `start` warm-starts each level; `group` shares the fit with other processes."""
        vectors = as_vectors(x)
        config = self.config
        count = group.total(np.array([vectors.shape[0]]))[0]
        if not count:
            raise InputError("There are no vectors to fit on.")
        if count > (enough := max(ENOUGH_ROWS, ENOUGH_ROWS_A_CODE * max(self.sizes))):
            vectors = SampledVectors(vectors, enough / count, self.seed)
        slack = config.slack if config.balance and config.beam == 1 else None
        levels: list[Level] = []
        residuals = None
        for number, size in enumerate(progress(self.sizes, "codebooks") if len(self.sizes) > 1 else self.sizes):
            if levels:
                residuals = residuals or _Residuals(vectors, self._codebooks, len(self.sizes) - 1)
                residuals.book = self._codebooks
            source = residuals or vectors
            seed = self.seed + number
            levels.append(self._fit_level(source, size, slack, seed, group, None if start is None else start[number]))
            self._set_levels(levels)
        if config.normalize:
            lengths = sum((np.sqrt(self._encode(block)[1]).cumprod(1).sum(0) for _, block in spans(vectors)), 0.0)
            totals = group.total(np.append(vectors.shape[0], lengths + np.zeros(len(levels))))
            self.gains = totals[:-1] / totals[0]
        return self

    def _fit_level(
        self, vectors: Vectors, size: int, slack: float | None, seed: int, group: ProcessGroup, start: Array | None
    ) -> Level:
        device = self.config.device
        if device != "cpu":
            from sidflow.lib.quantize import cuda

            if cuda.can_fit(vectors.shape[0], size, device):
                return cuda.fit_level(vectors, size, slack, seed, device)
        return fit_level(vectors, size, slack, seed, self.config.precision == "auto", group, start)

    def _encode(self, block: Array, first_row: int = 0) -> tuple[Array, Array]:
        book = self._codebooks
        config = self.config
        codes = np.empty((len(block), len(self.sizes)), np.int32)
        known = len(self.sizes)
        if config.beam > 1:
            check_finite(block, first_row)
            codes[:] = beam_search(block, self.centroids, config.beam)[0][:, 0]
        elif config.device != "cpu":
            from sidflow.lib.quantize import cuda

            codes[:], doubtful = cuda.likely_codes(block, self.levels, config.device)
            exact = codes[doubtful]
            encode_block(as_block(block[doubtful]), book, exact)
            codes[doubtful] = exact
        else:
            known = 0
        errors = encode_block(block, book, codes, known)
        if not np.isfinite(errors[:, 0]).all():
            check_finite(block, first_row)
        return codes, errors

    def encode_blocks(self, x: Array | Vectors) -> Iterator[tuple[slice, Array, Array]]:
        """A block at a time: its rows, their (n, levels) codes, and the squared error left after each level."""
        vectors = as_vectors(x)
        check_width(vectors.shape[1], self.width)
        for span, block in spans(vectors):
            codes, errors = self._encode(block, span.start)
            yield span, codes, self._errors(block, codes) if self.config.normalize else errors

    def encode(self, x: Array | Vectors) -> Array:
        """(n, levels) int32 codes."""
        vectors = as_vectors(x)
        codes = np.empty((vectors.shape[0], len(self.sizes)), np.int32)
        for span, block_codes, _ in self.encode_blocks(vectors):
            codes[span] = block_codes
        return codes

    def alternatives(self, x: Array, count: int, first: Array | None = None) -> tuple[Array, Array]:
        """Each row's `count` nearest paths, (n, count, levels), and their squared errors. Prices play no part.

        With `first`, only paths that begin with each row's given code.
        """
        levels = [centroids * np.float32(gain) for centroids, gain in zip(self.centroids, self.gains, strict=True)]
        searched = self.sizes if first is None else self.sizes[1:]
        width = max(4, count // 8) if count < np.prod(searched, dtype=float) else count
        if first is None:
            return beam_search(x, levels, width, count)
        rest, errors = beam_search(x.astype(np.float64) - levels[0][first], levels[1:], width, count)
        return np.concatenate([np.broadcast_to(first[:, None, None], (*rest.shape[:2], 1)), rest], axis=2), errors

    def _partial_sums(self, codes: Array) -> Iterator[Array]:
        steps = zip(self.levels, self.gains.astype(np.float32), codes.T, strict=True)
        return accumulate(level.centroids[column] * gain for level, gain, column in steps)

    def _reconstruct(self, total: Array) -> Array:
        return total

    def _errors(self, block: Array, codes: Array) -> Array:
        return np.stack([((block - self._reconstruct(total)) ** 2).sum(1) for total in self._partial_sums(codes)], 1)

    def decode(self, codes: Array) -> Array:
        """(n, d) float32 vectors for (n, levels) codes."""
        codes = np.asarray(codes)
        sizes = self._codebooks.sizes
        if codes.ndim != 2 or codes.shape[1] != len(sizes) or codes.dtype.kind not in "iu":
            raise InputError(f"Codes must be integers of shape (n, {len(sizes)}), not {codes.dtype} {codes.shape}.")
        if ((codes < 0) | (codes >= sizes)).any():
            raise InputError(f"Some codes are outside the levels, whose sizes are {self.sizes}.")
        *_, total = self._partial_sums(codes)
        return self._reconstruct(total)

    def renumber(self, orders: Sequence[Array]) -> None:
        """At each level, code `i` becomes the centroid that had code `order[i]`."""
        levels = zip(self.levels, orders, strict=True)
        self._set_levels([Level(level.centroids[order], level.prices[order]) for level, order in levels], self.gains)

    def tensors(self) -> dict[str, Array]:
        tensors = {"gains": self.gains}
        for number, level in enumerate(self.levels):
            tensors |= {f"centroids.{number}": level.centroids, f"prices.{number}": level.prices}
        return tensors

    def load_tensors(self, tensors: dict[str, Array]) -> Self:
        levels = [Level(tensors[f"centroids.{n}"], tensors[f"prices.{n}"]) for n in range(len(self.sizes))]
        self._set_levels(levels, tensors["gains"])
        return self


class KMeans:
    """k-means with `k` centroids. Takes the options of `ResidualQuantizer`."""

    def __init__(self, k: int, balance: bool = False, seed: int = 0, **options: Any) -> None:
        self._quantizer = ResidualQuantizer((k,), balance, seed, **options)

    def fit(self, x: Array | Vectors) -> Self:
        """Fit on (n, d) vectors."""
        self._quantizer.fit(x)
        return self

    @property
    def centroids(self) -> Array:
        """(k, d) float32."""
        return self._quantizer.centroids[0]

    @property
    def prices(self) -> Array:
        """(k,) float64, added to each centroid's squared distance; zeros without balance."""
        return self._quantizer.prices[0]

    def assign(self, x: Array | Vectors) -> Array:
        """(n,) int32: each row's cheapest centroid."""
        return self._quantizer.encode(x)[:, 0]
