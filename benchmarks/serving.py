"""A champion's speed, loaded in a new process and behind HTTP."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

import pandas as pd
from common import Memory, champion, measured, timed

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import background, free_port, listening, wait_until


def _rates(predict, requests, began):
    """Seconds to the first answer, milliseconds for one row, and rows a second."""
    predict(requests[:1])
    first = time.time() - began
    ones = [timed(predict, requests[row : row + 1], pause=0)[0] for row in range(1, 22)]
    return [first, 1000 * sorted(ones)[10], len(requests) / timed(predict, requests)[0]]


def loaded(home, name, requests):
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
        return *_rates(post, requests, began), memory.peak


if __name__ == "__main__":
    home, name, began = sys.argv[1:]
    requests = pd.read_json(sys.stdin, dtype=False)
    print(json.dumps(_rates(champion(home, name).predict, requests, float(began))))
