import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from sidflow import RQVAE, KMeans, ResidualQuantizer
from sidflow.lib.errors import InputError
from sidflow.lib.quantize import cuda, estimators, shard, simd, storage, vectors
from sidflow.lib.quantize.config import default_sizes

both_paths = pytest.mark.parametrize("precision", ["auto", "float"])


def blobs(rng, count=3000, width=24, modes=40):
    centres = rng.standard_normal((modes, width))
    return (centres[rng.zipf(1.3, count) % modes] + 0.5 * rng.standard_normal((count, width))).astype(np.float32)


def defined_codes(quantizer, x):
    residuals, codes = x.astype(np.float64), []
    for centroids, prices in zip(quantizer.centroids, quantizer.prices, strict=True):
        codes.append((((residuals[:, None] - centroids) ** 2).sum(2) + prices).argmin(1))
        residuals = residuals - centroids[codes[-1]]
    return np.stack(codes, 1)


def error(quantizer, x):
    return ((quantizer.decode(quantizer.encode(x)).astype(np.float64) - x) ** 2).sum(1).mean()


def with_codebook(centroids, prices=None, **options):
    tensors = {"centroids.0": np.float32(centroids), "prices.0": np.float64(prices or [0] * len(centroids))}
    return ResidualQuantizer([len(centroids)], **options).load_tensors({"gains": np.ones(1), **tensors})


@both_paths
def test_centroids_are_the_means_of_obvious_clusters(precision):
    x = np.array([[0, 0], [0, 2], [10, 0], [10, 2], [0, 20], [2, 20]], np.float32)
    model = KMeans(3, precision=precision).fit(x)
    np.testing.assert_allclose(model.centroids[model.assign(x)[::2]], [[0, 1], [10, 1], [1, 20]], atol=0.1)


@both_paths
def test_the_lowest_index_wins_a_tie_and_a_price_breaks_it(precision):
    centroids = [[5, 5], [1, 0], [-1, 0], [1, 0]]
    assert with_codebook(centroids, precision=precision).encode([[0, 0], [1, 0]]).tolist() == [[1], [1]]
    assert with_codebook(centroids, [0, 1e-9, 0, 0], precision=precision).encode([[0, 0], [1, 0]]).tolist() == [
        [2],
        [3],
    ]


