"""What the tests share: a small shop on disk, and ways to run sidflow on it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sidflow.flows.daily import run_daily
from sidflow.lib.arrays import to_lists
from sidflow.overrides import assignments, merged
from sidflow.run import Run
from sidflow.storage import releases, store
from sidflow.storage.workspace import Workspace
from sidflow.tracking.client import connect

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SIDFLOW = str(Path(sys.executable).with_name("sidflow"))


def vector_table(numbers, width=16, shift=0.0):
    """Item `n` always has the same vector, near one of twelve modes."""
    modes = np.random.default_rng(0).standard_normal((12, width))
    x = np.array([modes[n % 12] + 0.4 * np.random.default_rng(n).standard_normal(width) + shift for n in numbers])
    return pa.table({"item_id": [f"i{n}" for n in numbers], "embedding": to_lists(x.astype(np.float32))})


class Site:
    """A workspace, run in this process and without Prefect."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"

    def workspace(self, *settings, **inputs):
        paths = {name: str(path) for name, path in inputs.items()}
        return Workspace(self.home, merged(assignments(settings), {"inputs": paths}))

    def run(self, *settings, flow=run_daily, name="sids", **inputs):
        with Run(self.workspace(*settings, **inputs), name) as run:
            return flow(run)

    def run_flow(self, name, *settings, **inputs):
        return self.run(*settings, name=name, **inputs)

    def run_vectors(self, table, *settings, **inputs):
        """Given vectors need no Spark and no training, so these runs take a second."""
        pq.write_table(table if isinstance(table, pa.Table) else vector_table(table), self.folder / "vectors.parquet")
        return self.run("quantizer.sizes=8,8,8", *settings, vectors=self.folder / "vectors.parquet", **inputs)

    def manifest(self):
        return releases.read_manifest(self.workspace())

    def sids(self, release=None):
        table = store.read_table(self.workspace().at((release or self.manifest().release).ids.folder, "sids"))
        return dict(zip(table["item_id"].to_pylist(), table["sid"].to_pylist(), strict=True))

    def client(self):
        return connect(self.workspace())

    def model(self, name):
        import mlflow

        connect(self.workspace())
        return mlflow.pyfunc.load_model(f"models:/sidflow-{name}@champion")

    def aliases_agree(self):
        client = connect(self.workspace())
        aliases = {model.name: model.aliases.get("champion") for model in client.search_registered_models()}
        champions = {name: int(version) for name, version in aliases.items() if version}
        return champions == {f"sidflow-{name}": model.version for name, model in self.manifest().release.models.items()}


def command(*arguments, status=0, secrets=(), **options):
    """Run the installed command with --json in a process of its own."""
    done = subprocess.run([SIDFLOW, *map(str, arguments), "--json"], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert not [text for text in ("Traceback", "leaked", *secrets) if text in done.stderr + done.stdout]
    return json.loads(done.stdout)


def program(name):
    """The path of a program that is no Python package. Without it a test is skipped, except in CI."""
    path = shutil.which(name, path=f"{ROOT / '.cache/services/bin'}{os.pathsep}{os.environ['PATH']}")
    if path is None:
        (pytest.fail if os.environ.get("SIDFLOW_TEST_EVERYTHING") else pytest.skip)(f"{name} is not installed")
    return path


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell_examples():
    """The `sidflow` commands of each block in the manual that has any."""
    blocks = re.findall(r"```sh\n(.*?)```", "".join(page.read_text() for page in PAGES), re.DOTALL)
    return [lines for block in blocks if (lines := re.findall(r"^sidflow .*", block, re.MULTILINE))]
