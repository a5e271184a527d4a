"""Run as a script: `forget` is killed in every third of its writes, each time on a copy of one workspace."""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pyarrow as pa
from crashing_runs import in_child

from sidflow.erasure import everywhere  # noqa: F401  (imported once, for all the children)
from sidflow.flows.cli import main
from sidflow.lib.forgotten import Forgotten
from sidflow.storage import store
from support import Site
from traces import traces, unpack

USER = "U000004"


def die_at(point):
    """With the new file written, and not yet in its place."""
    calls, flush = count(1), store._flush

    def guarded(path):
        if str(path).endswith(".partial") and next(calls) == point:
            os.kill(os.getpid(), signal.SIGKILL)
        flush(path)

    store._flush = guarded


def check_next_command(site):
    was_recorded = (site.home / "forgotten.json").exists()
    assert traces(site.home, "U000001")  # it reads every file, so none is half-written
    assert main(["export", "sids", "--out", str(site.folder / "sids.csv"), "--home", str(site.home)]) == 0
    assert bool(traces(site.home, USER)) != was_recorded
    print("finished" if was_recorded else "not begun", flush=True)


if __name__ == "__main__":
    site, saved = Site(Path(sys.argv[1])), Path(sys.argv[1], "saved")
    unpack(site, 2)
    Forgotten(0, []).marks_of(pa.array([USER]))  # loads the kernels
    shutil.copytree(site.home, saved)
    for point in count(1, 3):
        shutil.rmtree(site.home)
        shutil.copytree(saved, site.home)
        status = in_child(lambda point=point: (die_at(point), main(["forget", USER, "--home", str(site.home)])))
        if status == 0:
            break
        assert status == -signal.SIGKILL
        assert in_child(lambda: check_next_command(site)) == 0, f"after a kill at write {point}"