AWKWARD = {
    "plain": lambda x: x,
    "offset": lambda x: x + 1e4,
    "tiny": lambda x: x * 1e-25,
    "huge": lambda x: x * 1e25,
    "outlier": lambda x: np.vstack([x[:1] * 1e9, x[1:]]),
    "one wide dimension": lambda x: x * np.float32([1e3] + [1] * (x.shape[1] - 1)),
    "float16": lambda x: x.astype(np.float16),
    "float64": lambda x: x.astype(np.float64) / 3,
    "strided": lambda x: np.asfortranarray(x)[::2, ::2],
    "zero rows": lambda x: x * (np.arange(len(x)) % 3 > 0)[:, None],
    "one dimension": lambda x: x[:, :1],
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("balance", [False, True])
def test_awkward_vectors_get_exact_codes_and_the_float_paths_quality(rng, kind, balance):
    x = AWKWARD[kind](blobs(rng))
    fast, plain = (
        [ResidualQuantizer((20, 7), balance, seed, precision=path).fit(x) for seed in range(6)]
        for path in ("auto", "float")
    )
    for quantizer in fast[0], plain[0]:
        np.testing.assert_array_equal(quantizer.encode(x), defined_codes(quantizer, x))
    assert sum(error(each, x) for each in fast) <= 1.1 * sum(error(each, x) for each in plain)


@both_paths
@pytest.mark.parametrize("seed", range(12))
def test_codes_are_exact_between_near_twins_at_any_shape(seed, precision):
    rng = np.random.default_rng(seed)
    size, width = rng.integers(1, 150), rng.integers(1, 200)
    centroids = rng.standard_normal((size, width)) * rng.lognormal(0, seed / 4, (size, 1))
    centroids = np.vstack([centroids, centroids * (1 + 1e-6 * rng.standard_normal(centroids.shape))])
    quantizer = with_codebook(centroids, list(rng.normal(0, 1e-6, 2 * size)), precision=precision)
    pairs = centroids[rng.integers(2 * size, size=(2, 150))]
    x = np.vstack([pairs.mean(0), pairs[0], pairs[1] * 1e4]).astype(np.float32)
    np.testing.assert_array_equal(quantizer.encode(x), defined_codes(quantizer, x))


@both_paths
def test_the_fit_is_as_good_as_many_lloyd_iterations(rng, precision):
    import faiss

    x = blobs(rng, 8000)
    peer = faiss.Kmeans(x.shape[1], 64, niter=40, nredo=2, seed=0)
    peer.train(x)
    assert error(ResidualQuantizer([64], False, precision=precision).fit(x), x) < 1.005 * peer.assign(x)[0].mean()


@both_paths
@pytest.mark.parametrize("tails", [False, True])
def test_balance_evens_out_every_level(rng, precision, tails):
    x = blobs(rng, 8000) / (np.sqrt(rng.chisquare(3, (8000, 1))) if tails else 1)
    for codes in ResidualQuantizer((32, 32, 32), precision=precision).fit(x).encode(x).T:
        assert np.abs(np.bincount(codes, minlength=32) / 250 - 1).mean() < 0.04


def test_slack_keeps_sizes_in_a_band_for_less_error(rng):
    x = blobs(rng, 8000)
    strict, loose = (ResidualQuantizer([32], slack=slack).fit(x) for slack in (0, 0.4))
    sizes = np.bincount(loose.encode(x)[:, 0]) / 250
    assert 0.5 < sizes.min() < 0.8 and sizes.max() < 1.5
    assert error(loose, x) < error(strict, x)


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize(("count", "distinct"), [(3000, 1), (400, 2), (5, 5), (16, 16), (1, 1)])
def test_no_more_distinct_rows_than_codes_are_reproduced(rng, balance, count, distinct):
    x = rng.standard_normal((distinct, 8)).astype(np.float32)[np.arange(count) % distinct]
    quantizer = ResidualQuantizer((16, 16), balance).fit(x)
    assert np.isfinite(quantizer.prices).all()
    assert error(quantizer, x) < 1e-9


def test_a_level_may_pass_65536_codes(rng):
    x = rng.standard_normal((70_000, 2)).astype(np.float32)
    quantizer = with_codebook(x)
    np.testing.assert_array_equal(quantizer.encode(x[-300:])[:, 0], np.arange(69_700, 70_000))


def test_blocks_disk_and_threads_do_not_change_the_fit(rng, monkeypatch):
    x = blobs(rng, 30_000)
    expected = ResidualQuantizer((64, 16)).fit(x)
    monkeypatch.setattr(shard, "MEMORY_BYTES", 0)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(ResidualQuantizer((64, 16)).fit(x).encode(x), expected.encode(x))
    monkeypatch.setattr(vectors, "BLOCK_VALUES", 4000)
    assert error(ResidualQuantizer((64, 16)).fit(x), x) < 1.02 * error(expected, x)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_vectors_that_are_not_finite_are_refused_by_row(rng, value):
    x = blobs(rng)
    model = KMeans(4).fit(x)
    x[[17, 2000], 3] = value
    for call in KMeans(4).fit, model.assign:
        with pytest.raises(InputError, match="'17', '2000'"):
            call(x)


def test_misuse_is_named(rng):
    x = blobs(rng)
    for call, message in [
        (lambda: KMeans(4).fit(x).assign(x[:, :5]), "5 dimensions.*24"),
        (lambda: KMeans(4).assign(x), "fit"),
        (lambda: KMeans(4).fit(x[:0]), "no vectors"),
        (lambda: KMeans(4).fit(x[0]), "shape"),
        (lambda: KMeans(0), "sizes"),
        (lambda: KMeans(4, slak=1), "nearest is `slack`"),
        (lambda: ResidualQuantizer([4]).fit(x).decode(np.array([[-1]])), "outside"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_beam_as_wide_as_the_first_level_finds_the_best_path(rng):
    x = blobs(rng, 500)
    quantizer = ResidualQuantizer((8, 8), False, beam=8).fit(x)
    first, second = quantizer.centroids
    best = ((x[:, None] - (first[:, None] + second).reshape(64, -1)) ** 2).sum(2).min(1).mean()
    assert error(quantizer, x) == pytest.approx(best, rel=1e-5)
    assert best < error(ResidualQuantizer((8, 8), False).fit(x), x)


def test_normalised_residuals_ignore_their_length(rng):
    x = blobs(rng)
    quantizer = ResidualQuantizer((8, 8), False, normalize=True).fit(x)
    codes = quantizer.encode(x)
    first = quantizer.centroids[0][codes[:, 0]].astype(np.float64)
    np.testing.assert_array_equal(quantizer.encode(first + (x - first) / 4), codes)
    assert error(quantizer, x) < ((x - first) ** 2).sum(1).mean()


def test_the_rqvae_uses_its_codes_and_reconstructs(rng):
    x = blobs(rng)
    model = RQVAE((16, 16), False, rqvae_steps=250).fit(x)
    assert [len(set(codes)) for codes in model.encode(x).T] == [16, 16]
    assert error(model, x) < 1.3 * error(ResidualQuantizer((16, 16), False).fit(x), x)


@pytest.mark.parametrize(
    "quantizer",
    [ResidualQuantizer((9, 5)), ResidualQuantizer((9, 5), normalize=True), RQVAE((9, 5), beam=2, rqvae_steps=10)],
)
def test_saving_and_loading_changes_nothing(rng, quantizer):
    x = blobs(rng, 500)
    loaded = storage.from_bytes(storage.to_bytes(quantizer.fit(x)))
    np.testing.assert_array_equal(loaded.decode(loaded.encode(x)), quantizer.decode(quantizer.encode(x)))


@pytest.mark.parametrize("balance", [False, True])
def test_the_torch_path_gives_exact_codes_on_the_device_at_hand(rng, monkeypatch, balance):
    import torch

    x = np.vstack([blobs(rng), np.zeros((5, 24), np.float32)])
    quantizer = ResidualQuantizer((16, 16), balance, device="cuda")
    if not torch.cuda.is_available():
        with pytest.raises(InputError, match="no CUDA device"):
            quantizer.fit(x)
        monkeypatch.setattr(cuda, "available", lambda device: torch.device("cpu"))
        quantizer.config.device = "cpu:0"
    codes = quantizer.fit(x).encode(x)
    np.testing.assert_array_equal(codes, defined_codes(quantizer, x))
    assert error(quantizer, x) < 1.1 * error(ResidualQuantizer((16, 16), balance).fit(x), x)
    assert not balance or np.bincount(codes[:, 0]).min() > 150


@pytest.mark.parametrize(("capability", "rows"), [((7, 5), 3000), ((9, 0), 10)], ids=["an old card", "few rows"])
def test_what_faiss_cannot_fit_on_a_card_is_fitted_on_the_cpu(rng, monkeypatch, capability, rows):
    import torch

    monkeypatch.setattr(cuda, "available", torch.device)
    monkeypatch.setattr(cuda, "find_spec", lambda name: name)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    x = blobs(rng, rows)
    np.testing.assert_array_equal(KMeans(16, device="cuda").fit(x).centroids, KMeans(16).fit(x).centroids)


def test_past_enough_rows_a_sample_gives_nearly_the_same_fit_and_a_bad_row_keeps_its_number(rng, monkeypatch):
    x = blobs(rng, 30_000)
    whole = ResidualQuantizer((16, 16)).fit(x)
    monkeypatch.setattr(estimators, "ENOUGH_ROWS", 1)
    sampled = ResidualQuantizer((16, 16)).fit(x)
    assert error(whole, x) != error(sampled, x) < 1.05 * error(whole, x)
    assert np.bincount(sampled.encode(x)[:, 0]).min() > 0.8 * len(x) / 16
    x[20_000:20_100] = np.nan
    with pytest.raises(InputError, match="rows '20000'"):
        ResidualQuantizer((16, 16)).fit(x)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["only SSE2", "AVX2 with no VNNI"])
def test_an_older_processor_assigns_the_same_codes(rng, tmp_path, features):
    if features and not simd.HAS_INT8:
        pytest.skip("this processor is older still")
    x = np.vstack([blobs(rng), rng.choice(np.float32([-9, 9]), (500, 24))])  # the largest products that bytes can have
    quantizer = ResidualQuantizer((40, 40)).load_tensors(
        {"gains": np.ones(2), "centroids.0": x[-40:], "centroids.1": x[:40]}
        | dict.fromkeys(["prices.0", "prices.1"], np.zeros(40))
    )
    (tmp_path / "book").write_bytes(storage.to_bytes(quantizer))
    np.save(tmp_path / "x.npy", x)
    script = f"""
import numpy as np
from sidflow.lib.quantize import simd, storage
assert simd.HAS_INT8 == {bool(features)}
np.save("codes.npy", storage.from_bytes(open("book", "rb").read()).encode(np.load("x.npy")))
"""
    older = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=older, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "codes.npy"), defined_codes(quantizer, x))


def test_default_sizes_grow_with_the_catalog():
    assert [default_sizes(items)[0] for items in (1, 437, 12_000, 1_000_000, 200_000_000)] == [2, 32, 256, 512, 4096]
