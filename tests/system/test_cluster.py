import json
import os
import subprocess
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from planted import MODELS, SETTINGS
from servers import background, can_make_hosts, hosts, kill, spark_standalone, wait_until
from sidflow.lib.arrays import to_lists
from support import SIDFLOW


def in_a_team(worker):
    """Whether one of its Python processes has gloo's threads, which exist only during the fit."""
    try:
        names = (
            path.read_text()
            for child in psutil.Process(worker.pid).children(True)
            for path in Path(f"/proc/{child.pid}/task").glob("*/comm")
        )
        return any("gloo" in name for name in names)
    except OSError, psutil.Error:
        return False


def test_a_run_on_a_standalone_cluster_survives_the_loss_of_a_worker_during_the_fit(site, rng):
    x = rng.standard_normal((60_000, 64), "float32")
    pq.write_table(pa.table({"item_id": range(len(x)), "embedding": to_lists(x)}), site.folder / "vectors.parquet")
    with spark_standalone(site.folder) as cluster:
        settings = [
            f"--set=spark.master={cluster.url}",
            "--set=spark.distribute=always",
            "--set=quantizer.sizes=512,512,512",
        ]
        arguments = [
            SIDFLOW,
            "run",
            "sids",
            "--home",
            site.home,
            "--vectors",
            site.folder / "vectors.parquet",
            *settings,
            "--json",
        ]
        with background(arguments, site.folder / "run.log", stdout=subprocess.PIPE) as run:
            wait_until(lambda: run.poll() is not None or all(map(in_a_team, cluster.workers)))
            kill(cluster.workers[1])
            assert site.manifest().release is None
            output = run.communicate(timeout=200)[0]
    log = (site.folder / "run.log").read_text()
    assert run.returncode == 0, log
    assert "starts over" in log
    assert json.loads(output)["diagnosis"]["distinct_ids"] == len(set(site.sids().values())) == len(x)
    assert site.aliases_agree()


@pytest.mark.skipif(not can_make_hosts(), reason="it takes the right to make network namespaces")
def test_workers_on_hosts_of_their_own_ingest_build_features_and_train_together(site, shop_files):
    inputs = [f"--{name}={path}" for name, path in shop_files.items()]
    with hosts(site.folder) as machines, spark_standalone(site.folder, machines=machines) as cluster:
        head = machines[0]
        settings = [f"spark.master={cluster.url}", "spark.distribute=always", "daily.models=[dhe,ciess,automlp]"]
        settings += [*SETTINGS, f"spark.conf.spark.driver.host={head.address}"]
        for flow in "retriever", "daily":  # one model on both workers; then three, side by side
            command = [*head.prefix, SIDFLOW, "run", flow, "--home", site.home, *inputs, "--json"]
            command += [f"--set={each}" for each in settings]
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=600, env=os.environ | {"SPARK_LOCAL_IP": head.address}
            )
            assert done.returncode == 0, done.stderr
    models = site.manifest().release.models
    assert [models[name].metrics["workers"] for name in MODELS] == [2, 1, 1, 1]
    for name in MODELS:
        assert len(site.model(name).predict({"user_id": ["U000001"]})["item_ids"][0]) == 10
