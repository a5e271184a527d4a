"""Beyond one process's memory: on Spark executors, and streaming from disk."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import synthetic
from common import BEST_BUY_COLUMNS, champion, read, row, run_parts, sidflow, squared_error, timed, workspace
from logs import SEEDS, Means
from shipped import ranks_of
from titles import titles_vectors

from sidflow import ResidualQuantizer
from sidflow.config import Spark
from sidflow.lib.arrays import to_lists
from sidflow.lib.evaluation.ranking import mrr
from sidflow.readers.vectors import ParquetVectors
from sidflow.runners import LocalRunner
from sidflow.spark.runner import SparkRunner
from sidflow.spark.session import Cluster
from sidflow.storage import store
from sidflow.tasks.sids.codebooks import fit_on_pieces

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import spark_standalone


def _error(x, quantizer):
    return squared_error(x, quantizer.decode(quantizer.encode(x)))


def _write(x, folder):
    for part, rows in enumerate(np.array_split(x, 16)):
        store.write_table(folder, pa.table({"embedding": to_lists(rows)}), part)
    return store.pieces(folder)


def spark(data):
    """On a standalone master with two workers of one core each."""
    import faiss
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector

    x = titles_vectors(data)
    with tempfile.TemporaryDirectory() as folder, spark_standalone(Path(folder), "4g") as standalone:
        pieces = _write(x, f"{folder}/vectors")
        cluster = Cluster(Spark(master=standalone.url, conf={"spark.executor.memory": "4g"}))
        while cluster.wait_for_slots() < 2:
            pass
        runner = SparkRunner(cluster)

        def mllib(iterations):
            frame = cluster.session.read.parquet(f"{folder}/vectors").select(
                array_to_vector("embedding").alias("features")
            )
            return np.array(
                KMeans(k=256, solver="block", seed=0, maxIter=iterations).fit(frame).clusterCenters(), np.float32
            )

        mllib(1)  # warms the session for both sides
        fit_on_pieces(runner, ResidualQuantizer([256], False), pieces)
        theirs, centroids = timed(mllib, 20)
        ours, fitted = timed(fit_on_pieces, runner, ResidualQuantizer([256], False), pieces, repeats=3)
        row("MLlib s", "sidflow s", "times as fast", "MLlib error", "sidflow error")
        row(
            theirs,
            ours,
            theirs / ours,
            squared_error(x, centroids[faiss.knn(x, centroids, 1)[1][:, 0]]),
            _error(x, fitted),
        )

        row("codes", "balanced", "local s", "two workers s", "error against local", "same codes on executors")
        for sizes, balance in ([256], False), ([256] * 3, True), ([4096], False):
            local, alone = timed(fit_on_pieces, LocalRunner(), ResidualQuantizer(sizes, balance), pieces)
            seconds, shared = timed(fit_on_pieces, runner, ResidualQuantizer(sizes, balance), pieces)
            codes = runner.map(
                lambda _, piece, model=shared: model.encode(ParquetVectors([piece], model.width)), pieces, ""
            )
            row(
                sizes,
                balance,
                local,
                seconds,
                f"{_error(x, shared) / _error(x, alone) - 1:+.2%}",
                (np.concatenate(codes) == shared.encode(x)).all(),
            )
        cluster.stop()


def two_workers(data):
    """The retriever on Best Buy, through its flow and the registered model, with time for all its steps."""
    clicks = read(data / "bestbuy/clicks.csv")
    is_later = clicks["click_time"] >= "2011-10-25"
    asked = {"query": clicks["query"][is_later]}, clicks["sku"][is_later]
    means = Means("MRR@5", "of the network alone", "seconds of training")
    with workspace("two-workers") as folder, spark_standalone(folder, "4g") as standalone:
        clicks[~is_later].to_csv(folder / "events.csv", index=False)
        inputs = f"--events={folder}/events.csv", f"--items={data}/bestbuy/items.csv", *BEST_BUY_COLUMNS
        for seed in SEEDS:
            own = *inputs, f"--set=seed={seed}", "--set=retriever.minutes=60"
            sidflow("run", "sids", "--home", folder / f"{seed}-never", *own)
            shutil.copytree(folder / f"{seed}-never", folder / f"{seed}-always")
            for choice in "never", "always":
                home, spark = (
                    folder / f"{seed}-{choice}",
                    (f"spark.master={standalone.url}", f"spark.distribute={choice}"),
                )
                answer = sidflow("run", "retriever", "--home", home, *own, *(f"--set={each}" for each in spark)).answer
                metrics, model = answer["models"]["sidflow-retriever"]["metrics"], champion(home, "retriever")
                scores = (mrr(ranks_of(model, *asked, counts=counts), 5) for counts in (True, False))
                means.add(f"{metrics['workers']:.0f} workers", seed, *scores, metrics["seconds"])
    means.show()


def tokenize(_):
    """Default settings at 3 x 4,096 codes. Needs 8 GB of temporary disk."""
    row("vectors", "seconds", "seconds a million", "peak GiB", "worst Gini")
    for millions in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            x = np.lib.format.open_memmap(f"{folder}/x.npy", "w+", np.float32, (millions * 10**6, 128))
            for start in range(0, len(x), 10**6):
                # The same modes in every block, and other noise.
                x[start : start + 10**6] = synthetic.mixture(np.random.default_rng(0), 10**6, 128, 20_000, spread=0)
                x[start : start + 10**6] += 0.2 * synthetic.gaussian(np.random.default_rng(start + 1), 10**6, 128)
            x.flush()
            seconds, peak, *_ = sidflow(
                "tokenize", f"{folder}/x.npy", "--out", f"{folder}/ids.parquet", "--sizes=4096,4096,4096"
            )
            found = sidflow("diagnose", f"{folder}/ids.parquet").answer
            assert found["distinct_ids"] == len(x)
            row(f"{len(x):,} x 128", seconds, seconds / millions, peak, max(level["gini"] for level in found["levels"]))


if __name__ == "__main__":
    run_parts(__doc__, spark, two_workers, tokenize)
