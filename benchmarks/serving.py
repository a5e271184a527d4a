"""A champion's speed, loaded in a new process and behind HTTP."""

import http.client
import itertools
import json
import os
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import psutil
from common import SIDFLOW, Memory, champion, measured, sidflow, timed

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import background, free_port, listening, wait_until

RATES = "first answer, s", "ms for one row", "99th percentile", "rows a second, 1,000 at once", "own GiB", "all GiB"


def _rates(predict, requests, began):
    """Seconds to the first answer, ms for one row at the median and the 99th percentile, and rows a second."""
    predict(requests[:1])
    first = time.time() - began
    ones = [1000 * timed(predict, requests[row : row + 1], pause=0)[0] for row in range(1, 501)]
    return [first, *np.quantile(ones, [0.5, 0.99]), len(requests) / timed(predict, requests)[0]]


def loaded(home, name, requests):
    """As `_rates`; then the GiB that the process has to itself, and its peak with the files that it has mapped."""
    cost = measured([sys.executable, __file__, home, name, time.time()], requests.to_json())
    return *json.loads(cost.output), cost.total


def served(home, name, requests):
    port, programs, began = free_port(), Path(sys.executable).parent, time.time()
    settings = {"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db", "PATH": f"{programs}:{os.environ['PATH']}"}
    serve = ["models", "serve", "-m", f"models:/sidflow-{name}@champion", "--env-manager", "local", "-p", port]

    def post(rows):
        body = f'{{"dataframe_records": {rows.to_json(orient="records")}}}'.encode()
        url, kind = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        assert len(json.load(urllib.request.urlopen(urllib.request.Request(url, body, kind)))["predictions"]) == len(
            rows
        )

    with (
        background([programs / "mlflow", *serve], home / "serve.log", env=os.environ | settings) as server,
        Memory(server.pid) as memory,
    ):
        wait_until(lambda: listening(port))
        return *_rates(post, requests, began), None, memory.peak


def _roll_back_and_promote(home):
    for command in ["rollback"], ["promote", sidflow("status", "--home", home).answer["release"]]:
        sidflow(*command, "--home", home)
        time.sleep(15)


def under_load(home, requests, clients=16):
    """`sidflow serve`: requests a second, ms at the median and the 99th percentile, failures, releases seen, and GiB.

    The rates are of ten quiet seconds. The clients then go on asking across a rollback and a promotion.
    """
    port, stop, rows = free_port(), threading.Event(), requests.to_dict("records")

    def ask(first):
        connection, answers = http.client.HTTPConnection("127.0.0.1", port), []
        for fields in itertools.cycle(rows[first::clients]):
            if stop.is_set():
                break
            began = time.perf_counter()
            connection.request("GET", f"/search?{urlencode(fields)}")
            release = json.load(connection.getresponse()).get("release")
            answers.append((began, time.perf_counter() - began, release))
        return answers

    with (
        background([SIDFLOW, "serve", "--home", home, "--port", port], home / "serve.log", stdout=PIPE) as server,
        Memory(server.pid) as memory,
        ThreadPoolExecutor(clients) as pool,
    ):
        server.stdout.readline()
        asking = pool.map(ask, range(clients))
        time.sleep(2)
        start = time.perf_counter()
        time.sleep(10)
        try:
            _roll_back_and_promote(home)
        finally:
            stop.set()
        answers = pd.DataFrame(itertools.chain(*asking), columns=["began", "seconds", "release"])
    quiet = 1000 * answers["seconds"][answers["began"].between(start, start + 10)]
    failures, releases = int(answers["release"].isna().sum()), answers["release"].nunique()
    return len(quiet) / 10, quiet.median(), quiet.quantile(0.99), failures, releases, memory.peak


if __name__ == "__main__":
    home, name, began = sys.argv[1:]
    requests = pd.read_json(sys.stdin, dtype=False)
    model = champion(home, name)
    rates, memory = _rates(model.predict, requests, float(began)), psutil.Process().memory_info()
    print(json.dumps([*rates, (memory.rss - memory.shared) / 2**30]))
