"""Run as a script: a run is killed at each of its durable writes in turn, each time on a copy of one workspace.

It forks, so that the imports are paid for once.
"""

import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import mlflow
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from sidflow.flows.cli import main
from sidflow.storage import store
from support import Site


def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_at(point):
    calls = count(1)

    def guard(owner, name):
        function = getattr(owner, name)

        def guarded(*arguments, **options):
            if next(calls) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        setattr(owner, name, guarded)

    guard(store, "write_bytes")  # every step's result, the release, the ledger and the manifest
    for name in "create_model_version", "set_registered_model_alias":
        guard(mlflow.MlflowClient, name)


def check_and_go_on(site):
    assert main(["status", "--home", str(site.home)]) == 0
    assert site.aliases_agree()
    before = site.sids()
    assert len(set(before.values())) == len(before) == site.manifest().release.ids.items
    print("published", len(before), flush=True)
    assert site.run_vectors(range(105)).status != "held"
    assert site.aliases_agree() and len(set(site.sids().values())) == 105
    assert site.sids().items() >= before.items()


if __name__ == "__main__":
    site, saved = Site(Path(sys.argv[1])), Path(sys.argv[1], "saved")
    site.run_vectors(range(100))
    for engine in SqlAlchemyStore._engine_map.values():  # a child must open the database for itself
        engine.dispose()
    for engine in RegistryStore._engine_map.values():
        engine.dispose()
    shutil.copytree(site.home, saved)
    for point in count(1):
        shutil.rmtree(site.home)
        shutil.copytree(saved, site.home)
        if (status := in_child(lambda point=point: (die_at(point), site.run_vectors(range(105))))) == 0:
            break
        assert status == -signal.SIGKILL
        assert in_child(lambda: check_and_go_on(site)) == 0, f"after a kill at write {point}"
