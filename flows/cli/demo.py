"""`demo`: the daily flow on a generated shop."""

import shlex
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from pyarrow import csv

from sidflow.flows.cli.answer import Answer
from sidflow.flows.cli.arguments import SERVE_PORT
from sidflow.flows.cli.options import open_workspace, stated_settings
from sidflow.flows.cli.runs import start_flow
from sidflow.lib.errors import InputError
from sidflow.lib.shop import generate_shop
from sidflow.services.local import HOST, free_port
from sidflow.storage import releases
from sidflow.storage.workspace import Workspace

# A small shop, and smaller models than the defaults, so that the demo is quick.
SHOP = {"items": 1000, "users": 700, "searches": 10_000}
SEQUENCES = {"max_steps": 120, "batch": 256, "width": 64, "history": 20}
SETTINGS = {
    "encoder": {"max_steps": 60, "width": 128},
    "retriever": SEQUENCES | {"learning_rate": 0.005},
    "dhe": {"epochs": 10, "hashes": 256},
    "ciess": {"epochs": 10, "width": 64, "episodes": 2, "iterations": 2},
    "automlp": SEQUENCES,
}


@contextmanager
def _warming_up() -> Iterator[None]:
    """If it fails or falls behind, the run compiles what it needs itself."""
    command = [sys.executable, "-Pm", "sidflow.lib.warm_up"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def demo(options: Namespace) -> Iterator[Answer]:
    """At a terminal, it goes on to serve the shop."""
    workspace = open_workspace(options)
    folder = workspace.home / "demo"
    remembered = workspace.config.inputs
    files = {name: str(folder / f"{name}.csv") for name in ("events", "items", "users")}
    if releases.read_manifest(workspace).release and remembered.events != [files["events"]]:
        raise InputError(f"{workspace.home} holds your own data. Give the demo another workspace with --home DIR.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in generate_shop(**SHOP, habits=True)._asdict().items():
        csv.write_csv(table, files[name])
    with _warming_up():
        answer = start_flow("daily", Workspace(workspace.home, SETTINGS, stated_settings(options), {"inputs": files}))
    home = f" --home {shlex.quote(options.home)}" if options.home else ""
    next_steps = [
        "",
        f"The sample shop is in {folder}. Open the reports above in a browser, then try:",
        f"  sidflow search 'steel ketle'{home}",
        f"  sidflow recommend U000001{home}",
        f"  sidflow export sids --out sids.csv{home}",
        f"  sidflow up{home}    (the Prefect and MLflow UIs)",
        "This workspace remembers the sample and its short training, so give your own data another with --home DIR.",
    ]
    yield answer._replace(lines=answer.lines + next_steps)
    if sys.stdin.isatty() and sys.stderr.isatty() and not options.json and answer.status == 0:
        from sidflow.flows.cli.serve import serve

        address = {"host": HOST, "port": free_port(SERVE_PORT)}
        for serving in serve(Namespace(**vars(options), **address)):
            yield serving._replace(lines=["", *serving.lines, "Open that page to try the models. Ctrl-C stops it."])
