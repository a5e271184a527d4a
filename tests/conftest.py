import json
import logging
import os
import shutil

import numpy as np
import pytest
from pyarrow import csv

from sidflow.config import Spark
from sidflow.environment import prepare_environment
from sidflow.flows.cli import main
from sidflow.lib.shop import generate_shop
from sidflow.spark.session import Cluster
from sidflow.storage.workspace import Workspace
from sidflow.tracking.client import connect
from support import Site, program

prepare_environment()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in "MLFLOW_TRACKING_URI", "PREFECT_API_URL", "SIDFLOW_HOME", "SIDFLOW_MLFLOW_URL", "SIDFLOW_WEBHOOK_URL":
    os.environ.pop(name, None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def new_site(tmp_path_factory):
    """Creating MLflow's database takes seconds, so every workspace starts from a copy of one."""
    template = tmp_path_factory.mktemp("template")
    connect(Workspace(template))

    def make():
        site = Site(tmp_path_factory.mktemp("site"))
        site.home.mkdir()
        shutil.copy(template / "mlflow.db", site.home)
        return site

    return make


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="session")
def spark():
    """One session for all the tests; runs borrow it."""
    cluster = Cluster(Spark(master="local[2]"))
    yield cluster.session
    cluster.stop()


@pytest.fixture(scope="session")
def shop_files(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("shop"), {}
    for name, table in generate_shop(items=400, users=300, searches=6000)._asdict().items():
        csv.write_csv(table, files.setdefault(name, folder / f"{name}.csv"))
    return files


@pytest.fixture
def cli(capfd):
    """Run a command in this process, and return its JSON."""

    def run(*arguments, status=0):
        capfd.readouterr()
        code = main([*map(str, arguments), "--json"])
        answer = json.loads(capfd.readouterr().out)
        assert code == status, answer
        return answer

    yield run
    logger = logging.getLogger("sidflow")  # the command set it up for a terminal that is now gone
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # The pages under test are on the loopback address, and no other name resolves.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield browser.new_page(viewport={"width": 1280, "height": 900})
        browser.close()
