"""Every feature through every interface, on generated shops, with default settings.

With WORKSPACES set to a folder, a part can take up what an earlier one has published there. INTERFACES names those
that `small_flows` and `large_days` use.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import synthetic
from common import SIDFLOW, Cost, Memory, measured, row, run_parts, sidflow, workspace
from serving import RATES, loaded, served, under_load
from shops import HUGE, LARGE, SEED, SMALL, GeneratedShop, shop_name

from sidflow.lib.models import SPECS

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import background, ended, free_port, prefect_api

IN_PYTHON = """
import json, sys
from sidflow.config import Config
from sidflow.flows import entrypoints
getattr(entrypoints, sys.argv[1])(sys.argv[2], Config(inputs=json.loads(sys.argv[3])))
"""
QUANTIZER = """
import sys, numpy, sidflow
x = numpy.load(sys.argv[1])
sidflow.ResidualQuantizer((256, 256, 256)).fit(x).encode(x)
"""


def _show(what, cost):
    row(what, cost.seconds, cost.driver, cost.total)


@contextmanager
def _shop(size):
    row("", "seconds", "GiB, the command's own process", "GiB, all processes")
    with workspace(shop_name(size)) as folder:
        yield GeneratedShop(folder, *size)


@contextmanager
def _command_line(shop, home):
    def run(flow):
        inputs = [f"--{name}={path}" for name, path in shop.inputs.items()]
        return sidflow("run", flow, "--home", home, *inputs, allowed=(0, 3))

    yield run


@contextmanager
def _python(shop, home):
    own = os.environ | {"PREFECT_HOME": str(shop.folder / "prefect")}
    yield lambda flow: measured([sys.executable, "-c", IN_PYTHON, flow, home, json.dumps(shop.inputs)], env=own)


@contextmanager
def _deployment(shop, home):
    """From submitting a run to its end. The memory includes the servers and the worker."""
    arguments = [SIDFLOW, "up", "--home", home, "--prefect-port", free_port(), "--mlflow-port", free_port(), "--json"]

    def run(flow):
        began, deployment = time.perf_counter(), prefect_api(prefect, f"deployments/name/{flow}/{flow}")["id"]
        inputs = {name: [path] for name, path in shop.inputs.items()}
        body = {"parameters": {"config": {"inputs": inputs}}}
        with Memory(up.pid) as memory:
            created = prefect_api(prefect, f"deployments/{deployment}/create_flow_run", body)
            state = ended(prefect, created["id"], seconds=4 * 3600)
        assert state["state_name"] == "Completed", state["state"]
        return Cost(time.perf_counter() - began, None, memory.peak, "")

    began = time.perf_counter()
    with background(arguments, shop.folder / "up.log", stdout=subprocess.PIPE) as up:
        try:
            with Memory(up.pid) as memory:
                prefect = json.loads(up.stdout.readline())["prefect"]
            _show("up", Cost(time.perf_counter() - began, None, memory.peak, ""))
            yield run
        finally:
            up.send_signal(signal.SIGINT)
            up.wait()


INTERFACES = {"command line": _command_line, "Python": _python, "deployment": _deployment}
CHOSEN = os.environ.get("INTERFACES", ",".join(INTERFACES)).split(",")


def _release(what, home, run, *arguments):
    before = set(home.glob("releases/*.json"))
    cost = run(*arguments)
    _show(what, cost)
    if cost.output.startswith("{"):
        print(*(f"    {note}" for note in cost.answer["notes"] if "NDCG" in note), sep="\n")
    assert set(home.glob("releases/*.json")) - before, "the run had nothing to do"


def _commands(shop, home, models):
    commands = {
        "status": ["status"],
        "releases": ["releases"],
        "export sids": ["export", "sids", "--out", shop.folder / "sids.parquet"],
        "export sft": ["export", "sft", "--out", shop.folder / "sft"],
        "similar": ["similar", "P000007"],
        "search": ["search", "steel kettle"],
        **{f"recommend, {model}": ["recommend", "7", "--model", model] for model in models},
    }
    for name, arguments in commands.items():
        _show(name, sidflow(*arguments, "--home", home))


def _registered(shop, home, models):
    row("", *RATES)
    for name, requests in shop.requests(1000).items():
        if name in models or name not in SPECS:
            row(f"{name}, loaded", *loaded(home, name, requests))
            row(f"{name}, HTTP", *served(home, name, requests))


def small_flows(_):
    with _shop(SMALL) as shop:
        for interface in CHOSEN:
            with INTERFACES[interface](shop, home := shop.folder / interface.split()[0]) as run:
                for later, flows in enumerate([["sids", *SPECS], ["sids"], ["daily"], ["weekly"]]):
                    shop.write(later)
                    for flow in flows:
                        _release(f"{flow}, day {later}, {interface}", home, run, flow)


def small_study(_):
    """Each from a new workspace, whose IDs are made first."""
    with _shop(SMALL) as shop:
        shop.write()
        for interface in CHOSEN:
            with INTERFACES[interface](shop, shop.folder / f"study-{interface.split()[0]}") as run:
                run("sids")
                _show(f"study, {interface}", run("study"))


def small_commands(_):
    """After `small_flows`."""
    with _shop(SMALL) as shop:
        home = shop.folder / "command"
        _show("export similar", sidflow("export", "similar", "--home", home, "--out", shop.folder / "similar.parquet"))
        _commands(shop, home, SPECS)
        _registered(shop, home, SPECS)


def small_server(_):
    """After `small_flows`. Searches by known users, with a filter, across a rollback and a promotion."""
    with workspace(shop_name(SMALL)) as folder:
        home, requests = folder / "command", GeneratedShop(folder, *SMALL).requests(1000)["retriever"]
        row("requests a second", "ms, median", "99th percentile", "failed", "releases that answered", "GiB")
        row(*under_load(home, requests.assign(where="brand < 'N'")))


def _runs(size, days):
    """`days` maps a day to its flows. The first is day 0."""
    with _shop(size) as shop, _command_line(shop, shop.folder / "home") as run:
        for later, flows in days.items():
            shop.write(later)
            for flow in flows:
                _release(f"{flow}, day {later}", shop.folder / "home", run, flow)


def large_daily(_):
    _runs(LARGE, {0: ["daily"], 1: ["daily"]})


def large_days(_):
    """After `large_daily`."""
    with _shop(LARGE) as shop:
        for interface in CHOSEN:
            shop.write(shop.later + 1)
            with INTERFACES[interface](shop, shop.folder / "home") as run:
                _release(f"daily, day {shop.later}, {interface}", shop.folder / "home", run, "daily")


def large_commands(_):
    """After `large_daily`."""
    with _shop(LARGE) as shop:
        _commands(shop, shop.folder / "home", SPECS)


def longer_log(_):
    """After `large_daily`. The log gets nine times as many days before it, and then one more after."""
    with _shop(LARGE) as shop, _command_line(shop, home := shop.folder / "home") as run:
        shop.write(shop.later, earlier=9 * shop.days)
        _release("sids, with the earlier days", home, run, "sids")
        shop.write(shop.later + 1)
        _release(f"daily, day {shop.later}", home, run, "daily")


def huge_ids(_):
    _runs(HUGE, {0: ["sids"]})


def huge_retriever(_):
    """After `huge_ids`."""
    _runs(HUGE, {0: ["retriever"]})


def huge_recommenders(_):
    """After `huge_ids`."""
    _runs(HUGE, {0: ["dhe", "ciess", "automlp"]})


def huge_commands(_):
    """After `huge_retriever` and `huge_recommenders`."""
    with _shop(HUGE) as shop:
        _commands(shop, shop.folder / "home", SPECS)


def standalone(_):
    row("", "seconds", "GiB, the command's own process", "GiB, all processes")
    with workspace("standalone") as folder:
        _show("--help", measured([SIDFLOW, "--help"]))
        for count in 10_000, 1_000_000:
            np.save(folder / "x.npy", synthetic.mixture(np.random.default_rng(SEED), count, 384, 3000))
            ids, sizes = folder / "ids.parquet", "--sizes=256,256,256"
            _show(f"tokenize, {count:,} x 384", sidflow("tokenize", folder / "x.npy", "--out", ids, sizes))
            _show("the same in Python", measured([sys.executable, "-c", QUANTIZER, folder / "x.npy"]))
            _show(f"diagnose, {count:,}", sidflow("diagnose", ids, "--html", folder / "report.html"))


def demo(_):
    """With no kernel compiled, as after an install, and then in another workspace."""
    with TemporaryDirectory() as folder:
        own = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
        for run in "first", "second":
            _show(f"demo, {run} run", measured([SIDFLOW, "demo", "--home", f"{folder}/{run}"], env=own))


if __name__ == "__main__":
    run_parts(
        __doc__,
        *(standalone, demo, small_flows, small_study, small_commands, small_server),
        *(large_daily, large_commands, large_days, longer_log, huge_ids, huge_retriever, huge_recommenders),
        huge_commands,
    )
