"""What the benchmark scripts share."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from sidflow.environment import prepare_environment

prepare_environment()
SIDFLOW = str(Path(sys.executable).with_name("sidflow"))
BEST_BUY_COLUMNS = ["--column=user_id=user", "--column=item_id=sku", "--column=timestamp=click_time"]


def run_parts(description, *parts):
    """Run the parts that the command line names, or all of them. Each is handed the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of evaluation data")
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in parts))
    options = parser.parse_args()
    by_name = {part.__name__: part for part in parts}
    for part in [by_name[name] for name in options.parts] or parts:
        print(f"\n## {part.__name__}", flush=True)
        part(options.data.resolve())


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def timed(function, *arguments, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        time.sleep(0.15)  # lets the other side's spinning threads go to sleep
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def sidflow(*arguments, allowed=(0,)):
    """Run a command. Returns its seconds, its own peak resident GiB, and its answer."""
    start = time.perf_counter()
    # A child inherits its parent's peak, so a small process goes in between.
    measure = (
        "import os, subprocess, sys; _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0);"
        "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
    )
    output = subprocess.run(
        [sys.executable, "-Sc", measure, SIDFLOW, *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    answer, last = output.stdout.splitlines()
    status, peak = map(int, last.split())
    assert status in allowed, answer
    return time.perf_counter() - start, peak / 2**20, json.loads(answer)


def champion(home, name):
    import mlflow

    uri = f"sqlite:///{os.path.abspath(home)}/mlflow.db"
    mlflow.set_tracking_uri(uri)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    return mlflow.pyfunc.load_model(f"models:/sidflow-{name}@champion")


def squared_error(x, approximation):
    return float(np.einsum("ij,ij->i", x - approximation, x - approximation).mean(dtype=np.float64))
