"""The quantiser against faiss: one process, the same threads, and faiss under its fastest BLAS kernels."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numba
import numpy as np
import synthetic
from common import row, run_parts, squared_error, timed
from titles import beauty_vectors, titles_vectors

from sidflow import RQVAE, KMeans, ResidualQuantizer
from sidflow.lib.kernels import in_parallel, thread_count
from sidflow.lib.quantize import simd
from sidflow.lib.quantize.simd import TILE
from sidflow.lib.sids.diagnosis import gini

# None of these sizes or seeds played a part in choosing the schedule.
UNTUNED = {
    "mixture 300,000 x 32": (synthetic.mixture, 300_000, 32),
    "mixture 80,000 x 1,024": (synthetic.mixture, 80_000, 1024),
    "heavy tails 150,000 x 256": (synthetic.heavy_tails, 150_000, 256),
    "duplicates 200,000 x 128": (synthetic.duplicates, 200_000, 128),
    "Gaussian 120,000 x 64": (synthetic.gaussian, 120_000, 64),
    "mixture 30,000 x 512": (synthetic.mixture, 30_000, 512),
}
PROBE = """
import time, numpy as np, faiss
x = np.random.rand(50_000, 384).astype("f"); faiss.knn(x, x[:1024], 2)
start = time.perf_counter(); faiss.knn(x, x[:1024], 2); print(time.perf_counter() - start)
"""


def restart_under_fastest_blas():
    os.environ.pop("GOMP_SPINCOUNT", None)  # the flows' setting, which would slow faiss
    if "SIDFLOW_BENCHMARK_BLAS" in os.environ:
        return
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    choices = [plain, dict(os.environ)]
    if "avx512f" in Path("/proc/cpuinfo").read_text():
        choices.append(plain | {"OPENBLAS_CORETYPE": "SkylakeX"})
    best = min(choices, key=lambda env: float(subprocess.check_output([sys.executable, "-c", PROBE], env=env)))
    os.execve(sys.executable, [sys.executable, *sys.argv], best | {"SIDFLOW_BENCHMARK_BLAS": "chosen"})


def vector_sets(data):
    yield "titles", titles_vectors(data)
    for name, (make, count, width) in UNTUNED.items():
        yield name, make(np.random.default_rng(2027), count, width)


@cache
def warm_up():
    import faiss

    assert faiss.omp_get_max_threads() == thread_count()
    x = synthetic.mixture(np.random.default_rng(0), 2000, 32)
    for precision in "auto", "float":
        ResidualQuantizer((16, 16), precision=precision).fit(x).encode(x)
    print(f"{thread_count()} threads; OPENBLAS_CORETYPE={os.environ.get('OPENBLAS_CORETYPE', '')}")


def ginis(codes, size=256):
    return max(gini(np.bincount(column, minlength=size)) for column in codes.T)


def fit(data):
    import faiss
    from faiss.contrib.e_means import NumpyEmeans

    warm_up()
    row("vectors", "k", "NumpyEmeans s", "sidflow s", "times as fast", "error against it", "float path s")
    for name, x in vector_sets(data):
        for k in (256, 1024, 4096)[: 3 if len(x) >= 50_000 else 1]:
            theirs, (centroids, _) = timed(
                lambda x, k: NumpyEmeans(x.shape[1], k).train(x), x, k, repeats=3 if k == 256 else 1
            )
            ours, model = timed(KMeans(k).fit, x, repeats=3)
            their_error = squared_error(x, centroids[faiss.knn(x, centroids, 1)[1][:, 0]])
            change = squared_error(x, model.centroids[model.assign(x)]) / their_error - 1
            floats = timed(KMeans(k, precision="float").fit, x)[0] if name == "titles" else ""
            row(name, k, theirs, ours, f"{theirs / ours:.1f}", f"{change:+.2%}", floats)


def _faiss_balanced(x):
    from faiss.contrib.e_means import NumpyEmeansBalanced

    residuals, codes = x, []
    for _ in range(3):
        model = NumpyEmeansBalanced(x.shape[1], 256)
        centroids = model.train(residuals)[0]
        codes.append(model.assign(residuals)[1].ravel())
        residuals = residuals - centroids[codes[-1]]
    return np.stack(codes, 1), squared_error(residuals, 0)


def _faiss_residual(width, size):
    import faiss

    peer = faiss.ResidualQuantizer(width, 3, size.bit_length() - 1)
    peer.max_beam_size, peer.train_type = 1, faiss.ResidualQuantizer.Train_default
    return peer


def balanced(data):
    warm_up()
    row("vectors", "NumpyEmeansBalanced s", "sidflow s", "times as fast", "their Gini", "our Gini", "error against it")
    for name, x in vector_sets(data):
        theirs, (their_codes, their_error) = timed(_faiss_balanced, x)
        ours, model = timed(ResidualQuantizer((256,) * 3).fit, x, repeats=3)
        error = squared_error(x, model.decode(codes := model.encode(x)))
        row(
            name,
            theirs,
            ours,
            f"{theirs / ours:.1f}",
            f"{ginis(their_codes):.3f}",
            f"{ginis(codes):.3f}",
            f"{error / their_error - 1:+.2%}",
        )
        if name == "titles":
            greedy = _faiss_residual(x.shape[1], 256)
            greedy.train(x)
            greedy_error = squared_error(x, greedy.decode(greedy.compute_codes(x)))
            reference = f"titles: error {error:.4f}; faiss.ResidualQuantizer, greedy: {greedy_error:.4f}"
    print(reference)


def _wrong_rows(model, x, codes):
    """Against the definition, in float64, on a sample."""
    residuals, wrong = x[::10].astype(np.float64), False
    for centroids, column in zip(model.centroids, codes[::10].T, strict=True):
        centroids = centroids.astype(np.float64)
        scores = (centroids**2).sum(1) - 2 * residuals @ centroids.T
        doubtful = np.flatnonzero(scores.argmin(1) != column)  # the product's own rounding: settle these directly
        scores[doubtful] = np.reshape(
            [((residuals[row] - centroids) ** 2).sum(1) for row in doubtful], (-1, len(centroids))
        )
        wrong |= scores.argmin(1) != column
        residuals -= centroids[column]
    return int(np.sum(wrong))


def encode(data):
    import faiss

    warm_up()
    row("vectors", "codes", "faiss s", "sidflow s", "times as fast", "inexact rows")
    for name, x in vector_sets(data):
        for size in (256, 4096)[: 2 if len(x) >= 50_000 else 1]:
            model, peer = ResidualQuantizer((size,) * 3, balance=False).fit(x), _faiss_residual(x.shape[1], size)
            faiss.copy_array_to_vector(np.concatenate(model.centroids).ravel(), peer.codebooks)
            peer.is_trained = True
            theirs = timed(peer.compute_codes, x, repeats=3 if size == 256 else 1)[0]
            ours, codes = timed(model.encode, x, repeats=3)
            row(name, f"3 x {size:,}", theirs, ours, f"{theirs / ours:.1f}", _wrong_rows(model, x, codes))


@numba.njit(nogil=True)
def _multiply_in_cache(start, stop, words, steps):
    """It goes round `words`, since the compiler would lift an unchanging product out of the loop."""
    a, b = simd.repeat(words, 0, TILE), simd.repeat(words, 1, TILE)
    c, d = simd.repeat(words, 2, TILE), simd.repeat(words, 3, TILE)
    s0, s1, s2, s3 = a, b, c, d
    for step in range(steps):
        tile = simd.load(words, step * TILE & (len(words) - 1), TILE)
        s0, s1 = simd.multiply_add(s0, tile, a), simd.multiply_add(s1, tile, b)
        s2, s3 = simd.multiply_add(s2, tile, c), simd.multiply_add(s3, tile, d)
    words[start] = simd.total(s0 + s1 + s2 + s3)


def peak(data):
    """The search of one fitting pass, against the processor multiplying what is in its first cache."""
    from sidflow.lib.quantize.clusters import Clusters
    from sidflow.lib.quantize.group import ALONE
    from sidflow.lib.quantize.packing import aligned
    from sidflow.lib.quantize.shard import Shard
    from sidflow.lib.quantize.vectors import as_vectors

    x, threads, steps = titles_vectors(data), thread_count(), 10_000_000
    row("path", "k", "peak GOP/s", "search GOP/s", "share")
    for int8 in (True, False)[not simd.HAS_INT8 :]:
        words = aligned((8 * TILE,), np.int32 if int8 else np.float32)
        peak_operations = 2 * (4 if int8 else 1) * 4 * simd.TILE * steps * threads
        for k in 256, 4096:
            clusters = Clusters(Shard(as_vectors(x), int8, 0, ALONE), k, ALONE)
            clusters.start_from(x[:k])
            best = reached = 0
            for _ in range(9):  # in turns, since a virtual machine's speed drifts
                best = max(
                    best, peak_operations / timed(in_parallel, _multiply_in_cache, threads, 1e12, words, steps)[0]
                )
                reached = max(reached, 2 * x.size * k / timed(clusters.score, clusters.shard.whole)[0])
            row("int8" if int8 else "float", k, best / 1e9, reached / 1e9, f"{reached / best:.0%}")


def options(data):
    """Amazon Beauty at 3 x 256: the RQ-VAE, a beam, and IDs of three tokens."""
    import pyarrow as pa

    from sidflow.lib.sids.ledger import Assignments, issue
    from sidflow.lib.sids.scheme import Scheme

    x, sizes = beauty_vectors(data), (256,) * 3
    row("quantiser", "balanced", "fit s", "error", "against k-means", "fewest codes used", "colliding paths")
    for balance in True, False:
        for name, kind, more in (
            ("k-means", ResidualQuantizer, {}),
            ("beam of 8", ResidualQuantizer, {"beam": 8}),
            ("RQ-VAE", RQVAE, {}),
        ):
            if balance and more:
                continue  # a beam turns balance off
            seconds, model = timed(kind(sizes, balance, **more).fit, x)
            results = {name: model.encode(x)}
            if name == "k-means":
                plain, ids = squared_error(x, model.decode(results[name])), pa.array(map(str, range(len(x))))
                assignments = issue(
                    ids, results[name], Assignments.none(3), Scheme(sizes=sizes, separators=0), model, x.__getitem__
                )
                results["three tokens only"] = assignments.paths
            for label, codes in results.items():
                error, used = squared_error(x, model.decode(codes)), min(len(set(column)) for column in codes.T) / 256
                row(
                    label,
                    balance,
                    seconds,
                    error,
                    f"{error / plain - 1:+.1%}",
                    f"{used:.0%}",
                    len(x) - len(np.unique(codes, axis=0)),
                )


if __name__ == "__main__":
    restart_under_fastest_blas()
    run_parts(__doc__, fit, balanced, encode, peak, options)
