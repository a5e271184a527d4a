"""What the benchmark scripts share."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from sidflow.environment import prepare_environment

prepare_environment()
SIDFLOW = str(Path(sys.executable).with_name("sidflow"))
_TEMPORARY = tempfile.TemporaryDirectory()
BEST_BUY_COLUMNS = ["--column=user_id=user", "--column=item_id=sku", "--column=timestamp=click_time"]


def run_parts(description, *parts):
    """Run the parts that the command line names, or all of them. Each is handed the data folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default="data", help="the folder of public data")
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


def timed(function, *arguments, repeats=1, pause=0.15):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        time.sleep(pause)  # lets the other side's spinning threads go to sleep
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


class Memory:
    """The peak, in GiB, of the resident memory of a process and all its descendants, sampled five times a second."""

    def __init__(self, pid):
        self.process, self.peak, self.ended = psutil.Process(pid), 0.0, threading.Event()

    def _watch(self):
        while not self.ended.wait(0.2):
            with suppress(psutil.NoSuchProcess):
                family = [self.process, *self.process.children(recursive=True)]
                self.peak = max(self.peak, sum(each.memory_info().rss for each in family) / 2**30)

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()


class Cost(NamedTuple):
    seconds: float
    driver: float | None  # peak GiB of the command's own process
    total: float  # and of all processes
    output: str

    @property
    def answer(self):
        return json.loads(self.output)


def measured(command, text=None, allowed=(0,), env=None):
    # A child inherits its parent's peak, so a small process goes in between.
    measure = (
        "import os, subprocess, sys; _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0);"
        "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
    )
    start, pipes = time.perf_counter(), dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with (
        subprocess.Popen([sys.executable, "-Sc", measure, *map(str, command)], text=True, env=env, **pipes) as process,
        Memory(process.pid) as memory,
    ):
        *output, last = process.communicate(text)[0].splitlines()
    status, peak = map(int, last.split())
    assert status in allowed, output
    return Cost(time.perf_counter() - start, peak / 2**20, max(memory.peak, peak / 2**20), "\n".join(output))


def sidflow(*arguments, allowed=(0,)):
    return measured([SIDFLOW, *arguments, "--json"], allowed=allowed)


@contextmanager
def workspace(name):
    """A folder for this run of the script; or under WORKSPACES, one that later runs take up."""
    folder = Path(os.environ.get("WORKSPACES") or _TEMPORARY.name, name).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    yield folder


def read(path):
    import pandas as pd

    return pd.read_csv(path, dtype=str, keep_default_na=False)


def champion(home, name):
    import mlflow

    uri = f"sqlite:///{os.path.abspath(home)}/mlflow.db"
    mlflow.set_tracking_uri(uri)
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    return mlflow.pyfunc.load_model(f"models:/sidflow-{name}@champion")


def squared_error(x, approximation):
    return float(np.einsum("ij,ij->i", x - approximation, x - approximation).mean(dtype=np.float64))
